"""Run the AnyBURL-style rule miner: a small example on the academic graph, or on any --data."""

import sys
from pathlib import Path

if __name__ == "__main__":
    clone = Path(__file__).resolve().parents[1]
    sys.path.insert(0, str(clone))  # so that a clone need not be installed
    from nsrules.cli.scripts import train_symbolic

    raise SystemExit(train_symbolic("anyburl", clone / "configs" / "academic-anyburl.yaml"))
