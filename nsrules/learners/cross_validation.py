"""Measuring a classifier that was fitted to all its labels, by learning it again without each fold of them."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nsrules.evaluation import STANDARD_PROTOCOL, Metrics, RankingProtocol, metrics_of, outcomes_of
from nsrules.learners.running import run_method
from nsrules.settings import Settings
from nsrules.training.training_data import TrainingData
from nsrules.util.progress import Progress, log

FOLDS = 5


@contextmanager
def _only_warnings() -> Iterator[None]:
    level = log.level
    log.setLevel(max(log.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)


def cross_validate(
    data: TrainingData, settings: Settings, protocol: RankingProtocol = STANDARD_PROTOCOL, seconds: float = math.inf
) -> Metrics:
    """Rank each training fact with a model that was learned without its fold. `settings` are a run's resolved ones.

    The first fold is always measured, and each further one if it should end within the `seconds`.
    """
    log.info("Cross-validating: learning again without each of %d folds of the labels", FOLDS)
    progress = Progress("Cross-validating folds", FOLDS)
    outcomes = []
    spent = 0.0
    for fold in data.folds(FOLDS):
        with _only_warnings():
            run = run_method(fold, settings, measure=False)
        if run.record["interrupted"]:
            raise KeyboardInterrupt
        facts = fold.dataset.held_out("test", fold.relations)
        outcomes.append(outcomes_of(run.predictor, fold.graph, data.dataset.known, facts, protocol))
        progress.advance()
        spent += run.record["seconds"]
        if spent + spent / len(outcomes) > seconds:
            break

    metrics = replace(metrics_of(outcomes, data.dataset.known, protocol), folds=len(outcomes))
    if len(outcomes) == FOLDS:
        return metrics
    log.info("There was time for %d of the %d folds; `evaluate --split valid` measures them all", len(outcomes), FOLDS)
    queries_per_fact = 2 if protocol.side == "both" else 1
    return replace(metrics, sampled_from=queries_per_fact * len(data.queries.facts))
