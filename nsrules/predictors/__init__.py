"""Each kind of saved model with all that it does. Nothing here needs torch."""
