"""A predictor with the data that it answers over. Every command starts from one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nsrules.data import Dataset
from nsrules.errors import InputError
from nsrules.evaluation import candidates
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores
from nsrules.predictors.base import Predictor
from nsrules.predictors.ranked import Ranked
from nsrules.predictors.reasons import Contribution, Fact
from nsrules.util.display import counted


@dataclass(frozen=True, eq=False)
class Context:
    """Looks up names in the data, and asks the predictor about the data's graph."""

    predictor: Predictor
    data: Dataset
    learned: np.ndarray  # the relations that the predictor answers
    training: bool = False  # walk the training facts alone

    @property
    def graph(self) -> Graph:
        """The graph that paths are found in."""
        return self.data.train_graph if self.training else self.data.graph

    def relation(self, name: str) -> int:
        """Return the id of a learned relation, given its name or label."""
        relation = self.data.relations.find(name)
        if relation not in self.learned:
            some = ", ".join(repr(self.data.relations[learned]) for learned in self.learned[:5])
            raise InputError(
                f"The model did not learn {name!r}, only {counted(len(self.learned), 'relation')}: {some}."
            )
        return relation

    def relations(self, names: str | Sequence[str] | None) -> np.ndarray:
        """Return the ids of the named relations, each once; or, given none, of all that were learned."""
        if isinstance(names, str):
            names = [names]
        if not names:
            return self.learned
        distinct = dict.fromkeys(self.relation(name) for name in names)
        return np.array(list(distinct))

    def fact(self, head: str, relation: str, tail: str) -> Fact:
        """Return the ids of a fact, given its names or labels."""
        return self.data.entities.find(head), self.relation(relation), self.data.entities.find(tail)

    def candidates(self, queries: Queries, job: str | None = None) -> Iterator[tuple[int, Scores]]:
        """Yield each query's position and scores, without the other answers that the graph holds."""
        return candidates(self.predictor.score, self.graph, self.graph, queries, job)

    def reasons(self, fact: Fact, paths: int) -> Iterator[Contribution]:
        """Yield the parts of a fact's score as a tail, the largest first. Where the graph holds it, it is hidden."""
        return self.predictor.reasons(self.graph, Queries.ask(*fact).hiding(self.graph), paths)

    def log_shares(self, scores: Scores, values: np.ndarray) -> np.ndarray:
        """Return the log share that each of these `values` has in the softmax over a query's candidates."""
        return self.predictor.logits(values) - scores.log_total(self.predictor.logits)

    def rank_answers(self, queries: Queries, job: str | None = None) -> Ranked:
        """Compare each query's answer with the other candidates. Where the graph holds the fact, it is hidden."""
        return self.predictor.rank_answers(self.graph, queries.hiding(self.graph), job)

    def rank_both_ends(self, facts: np.ndarray, job: str | None = None) -> tuple[Ranked, Ranked]:
        """Rank each of the facts [F, 3] when its tail is asked for, and when its head is."""
        ranked = self.rank_answers(Queries.from_facts(self.graph, facts), job)
        return ranked.take(slice(len(facts))), ranked.take(slice(len(facts), None))


def mean_log_share(tails: Ranked, heads: Ranked) -> np.ndarray:
    """Score facts in a way that compares across relations, as raw scores do not: by their shares from both ends."""
    return (tails.log_share + heads.log_share) / 2
