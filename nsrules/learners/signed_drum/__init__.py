"""Signed DRUM: its training, and the rulebook that it is saved as."""
