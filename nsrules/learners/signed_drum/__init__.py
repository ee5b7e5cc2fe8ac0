"""Signed DRUM: its training, and its saved form, which is the rulebook."""
