"""Reference implementations of the models in NumPy, with every gradient derived by hand.

Written for clarity: dense matrices, one query at a time, float64. It imports neither torch nor the rest of nsrules.
Parameters are a dict of arrays, with the same keys as the PyTorch modules' parameters.
"""

from nsrules.reference.controllers import Lstm, PrunedTable, Table
from nsrules.reference.drum import Drum
from nsrules.reference.families import Families
from nsrules.reference.model import descend, finite_differences
from nsrules.reference.neural_lp import NeuralLP
from nsrules.reference.query import Query, make_query
from nsrules.reference.signed_drum import SignedDrum

__all__ = [
    "Drum",
    "Families",
    "Lstm",
    "NeuralLP",
    "PrunedTable",
    "Query",
    "SignedDrum",
    "Table",
    "descend",
    "finite_differences",
    "make_query",
]
