"""DRUM and Neural-LP: their training, and their saved form, which is the attention."""
