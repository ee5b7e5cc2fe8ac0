"""Train DRUM under autograd: the acadLine case on the academic graph, or any --data."""

from nsrules.cli.scripts import train

if __name__ == "__main__":
    raise SystemExit(train("drum", "acadLine"))
