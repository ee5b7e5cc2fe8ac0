"""The `Predictor` interface, and the code for scoring and explaining that all methods share. It needs no torch."""
