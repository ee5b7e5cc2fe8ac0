"""DRUM and Neural-LP: their training, and the attention that they are saved as."""
