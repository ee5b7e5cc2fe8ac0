"""The rule miner, after AnyBURL: mining, and ranking by the counted rules."""
