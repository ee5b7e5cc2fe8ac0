"""From scores to probabilities, fitted on validation facts over the training graph."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from nsrules.commands.context import Context, Standing, both_ways
from nsrules.commands.logistic import Logistic
from nsrules.evaluation import sample_of
from nsrules.graph.queries import Queries
from nsrules.util.progress import log

FEWEST_FACTS = 30
_MOST_FACTS, _CELLS = 2000, 4e7  # fewer facts on a large graph, where each query costs more
_TOP = 20


def _features(context: Context, scores: np.ndarray, log_shares: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    share_odds = log_shares - np.log(1.001 - np.exp(log_shares).clip(max=1))
    return np.c_[context.predictor.logits(scores), share_odds, -np.log(ranks)]


def _both_ends(context: Context, tails: Standing, heads: Standing) -> np.ndarray:
    return np.hstack([_features(context, side.score, side.log_share, side.rank) for side in (tails, heads)])


def top_answers(context: Context, facts: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """For the queries of held-out facts: the features of the best answers, and those answers as facts."""
    graph = context.graph
    asked = Queries.from_facts(graph, facts)
    queries = Queries.ask(*np.unique(np.c_[asked.sources, asked.relations], axis=0).T)
    features, answers = [], []
    for row, scores in context.candidates(queries, "Calibrating on queries"):
        best, ranks = scores.best(top)
        features.append(_features(context, best.values, context.log_shares(scores, best.values), ranks))
        fact = graph.as_fact(queries.sources[row], queries.relations[row], best.entities)
        answers.append(np.stack(np.broadcast_arrays(*fact), axis=1))
    return np.concatenate(features), np.concatenate(answers)


@dataclass(eq=False)
class Calibration:
    """Each fit is made when it is first needed, unless the model's folder brought it."""

    own: Context  # the model over its own data
    stored: dict[str, Any]

    @cached_property
    def training(self) -> Context:
        """The model over its training facts alone."""
        return replace(self.own, training=True)

    def held_out(self, split: str) -> np.ndarray:
        data = self.own.data
        facts = getattr(data, split)
        facts = facts[np.isin(facts[:, 1], self.own.learned) & ~data.train_graph.holds(facts)]
        return sample_of(facts, int(np.clip(_CELLS / len(data.entities), 200, _MOST_FACTS)))

    def labels(self, facts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which candidates may be fitted on, and which of those are true. Test facts count neither way."""
        true = self.own.data.graph_of("valid").holds(facts)
        usable = true | ~self.own.data.known.holds(facts)
        return usable, true[usable]

    def _fit_answers(self) -> Logistic | None:
        facts = self.held_out("valid")
        if len(facts) < FEWEST_FACTS:
            return None
        features, answers = top_answers(self.training, facts, _TOP)
        usable, true = self.labels(answers)
        return Logistic.fit(features[usable], true, bends=3 if true.sum() > 300 else 0) if true.any() else None

    def _fit_checked(self) -> Logistic | None:
        false = self.own.data.negatives
        true, false = self.held_out("valid"), sample_of(false[np.isin(false[:, 1], self.own.learned)], _MOST_FACTS)
        if min(len(true), len(false)) < FEWEST_FACTS:
            return None
        facts = np.r_[true, false]
        counts = np.repeat(
            [len(self.own.data.valid) / len(true), len(self.own.data.negatives) / len(false)], [len(true), len(false)]
        )
        features = _both_ends(self.training, *both_ways(self.training, facts, "Calibrating on checked facts"))
        return Logistic.fit(
            features, np.arange(len(facts)) < len(true), counts / counts.mean(), 2 * (len(facts) > 600), facts[:, 1]
        )

    def _fitted(self, name: str) -> Logistic | None:
        if name not in self.stored:
            fit = self._fit_answers() if name == "answers" else self._fit_checked()
            self.stored[name] = fit and asdict(fit)
        return self.stored[name] and Logistic(**self.stored[name])

    def fit_all(self) -> None:
        for name in ("answers", "checked"):
            self._fitted(name)

    def say_why_not(self) -> None:
        log.warning(
            "No probabilities: calibrating needs %d validation facts that the rules can find; the model has %d",
            FEWEST_FACTS,
            len(self.held_out("valid")),
        )

    @cached_property
    def _answers(self) -> Logistic | None:
        fit = self._fitted("answers")
        if fit is None:
            self.say_why_not()
        return fit

    def of_answers(self, scores: np.ndarray, log_shares: np.ndarray, ranks: np.ndarray) -> list[Any]:
        """The chance that a candidate is an answer, given that its query has a missing one. None without a fit."""
        if self._answers is None:
            return [None] * len(scores)
        return expit(self._answers.log_odds(_features(self.own, scores, log_shares, ranks))).tolist()

    def of_facts(self, facts: np.ndarray, tails: Standing, heads: Standing) -> list[Any]:
        """By the checked negatives where the data had them; else as `predict` gives it for the tail."""
        if checked := self._fitted("checked"):
            return expit(checked.log_odds(_both_ends(self.own, tails, heads), facts[:, 1])).tolist()
        return self.of_answers(tails.score, tails.log_share, tails.rank)

    def reliability(self, bins: int = 10) -> list[dict[str, float]]:
        """For the top ten answers to test queries, by bin: their number, mean probability, and share true."""
        facts = self.held_out("test")
        if not len(facts) or self._answers is None:
            return []
        features, answers = top_answers(self.training, facts, 10)
        true = self.own.data.graph_of("test").holds(answers)
        usable = true | ~self.own.data.known.holds(answers)
        chances, true = expit(self._answers.log_odds(features[usable])), true[usable]
        places = np.minimum(chances * bins, bins - 1).astype(int)
        return [
            {
                "answers": int(inside.sum()),
                "probability": float(chances[inside].mean()),
                "true": float(true[inside].mean()),
            }
            for inside in (places == place for place in np.unique(places))
        ]
