"""Train DRUM under autograd: the acadLine case on the academic graph, or any --data."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a clone need not be installed
    from nsrules.cli.scripts import train

    raise SystemExit(train("drum", "acadLine"))
