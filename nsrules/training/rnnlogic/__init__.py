"""Learning RNNLogic."""
