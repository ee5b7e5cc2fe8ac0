"""A scorer with the data that it answers over."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nsrules.data import Dataset
from nsrules.data.frames import as_triples
from nsrules.data.loading import read_file
from nsrules.data.source import Reader
from nsrules.display import counted
from nsrules.errors import InputError
from nsrules.evaluation import Scores, scored_batches
from nsrules.graph import Graph, Triple
from nsrules.queries import Queries
from nsrules.rules.scorers import Learned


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


@dataclass(frozen=True, eq=False)
class Context:
    scorer: Learned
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

    def log_shares(self, scores: Scores, known: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """[B, N] the log-softmax over each query's candidates. Sets the known answers' scores to −∞ in place."""
        logits = self.scorer.logits(scores.values)
        logits[known] = scores.values[known] = -np.inf
        logits = logits - logits.max(axis=1, keepdims=True).clip(min=-1e300)
        return logits - np.log(np.exp(logits.astype(np.float32)).sum(axis=1, keepdims=True, dtype=float).clip(min=1))

    def standing(self, queries: Queries, job: str | None = None) -> Standing:
        """Judge each query's answer. Where the graph holds the fact, it is hidden first."""
        queries = queries.hiding(self.graph)
        found = Standing(
            *(np.empty(len(queries), int if name in ("rank", "rival") else float) for name in Standing._fields)
        )
        for rows, scores in scored_batches(self.scorer, self.graph, queries, job):
            log_shares = self.log_shares(scores, queries[rows].other_answers(self.graph))
            values, evidence = scores
            own = np.arange(len(rows)), queries.answers[rows]
            found.score[rows], found.evidence[rows], found.log_share[rows] = values[own], evidence[own], log_shares[own]
            found.rank[rows] = 1 + (values > values[own][:, None]).sum(axis=1)
            values[own] = -np.inf
            rival = own[0], values.argmax(axis=1)
            found.rival[rows], found.rival_score[rows] = rival[1], values[rival]
            found.rival_evidence[rows] = np.where(np.isfinite(values[rival]), evidence[rival], 0)
            found.rival_log_share[rows] = log_shares[rival]
        return found


def both_ways(context: Context, facts: np.ndarray, job: str | None = None) -> tuple[Standing, Standing]:
    """How each fact stands when its tail is asked for, and when its head is."""
    standing = context.standing(Queries.from_facts(context.graph, facts), job)
    return Standing(*(part[: len(facts)] for part in standing)), Standing(*(part[len(facts) :] for part in standing))


def located_triples(source: Any, reading: Mapping[str, Any]) -> list[tuple[str, Triple]]:
    """The triples of a file or of Python rows, in order, each with its place for messages."""
    if isinstance(source, str | os.PathLike):
        table = read_file(Path(source).expanduser(), Reader(**reading))
        return [
            (f"{source}, line {number}", triple) for number, triple in zip(table.numbers, table.triples, strict=True)
        ]
    return [(f"Row {number}", triple) for number, triple in enumerate(as_triples(source, Reader(**reading)), start=1)]
