"""A scorer with the data that it answers over."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nsrules.data import Dataset
from nsrules.errors import InputError
from nsrules.evaluation import candidates
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores
from nsrules.predictors.base import Predictor
from nsrules.predictors.reasons import Contribution, Fact
from nsrules.util.display import counted


class Standing(NamedTuple):
    """How each query's answer stands among the candidates that the graph does not already hold. All [B]."""

    score: np.ndarray
    evidence: np.ndarray  # the part of the score that comes from paths
    rank: np.ndarray
    log_share: np.ndarray  # of the softmax over the candidates
    rival: np.ndarray  # the best other candidate
    rival_score: np.ndarray
    rival_evidence: np.ndarray
    rival_log_share: np.ndarray


_NO_RIVAL = 0, -np.inf, 0, -np.inf


@dataclass(frozen=True, eq=False)
class Context:
    predictor: Predictor
    data: Dataset
    learned: np.ndarray
    training: bool = False  # walk the training facts alone

    @property
    def graph(self) -> Graph:
        return self.data.train_graph if self.training else self.data.graph

    def relation(self, name: str) -> int:
        relation = self.data.relations.find(name)
        if relation not in self.learned:
            some = ", ".join(repr(self.data.relations[r]) for r in self.learned[:5])
            raise InputError(
                f"The model did not learn {name!r}, only {counted(len(self.learned), 'relation')}: {some}."
            )
        return relation

    def relations(self, names: Any) -> np.ndarray:
        """The named relations, or all that were learned."""
        names = [names] if isinstance(names, str) else names
        return np.array(list(dict.fromkeys(map(self.relation, names)))) if names else self.learned

    def fact(self, head: str, relation: str, tail: str) -> tuple[int, int, int]:
        return self.data.entities.find(head), self.relation(relation), self.data.entities.find(tail)

    def candidates(self, queries: Queries, job: str | None = None) -> Iterator[tuple[int, Scores]]:
        """(position, scores) of each query, without the other answers that the graph holds."""
        return candidates(self.predictor.score, self.graph, self.graph, queries, job)

    def reasons(self, fact: Fact, paths: int) -> Iterator[Contribution]:
        """Yield the parts of a fact's score as a tail, the largest first. Where the graph holds it, it is hidden."""
        return self.predictor.reasons(self.graph, Queries.ask(*fact).hiding(self.graph), paths)

    def log_shares(self, scores: Scores, values: np.ndarray) -> np.ndarray:
        """Of some of a query's values, in the softmax over its candidates."""
        return self.predictor.logits(values) - scores.log_total(self.predictor.logits)

    def standing(self, queries: Queries, job: str | None = None) -> Standing:
        """Judge each query's answer. Where the graph holds the fact, it is hidden first."""
        queries = queries.hiding(self.graph)
        figures = np.empty((len(queries), len(Standing._fields)))
        for row, scores in self.candidates(queries, job):
            score, evidence = scores.at(queries.answers[row])
            rival = scores.without(queries.answers[row : row + 1]).best(1)[0]
            total = scores.log_total(self.predictor.logits)
            log_shares = self.predictor.logits(np.append(score, rival.values)) - total
            figures[row, :4] = score, evidence, 1 + scores.above_and_equal(score)[0], log_shares[0]
            figures[row, 4:] = np.concatenate([*rival[:3], log_shares[1:]]) if len(rival.values) else _NO_RIVAL
        found = Standing(*figures.T)
        return found._replace(rank=found.rank.astype(int), rival=found.rival.astype(int))


def both_ways(context: Context, facts: np.ndarray, job: str | None = None) -> tuple[Standing, Standing]:
    """How each fact stands when its tail is asked for, and when its head is."""
    standing = context.standing(Queries.from_facts(context.graph, facts), job)
    return Standing(*(part[: len(facts)] for part in standing)), Standing(*(part[len(facts) :] for part in standing))
