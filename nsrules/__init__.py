"""Learn readable rules from a knowledge graph, predict missing facts, and show the facts behind them."""

import importlib
from typing import TYPE_CHECKING, Any

from nsrules.errors import InputError

if TYPE_CHECKING:
    from nsrules.commands.compare import compare
    from nsrules.commands.count import count
    from nsrules.data import Dataset, load_data
    from nsrules.data.inspection import inspect
    from nsrules.data.splits.splitting import split
    from nsrules.graph import Graph
    from nsrules.graph.queries import Queries
    from nsrules.learning import learn
    from nsrules.model import Model, load
    from nsrules.report import write_report
    from nsrules.training.gradient_check import check_gradients

__all__ = [
    "Dataset",
    "Graph",
    "InputError",
    "Model",
    "Queries",
    "check_gradients",
    "compare",
    "count",
    "inspect",
    "learn",
    "load",
    "load_data",
    "split",
    "write_report",
]

# Each name's module, imported on first use so that `--help` needs no NumPy and inference needs no torch.
_MODULES = {
    "Dataset": "data",
    "load_data": "data",
    "Graph": "graph",
    "Queries": "graph.queries",
    "compare": "commands.compare",
    "count": "commands.count",
    "inspect": "data.inspection",
    "split": "data.splits.splitting",
    "write_report": "report",
    "learn": "learning",
    "load": "model",
    "Model": "model",
    "check_gradients": "training.gradient_check",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(importlib.import_module(f"nsrules.{_MODULES[name]}"), name)
    if name in ("data", "distributed", "neural", "reference"):
        return importlib.import_module(f"nsrules.{name}")
    raise AttributeError(f"module 'nsrules' has no attribute {name!r}")
