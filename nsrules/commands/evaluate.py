"""The `evaluate` command: which facts an updated model is evaluated on, and triple classification metrics.

The ranking metrics are computed in `nsrules.evaluation`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nsrules.commands.update.facts import without_added
from nsrules.commands.verdicts import Assessment
from nsrules.data import Dataset, load_data
from nsrules.data.attributes.classes import take_classes, with_split_of
from nsrules.errors import InputError
from nsrules.evaluation import Metrics, RankingProtocol
from nsrules.predictors.context import Context
from nsrules.probability.calibration import Calibration
from nsrules.settings import Settings
from nsrules.storage import UPDATES, Contents
from nsrules.util.display import counted
from nsrules.util.progress import log


def without_added_facts(contents: Contents) -> Contents:
    """Return the model without the facts that updates added, and without the probability fits that may have seen them.

    Such facts may be the model's own predictions. Filtering them would remove the strongest competitors of the held-out
    answers, and using them in paths would leak what was derived from held-out facts.
    """
    if not len(contents.data.added):
        return contents
    log.warning(
        "Measuring without the %s that `update` added. To measure on a changed graph, give it to `evaluate` as --data",
        counted(len(contents.data.added), "fact"),
    )
    data = without_added(contents.data, contents.predictor.concluded_entities())
    return replace(contents, predictor=contents.predictor.on_changed_data(data), data=data, calibration={})


def _refitted_relations(contents: Contents) -> list[str]:
    """Name the relation of each rule that an update has removed or added."""
    updates = contents.record.get(UPDATES, [])
    return [rule["relation"] for update in updates for rule in (*update["rules_removed"], *update["rules_added"])]


def trains_on(contents: Contents, other: Dataset, facts: np.ndarray) -> np.ndarray:
    """Return which `facts` [F, 3] of `other` the model trained on. Added facts count if their relation was refit."""
    own = contents.data
    is_fitted = np.isin(own.added[:, 1], own.relations.encode(_refitted_relations(contents)))
    if is_fitted.any():
        own = replace(own, added=own.added[~is_fitted])
    return own.trains_on(other, facts)


def with_evaluation_table(contents: Contents, attributes: Any, split: str, encoding: str | None = None) -> Contents:
    """Return the model with the table's `attributes`. A column named after a relation supplies the facts of `split`."""
    own = contents.data
    data, classes = take_classes(load_data(own, attributes=attributes, encoding=encoding), own)
    if classes:
        log.info("Measuring on the %s of the table, in place of the model's own", counted(len(classes), "fact"))
        data = with_split_of(data, split, classes)
    else:
        log.info("No column of the table is named after a relation, so the model's own %s facts are measured", split)
    return replace(contents, predictor=contents.predictor.on_changed_data(data), data=data)


def cross_validated(contents: Contents, split: str, protocol: RankingProtocol) -> Metrics:
    """Measure a model that has no facts in the `split`, by learning it again with its settings for each fold."""
    from nsrules.learners.cross_validation import cross_validate  # these import Numba and the training code
    from nsrules.training.training_data import TrainingData

    if contents.edited or _refitted_relations(contents):
        raise InputError(
            f"The model has no {split} facts, and cross-validation would learn other rules than the changed ones. "
            "Give the classes of other entities with --attributes, or another graph with --data."
        )
    if contents.settings.get("controller", "table") not in ("table", "lstm", "bilstm"):
        raise InputError(  # a model folder must never decide which code runs
            f"The model has no {split} facts, and cross-validation would import the controller that its settings name. "
            "`nsrules learn` printed those figures. Give the classes of other entities with --attributes."
        )
    log.info("The model has no %s facts, since its rules were fitted to all the labels that it could use", split)
    data = TrainingData(contents.data, contents.learned)
    return cross_validate(data, Settings.parse(contents.settings), protocol)


@dataclass(frozen=True, repr=False, kw_only=True)
class ClassificationMetrics(Metrics):
    """The metrics of a split that has negatives: the ranking metrics, and those of triple classification."""

    auc: float
    average_precision: float
    accuracy: float  # of predicting true exactly for the facts whose verdict is "supported"
    negatives: int

    def __str__(self) -> str:
        overall, by_relation = super().__str__().split("\n\n", 1)
        figures = f"AUC {self.auc:.3f}  average precision {self.average_precision:.3f}  accuracy {self.accuracy:.3f}"
        return f"{overall}\n{figures}, against {self.negatives:,} checked to be false\n\n{by_relation}"


def _by_level(values: np.ndarray, is_true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count the positives and the negatives at each distinct value, from the highest value down."""
    _, levels = np.unique(-values, return_inverse=True)
    return np.bincount(levels, is_true), np.bincount(levels, ~is_true)


def auc(values: np.ndarray, is_true: np.ndarray) -> float:
    """Return the area under the ROC curve: the probability that a positive outscores a negative. Ties count half."""
    true, false = _by_level(values, is_true)
    return float(false @ (true.cumsum() - true / 2) / (true.sum() * false.sum()))


def average_precision(values: np.ndarray, is_true: np.ndarray) -> float:
    """Return the mean, over the positives, of the precision among the cases whose value is at least as high."""
    true, false = _by_level(values, is_true)
    return float(true @ (true.cumsum() / (true + false).cumsum()) / true.sum())


def with_classification(
    metrics: Metrics, context: Context, calibration: Calibration, true: np.ndarray, false: np.ndarray
) -> Metrics:
    """Add the classification metrics of the `true` against the `false` triples, if there are any false ones."""
    false = false[np.isin(false[:, 1], context.learned)]
    if not len(false):
        return metrics
    assessment = Assessment(context, calibration, np.concatenate([true, false]), ranks_all=False)
    is_true = np.arange(len(assessment.facts)) < len(true)
    log_odds = assessment.log_odds if assessment.checked_log_odds is None else assessment.checked_log_odds
    return ClassificationMetrics(
        **vars(metrics),
        auc=auc(log_odds, is_true),
        average_precision=average_precision(log_odds, is_true),
        accuracy=float(np.mean(assessment.supported() == is_true)),
        negatives=len(false),
    )
