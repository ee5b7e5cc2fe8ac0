"""The candidate bodies and prior features from which a relation's rules are selected."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Body
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.graph.steps import Feature, reverse
from nsrules.learners.plain_rules.fit import hyperparameters as hp
from nsrules.learners.plain_rules.fit.examples import Examples, QueryScorer
from nsrules.predictors.path_sampling import bodies_of
from nsrules.settings import MAX_BODY_LENGTH

_PATHS_PER_CELL = 2  # sampled for each of the teacher's rules
_TRACED_CELLS = np.array([0, 1, 2, -2, -1])  # the answer, and the two best and two worst negative samples
_PILOT_QUERIES = 12  # on which the density of the bodies is measured


class Teacher(QueryScorer, Protocol):
    """What the fit needs from the model that has searched the graph."""

    @property
    def widest(self) -> int | None:
        """Return its limit on a segment's size, which becomes the hub limit of the plain rules."""

    def draw(
        self, graph: Graph, queries: Queries, targets: np.ndarray, draws: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return its J rules' contributions [B, C, J] at the targets, and paths [B, C, J, draws, T, 2] to them."""

    def prior_features(self, graph: Graph, asked: int) -> list[Feature]:
        """List the features that its prior uses for a query relation, in order of decreasing weight."""


class _Votes(NamedTuple):
    """The contributions of the teacher's rules, summed by the body of each sampled path."""

    for_answers: Counter[Body]
    against_negatives: Counter[Body]
    length: int  # of the teacher's rules


def _vote(teacher: Teacher, parts: Sequence[Examples], rng: np.random.Generator) -> _Votes:
    """Sample the paths that raise the scores of answers, and those that lower the scores of negative samples."""
    for_answers: Counter[Body] = Counter()
    against_negatives: Counter[Body] = Counter()
    length = 1
    for examples in parts:
        first_cells = examples.starts[:-1, None]
        cell_counts = np.diff(examples.starts)[:, None]
        targets = examples.entities[first_cells + _TRACED_CELLS % cell_counts]
        evidence, steps = teacher.draw(examples.graph, examples.queries, targets, _PATHS_PER_CELL, rng)
        length = max(length, steps.shape[-2])
        evidence[:, 1:] *= -1
        for votes, cells in ((for_answers, slice(0, 1)), (against_negatives, slice(1, None))):
            has_vote = evidence[:, cells] > hp.MIN_EVIDENCE
            bodies = bodies_of(steps[:, cells][has_vote].reshape(-1, *steps.shape[-2:]))
            amounts = evidence[:, cells][has_vote].repeat(_PATHS_PER_CELL).tolist()
            for body, amount in zip(bodies, amounts, strict=True):
                if body:
                    votes[reverse(examples.graph, body) if examples.asks_head else body] += amount
    return _Votes(for_answers, against_negatives, length)


def _wildcard_templates(relation: int, linked: int, length: int) -> list[Body]:
    """List the bodies of wildcards alone, and those with the relation itself as the first or last step."""
    bodies: list[Body] = []
    for count in range(1, length + 1):
        wildcards = (linked,) * count
        bodies.append(wildcards)
        if count < length:
            bodies += [(*wildcards, relation), (relation, *wildcards)]
    if 3 < length < MAX_BODY_LENGTH:  # the graph is sparse, so one more step is cheap and reaches more answers
        bodies.append((linked,) * (length + 1))
    return bodies


def _affordable_count(bodies: list[Body], parts: Sequence[Examples], hub_limit: int | None) -> int:
    """Return how many of the first `bodies` stay within the limit on nonzero masses per query."""
    masses_per_query = np.zeros(len(bodies))
    for examples in parts:
        pilot = examples.first(_PILOT_QUERIES)
        found = pilot.masses([Premise(body) for body in bodies], hub_limit).at_cells
        masses_per_query += np.bincount(found.indices, minlength=len(bodies)) / len(pilot.queries) / 2
    return max(hp.MIN_BODIES, int(masses_per_query.cumsum().searchsorted(hp.MASSES_PER_QUERY)))


def candidate_bodies(
    teacher: Teacher, relation: int, parts: Sequence[Examples], has_wildcards: bool, rng: np.random.Generator
) -> list[Body]:
    """Return bodies from X to Y, the most promising first. `parts` has the examples of each end of the relation."""
    linked = parts[0].graph.stay
    traced = int(np.clip(hp.TRACED_SHARE * len(parts[0].queries), *hp.TRACED_RANGE))
    votes = _vote(teacher, [part.first(traced) for part in parts], rng)
    bodies = _wildcard_templates(relation, linked, votes.length) if has_wildcards else []
    bodies += [body for body, _ in votes.against_negatives.most_common(hp.EXCEPTION_BODIES)]
    bodies += [body for body, _ in votes.for_answers.most_common(hp.MAX_BODIES)]
    # The rule r(X, Y) ← r(X, Y) cannot predict a missing fact.
    bodies = [body for body in dict.fromkeys(bodies) if body != (relation,)]
    if len(bodies) <= hp.MIN_BODIES:
        return bodies
    return bodies[: _affordable_count(bodies, parts, teacher.widest)]


def default_features(graph: Graph, asked: int) -> list[Feature]:
    """Return the features that every prior may use: an entity's facts of this relation, and its degree."""
    own = [Feature(step, counts) for step in (asked, graph.inverse(asked)) for counts in (False, True)]
    return [*own, Feature(graph.stay, True)]


def candidate_features(teacher: Teacher, graph: Graph, asked: int) -> list[Feature]:
    """Return the `default_features`, and then those of the teacher's prior."""
    features = default_features(graph, asked) + teacher.prior_features(graph, asked)
    return list(dict.fromkeys(features))[: hp.PRIOR_FEATURES]
