"""Signed DRUM as it is saved."""
