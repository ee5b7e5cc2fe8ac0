"""The differentiable models as plain `nn.Module`s, and their controllers."""

import nsrules.graph.collation  # noqa: F401
from nsrules.graph.steps import Feature
from nsrules.neural.base import by_step
from nsrules.neural.controllers import BiLstmController, LstmController, Shape, TableController
from nsrules.neural.drum import Drum
from nsrules.neural.families import Families
from nsrules.neural.neural_lp import NeuralLP
from nsrules.neural.signed_drum import SignedDrum

__all__ = [
    "BiLstmController",
    "Drum",
    "Families",
    "Feature",
    "LstmController",
    "NeuralLP",
    "Shape",
    "SignedDrum",
    "TableController",
    "by_step",
]
