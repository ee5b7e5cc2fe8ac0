"""What every fit gives back."""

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
History = list[dict[str, Any]]  # an entry for each round, for the model's record


class Outcome(NamedTuple):
    """What a run gives."""

    predictor: Predictor
    settings: dict[str, Any]  # as resolved, so that they replay the run
    record: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Fitted(Generic[Kind]):
    """A predictor, with the settings that replay its run and the figures of that run."""

    predictor: Kind
    settings: Settings
    history: History
    loss: float | None = None  # the mean for a query, over the last round
    reciprocal_ranks: np.ndarray = field(default_factory=lambda: np.empty(0))  # of validation facts
    trials: dict[str, dict[str, Any]] = field(default_factory=dict)  # what validation compared

    @property
    def mrr(self) -> float:
        """The MRR on the validation facts."""
        return mean_reciprocal_rank(self.reciprocal_ranks)

    def log_figures(self, stage: str) -> None:
        """Say how training stands after a `stage`. With no validation facts there is no MRR to give."""
        line = f"  {stage}: loss {math.nan if self.loss is None else self.loss:.3f}"
        if len(self.reciprocal_ranks):
            line += f", validation MRR {self.mrr:.3f}"
        log.info(line)

    def state(self, dataset: Dataset) -> State:
        """Return what a checkpoint holds of this. The `dataset` names the predictor's entities and relations."""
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
        """Undo `state`, for a predictor of this `kind` and a run that was resumed with the `given` settings."""
        predictor = kind.from_files(state["files"], dataset, state["settings"])
        settings = Settings.parse(state["settings"])
        if given.controller is not None:  # a checkpoint holds only its name
            settings = replace(settings, controller=given.controller)
        return cls(predictor, settings, state["history"], state["loss"], state["reciprocal_ranks"], state["trials"])
