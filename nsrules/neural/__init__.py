"""The differentiable models as plain `nn.Module`s, and their controllers."""

from nsrules.neural.controllers import BiLstmController, LstmController, Shape, TableController
from nsrules.neural.drum import Drum
from nsrules.neural.neural_lp import NeuralLP
from nsrules.neural.signed_drum import SignedDrum

__all__ = ["BiLstmController", "Drum", "LstmController", "NeuralLP", "Shape", "SignedDrum", "TableController"]
