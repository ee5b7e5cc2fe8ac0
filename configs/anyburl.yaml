# The miner with its defaults.
method: anyburl
