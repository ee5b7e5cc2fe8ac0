"""Learning signed DRUM."""
