"""How well a model tells held-out facts from facts that were checked to be false."""

from dataclasses import dataclass

import numpy as np

from nsrules.commands.verdicts import Trial
from nsrules.evaluation import Metrics
from nsrules.predictors.context import Context
from nsrules.probability.calibration import Calibration


@dataclass(frozen=True, repr=False, kw_only=True)
class CheckedMetrics(Metrics):
    """The metrics of a split that has negatives."""

    auc: float
    average_precision: float
    accuracy: float  # of taking the supported facts as true, and all others as false
    negatives: int

    def __str__(self) -> str:
        overall, by_relation = super().__str__().split("\n\n", 1)
        figures = f"AUC {self.auc:.3f}  average precision {self.average_precision:.3f}  accuracy {self.accuracy:.3f}"
        return f"{overall}\n{figures}, against {self.negatives:,} checked to be false\n\n{by_relation}"


def _by_level(values: np.ndarray, is_true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count the true cases and the false ones at each distinct value, the highest first."""
    _, levels = np.unique(-values, return_inverse=True)
    return np.bincount(levels, is_true), np.bincount(levels, ~is_true)


def auc(values: np.ndarray, is_true: np.ndarray) -> float:
    """Return the chance that a true case has a higher value than a false one. A tie counts half."""
    true, false = _by_level(values, is_true)
    return float(false @ (true.cumsum() - true / 2) / (true.sum() * false.sum()))


def average_precision(values: np.ndarray, is_true: np.ndarray) -> float:
    """Return the mean, over the true cases, of the share that is true among the cases with a value as high."""
    true, false = _by_level(values, is_true)
    return float(true @ (true.cumsum() / (true + false).cumsum()) / true.sum())


def with_classification(
    metrics: Metrics, context: Context, calibration: Calibration, true: np.ndarray, false: np.ndarray
) -> Metrics:
    """Add to a split's `metrics` how its `true` facts are told from its `false` ones, if it has any."""
    false = false[np.isin(false[:, 1], context.learned)]
    if not len(false):
        return metrics
    trial = Trial(context, calibration, np.concatenate([true, false]), ranks_all=False)
    is_true = np.arange(len(trial.facts)) < len(true)
    log_odds = trial.log_odds if trial.checked_log_odds is None else trial.checked_log_odds
    return CheckedMetrics(
        **vars(metrics),
        auc=auc(log_odds, is_true),
        average_precision=average_precision(log_odds, is_true),
        accuracy=float(np.mean(trial.supported() == is_true)),
        negatives=len(false),
    )
