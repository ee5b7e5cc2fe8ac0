"""The learners that keep their rules discrete: a bottom-up miner after AnyBURL, and RNNLogic."""
