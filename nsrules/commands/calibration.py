"""From scores to probabilities, fitted on validation facts over the training graph."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nsrules.commands.context import Context, Ranked
from nsrules.commands.logistic import Logistic
from nsrules.evaluation import sample_of
from nsrules.graph.queries import Queries
from nsrules.util.progress import log

FEWEST_FACTS = 30
_MOST_FACTS = 2000
_MOST_CELLS = 4e7  # facts × entities: fewer facts are taken on a large graph, where each query costs more
_ANSWERS_FITTED = 20  # of each validation query
_ANSWERS_CHECKED = 10  # of each test query, for `reliability`
_CASES_TO_BEND = 300  # true cases that a fit needs before its functions may bend


def bends_for(true: np.ndarray) -> int:
    """Choose how many knots a fit to these labels can afford."""
    return 3 if true.sum() > _CASES_TO_BEND else 0


def _features(context: Context, scores: np.ndarray, log_shares: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Describe answers by [answers, 3] features that all rise with their quality."""
    share_odds = log_shares - np.log(1.001 - np.exp(log_shares).clip(max=1))
    return np.column_stack([context.predictor.logits(scores), share_odds, -np.log(ranks)])


def _features_of_both_ends(context: Context, tails: Ranked, heads: Ranked) -> np.ndarray:
    return np.hstack([_features(context, side.score, side.log_share, side.rank) for side in (tails, heads)])


def _top_answers(context: Context, facts: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Ask each distinct query of held-out facts. Return the features of its `top` answers, and those as facts."""
    graph = context.graph
    asked = Queries.from_facts(graph, facts)
    sources, relations = np.unique(np.column_stack([asked.sources, asked.relations]), axis=0).T
    features = []
    answers = []
    for row, scores in context.candidates(Queries.ask(sources, relations), "Calibrating on queries"):
        best, ranks = scores.best(top)
        features.append(_features(context, best.values, context.log_shares(scores, best.values), ranks))
        head, relation, tail = graph.as_fact(sources[row], relations[row], best.entities)
        answers.append(np.column_stack(np.broadcast_arrays(head, relation, tail)))
    return np.concatenate(features), np.concatenate(answers)


@dataclass(eq=False)
class Calibration:
    """A model's probabilities. Each fit is made when it is first needed, unless the model's folder brought it."""

    own: Context  # the model over its own data
    stored: dict[str, Any]  # the fits as JSON, by name; None for one that the data is too little for

    @cached_property
    def training(self) -> Context:
        """The model over its training facts alone."""
        return replace(self.own, training=True)

    def held_out(self, split: str) -> np.ndarray:
        """Return a sample of the split's facts, of learned relations, that training did not see."""
        data = self.own.data
        facts = getattr(data, split)
        facts = facts[np.isin(facts[:, 1], self.own.learned) & ~data.train_graph.holds(facts)]
        limit = int(np.clip(_MOST_CELLS / len(data.entities), 200, _MOST_FACTS))
        return sample_of(facts, limit)

    def labels(self, facts: np.ndarray, split: str = "valid") -> tuple[np.ndarray, np.ndarray]:
        """Say which candidate facts are usable, and which of those the split holds. Another split's are unusable."""
        true = self.own.data.graph_of(split).holds(facts)
        usable = true | ~self.own.data.known.holds(facts)
        return usable, true[usable]

    def _fit_answers(self) -> Logistic | None:
        """Fit the chance that one of the best answers to a validation query is a validation fact."""
        facts = self.held_out("valid")
        if len(facts) < FEWEST_FACTS:
            return None
        features, answers = _top_answers(self.training, facts, _ANSWERS_FITTED)
        usable, true = self.labels(answers)
        if not true.any():
            return None
        return Logistic.fit(features[usable], true, bends=bends_for(true))

    def _fit_checked(self) -> Logistic | None:
        """Fit the chance that a fact is true, from validation facts and checked negatives, in their own mix."""
        data = self.own.data
        true = self.held_out("valid")
        false = sample_of(data.negatives[np.isin(data.negatives[:, 1], self.own.learned)], _MOST_FACTS)
        if min(len(true), len(false)) < FEWEST_FACTS:
            return None
        facts = np.concatenate([true, false])
        is_true = np.arange(len(facts)) < len(true)
        counts = np.where(is_true, len(data.valid) / len(true), len(data.negatives) / len(false))
        tails, heads = self.training.rank_both_ends(facts, "Calibrating on checked facts")
        features = _features_of_both_ends(self.training, tails, heads)
        bends = 2 if len(facts) > 2 * _CASES_TO_BEND else 0
        return Logistic.fit(features, is_true, counts / counts.mean(), bends, groups=facts[:, 1])

    def _stored_fit(self, name: str, make: Callable[[], Logistic | None]) -> Logistic | None:
        if name not in self.stored:
            fit = make()
            self.stored[name] = None if fit is None else asdict(fit)
        if self.stored[name] is None:
            return None
        return Logistic(**self.stored[name])

    def fit_all(self) -> None:
        """Make every fit that is still missing, so that it can be saved with the model."""
        self._stored_fit("answers", self._fit_answers)
        self._stored_fit("checked", self._fit_checked)

    def say_why_not(self) -> None:
        """Tell the user why there are no probabilities."""
        log.warning(
            "No probabilities: calibrating needs %d validation facts that the rules can find; the model has %d",
            FEWEST_FACTS,
            len(self.held_out("valid")),
        )

    @cached_property
    def _answers(self) -> Logistic | None:
        """The fit for answers. It is cached so that its absence is remarked on only once."""
        fit = self._stored_fit("answers", self._fit_answers)
        if fit is None:
            self.say_why_not()
        return fit

    def of_answers(self, scores: np.ndarray, log_shares: np.ndarray, ranks: np.ndarray) -> list[float | None]:
        """Return the chance that each candidate is an answer, if its query has a missing one; None without a fit."""
        if self._answers is None:
            return [None] * len(scores)
        return self._answers.probabilities(_features(self.own, scores, log_shares, ranks)).tolist()

    def of_facts(self, facts: np.ndarray, tails: Ranked, heads: Ranked) -> list[float | None]:
        """Return each fact's chance by the checked negatives, or without those as `predict` gives it for the tail."""
        checked = self._stored_fit("checked", self._fit_checked)
        if checked is None:
            return self.of_answers(tails.score, tails.log_share, tails.rank)
        return checked.probabilities(_features_of_both_ends(self.own, tails, heads), facts[:, 1]).tolist()

    def reliability(self, bins: int = 10) -> list[dict[str, float]]:
        """Bin the top ten answers to test queries, and give each bin's count, mean probability and share true."""
        facts = self.held_out("test")
        if not len(facts) or self._answers is None:
            return []
        features, answers = _top_answers(self.training, facts, _ANSWERS_CHECKED)
        usable, true = self.labels(answers, "test")
        chances = self._answers.probabilities(features[usable])
        bin_of = np.minimum(chances * bins, bins - 1).astype(int)
        figures: list[dict[str, float]] = []
        for number in np.unique(bin_of):
            inside = bin_of == number
            figures.append(
                {
                    "answers": int(inside.sum()),
                    "probability": float(chances[inside].mean()),
                    "true": float(true[inside].mean()),
                }
            )
        return figures
