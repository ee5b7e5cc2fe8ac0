"""The rule miner, which follows AnyBURL, and the predictor that ranks by its rules."""
