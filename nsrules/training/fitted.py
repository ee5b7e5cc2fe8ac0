"""The results of a fit and of a whole run."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from nsrules.data import Dataset
from nsrules.predictors.base import Predictor
from nsrules.settings import Settings
from nsrules.training.state_file import State
from nsrules.training.validation import mean_reciprocal_rank
from nsrules.util.progress import log

Kind = TypeVar("Kind", bound=Predictor)
History = list[dict[str, Any]]  # one entry per round, for the model's record


class RunResult(NamedTuple):
    """The result of a run."""

    predictor: Predictor
    settings: dict[str, Any]  # resolved, so that they reproduce the run
    record: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Fitted(Generic[Kind]):
    """A predictor, with the settings that reproduce its run and the metrics of that run."""

    predictor: Kind
    settings: Settings
    history: History
    loss: float | None = None  # the mean per query, over the last round
    reciprocal_ranks: np.ndarray = field(default_factory=lambda: np.empty(0))  # of validation facts
    trials: dict[str, dict[str, Any]] = field(default_factory=dict)  # the alternatives compared on validation

    @property
    def mrr(self) -> float:
        """The MRR on the validation facts."""
        return mean_reciprocal_rank(self.reciprocal_ranks)

    def log_figures(self, stage: str) -> None:
        """Log the loss after a `stage`, and the MRR if there are validation facts."""
        line = f"  {stage}: loss {math.nan if self.loss is None else self.loss:.3f}"
        if len(self.reciprocal_ranks):
            line += f", validation MRR {self.mrr:.3f}"
        log.info(line)

    def state(self, dataset: Dataset) -> State:
        """Return the state to save in a checkpoint. `dataset` gives the names of entities and relations."""
        return {
            "files": self.predictor.to_files(dataset),
            "settings": self.settings.to_dict(),
            "history": self.history,
            "loss": self.loss,
            "reciprocal_ranks": self.reciprocal_ranks,
            "trials": self.trials,
        }

    @classmethod
    def restored(cls, kind: type[Kind], state: State, dataset: Dataset, given: Settings) -> "Fitted[Kind]":
        """The inverse of `state`, for a predictor of this `kind` in a run resumed with the `given` settings."""
        predictor = kind.from_files(state["files"], dataset, state["settings"])
        settings = Settings.parse(state["settings"])
        if given.controller is not None:  # a checkpoint holds only its name
            settings = replace(settings, controller=given.controller)
        return cls(predictor, settings, state["history"], state["loss"], state["reciprocal_ranks"], state["trials"])
