"""One folder per method, with its training, its saved model and its explanations. See `default.py` first."""
