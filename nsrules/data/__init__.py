"""Reading facts, splitting them, and the built-in graphs."""

from nsrules.data.builtin import academic, family_trees
from nsrules.data.dataset import Dataset
from nsrules.data.loading import load_data

__all__ = ["Dataset", "academic", "family_trees", "load_data"]
