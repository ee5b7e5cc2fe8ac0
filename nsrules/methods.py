"""The table of learning methods. A new method needs a predictor, a fit function and an entry here.

The table refers to code by import path, so that `--help` needs no NumPy and inference needs no torch.
"""

import pkgutil
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Method:
    """A learning method: where its code is, and which settings and devices it supports."""

    predictor_path: str  # module:Class of the saved model, a `predictors.base.Predictor`
    fit_path: str  # module:function that learns the model from a `training.task.Task` and the `Settings`
    settings: tuple[str, ...] = ()  # the fields of `Settings` that it takes, besides `COMMON_SETTINGS`
    devices: tuple[str, ...] = ("cpu",)
    distributed: bool = False  # whether several processes can share one run
    uses_torch: bool = True  # if False, learning does not import torch

    def predictor(self) -> Any:
        """Import the class of this method's saved models."""
        return pkgutil.resolve_name(self.predictor_path)

    def fit(self) -> Any:
        """Import the function that learns such a model."""
        return pkgutil.resolve_name(self.fit_path)

    def takes(self, setting: str) -> bool:
        """Return whether this method uses the setting."""
        return setting in COMMON_SETTINGS or setting in self.settings


COMMON_SETTINGS = (
    "method",
    "relation",
    "exclude",
    "extra_fact",
    "length",
    "seconds",
    "epochs",
    "seed",
    "device",
    "threads",
)

_CHAINS = ("rank", "controller", "steps", "batch_size", "learning_rate", "backend")
_SIGNED_DRUM = (
    *_CHAINS,
    "keep",
    "damping",
    "decay",
    "no_return",
    "widest",
    "conditions",
    "rivals",
    "dropout",
    "focus",
    "members",
)
_MINER = ("head_only", "open_length", "closed_length", "pessimism", "min_support", "identity", "aggregation")
_RNNLOGIC = (
    "steps",
    "decay",
    "head_only",
    "rules",
    "effort",
    "generator",
    "warm_start",
    "contribution",
    "prior_weight",
    "select",
)

DEFAULT_METHOD = "plain-rules"
METHODS = {
    "plain-rules": Method(
        "nsrules.learners.plain_rules.predictor:PlainRules",
        "nsrules.learners.default:fit",
        ("rules", "tests", "no_linked", "no_constants", "with_rule", "without_rule", "fitted_facts", *_SIGNED_DRUM),
        devices=("cpu", "cuda"),
        distributed=True,
    ),
    "signed-drum": Method(
        "nsrules.learners.signed_drum.rulebook:Rulebook",
        "nsrules.learners.signed_drum.search:fit",
        _SIGNED_DRUM,
        devices=("cpu", "cuda"),
        distributed=True,
    ),
    "drum": Method(
        "nsrules.learners.drum.predictor:Attention",
        "nsrules.learners.drum.training:fit",
        (*_CHAINS, "normalize"),
        devices=("cpu", "cuda"),
        distributed=True,
    ),
    "neural-lp": Method(
        "nsrules.learners.drum.predictor:Attention",
        "nsrules.learners.drum.training:fit",
        (*_CHAINS, "normalize", "stay"),
        devices=("cpu", "cuda"),
        distributed=True,
    ),
    "anyburl": Method(
        "nsrules.learners.miner.predictor:MinedRules", "nsrules.learners.miner.training:fit", _MINER, uses_torch=False
    ),
    "rnnlogic": Method(
        "nsrules.learners.rnnlogic.predictor:Reasoner",
        "nsrules.learners.rnnlogic.em:fit",
        _RNNLOGIC,
        devices=("cpu", "cuda"),
    ),
}
