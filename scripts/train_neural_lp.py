"""Train Neural-LP under autograd: the grandAdvisor case on the academic graph, or any --data."""

from nsrules.cli.scripts import train

if __name__ == "__main__":
    raise SystemExit(train("neural-lp", "grandAdvisor"))
