"""The bodies and prior terms that a relation's rules are chosen from."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from nsrules.graph import Graph, spans
from nsrules.graph.paths import Body
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.graph.steps import Feature, reverse
from nsrules.learners.plain_rules.fit.examples import Examples, Scoring
from nsrules.predictors.drawing import bodies_of
from nsrules.settings import MOST_STEPS

FEATURES = 15  # for each end
_DRAWS = 2  # paths for each of the teacher's rules and each traced cell
_TRACED = np.array([0, 1, 2, -2, -1])  # cells: the answer, the likeliest rivals, and those that are most ruled out
_LEAST_EVIDENCE = 0.05
_QUERIES_AT_ONCE = 256
_AGAINST, _GENERALISED, _SHORT = 40, 24, 12  # bodies
_SHORT_PATH_QUERIES = 40
_MOST_EDGES = 5000  # of an entity whose short paths are listed
_MOST_BODIES, _FEWEST_BODIES = 1024, 128
_MASSES_PER_QUERY = 1200  # that the candidates may have, beyond the fewest
_PILOT_QUERIES = 12


class Teacher(Scoring, Protocol):
    """What the fit asks of the model that has searched the graph."""

    @property
    def widest(self) -> int | None:
        """Return its cut at hubs, which the plain rules take over."""

    def draw(
        self, graph: Graph, queries: Queries, targets: np.ndarray, draws: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return its J rules' contributions [B, C, J] at the targets, and paths [B, C, J, draws, T, 2] to them."""

    def prior_features(self, graph: Graph, asked: int) -> list[Feature]:
        """List what its prior looks at when it answers a query relation, the weightiest first."""


class _Votes(NamedTuple):
    """The teacher's evidence, shared among the bodies of its paths."""

    for_answers: Counter[Body]
    against_rivals: Counter[Body]
    longest: int  # the steps of the teacher's rules


def _vote(teacher: Teacher, voters: Sequence[Examples], rng: np.random.Generator) -> _Votes:
    """Let each rule share its evidence for the answers among drawn paths, and each exception that against rivals."""
    for_answers: Counter[Body] = Counter()
    against_rivals: Counter[Body] = Counter()
    longest = 1
    for examples in voters:
        firsts, sizes = examples.starts[:-1, None], np.diff(examples.starts)[:, None]
        targets = examples.entities[firsts + _TRACED % sizes]
        for first in range(0, len(targets), _QUERIES_AT_ONCE):
            rows = slice(first, first + _QUERIES_AT_ONCE)
            evidence, steps = teacher.draw(examples.graph, examples.queries[rows], targets[rows], _DRAWS, rng)
            longest = max(longest, steps.shape[-2])
            evidence[:, 1:] *= -1
            for votes, cells in ((for_answers, slice(0, 1)), (against_rivals, slice(1, None))):
                felt = evidence[:, cells] > _LEAST_EVIDENCE
                bodies = bodies_of(steps[:, cells][felt].reshape(-1, *steps.shape[-2:]))
                for body, amount in zip(bodies, evidence[:, cells][felt].repeat(_DRAWS).tolist(), strict=True):
                    if body:
                        votes[reverse(examples.graph, body) if examples.asks_head else body] += amount
    return _Votes(for_answers, against_rivals, longest)


def _generalised(votes: Counter[Body], linked: int) -> Counter[Body]:
    """Pass the votes on to bodies in which a run of steps is *linked*. Each step that stays named halves a vote."""
    general: Counter[Body] = Counter()
    for body, amount in votes.most_common(_MOST_BODIES):
        for first in range(len(body)):
            for last in range(first + 1, len(body) + 1):
                run = (linked,) * (last - first)
                general[body[:first] + run + body[last:]] += amount / 2 ** (len(body) - len(run))
    return general


def _short_bodies(examples: Examples) -> Counter[Body]:
    """Count the facts that each body of one or two steps derives. The teacher may have gone a longer way round."""
    graph = examples.graph
    queries = examples.queries[:_SHORT_PATH_QUERIES]
    heads, tails = (queries.answers, queries.sources) if examples.asks_head else (queries.sources, queries.answers)
    counts: Counter[Body] = Counter()
    for head, tail in zip(heads.tolist(), tails.tolist(), strict=True):
        from_head = np.arange(graph.starts[head], graph.starts[head + 1])[:_MOST_EDGES]
        from_tail = np.arange(graph.starts[tail], graph.starts[tail + 1])[:_MOST_EDGES]
        counts.update((step,) for step in graph.operators[from_head[graph.targets[from_head] == tail]].tolist())

        from_tail = from_tail[np.argsort(graph.targets[from_tail], kind="stable")]
        beside_tail = graph.targets[from_tail]
        middles = graph.targets[from_head]
        firsts, seconds = spans(beside_tail.searchsorted(middles), beside_tail.searchsorted(middles, "right"))
        first_steps = graph.operators[from_head[firsts]].tolist()
        second_steps = graph.inverse(graph.operators[from_tail[seconds]]).tolist()
        counts.update(sorted(set(zip(first_steps, second_steps, strict=True))))
    return counts


def candidate_bodies(
    teacher: Teacher, relation: int, voters: Sequence[Examples], rng: np.random.Generator, adds_short_bodies: bool
) -> list[Body]:
    """Return bodies from X to Y, the most promising first. The sparser their masses are, the more there are.

    With `adds_short_bodies`, the graph's commonest short bodies are among them, whether or not the teacher walks them.
    """
    linked = voters[0].graph.stay
    votes = _vote(teacher, voters, rng)
    bodies: list[Body] = []
    for length in range(1, votes.longest + 1):
        far = (linked,) * length
        bodies.append(far)
        if length < votes.longest:
            bodies += [(*far, relation), (relation, *far)]
    if 3 < votes.longest < MOST_STEPS:  # a sparse graph, where even longer walks say something and cost little
        bodies.append((linked,) * (votes.longest + 1))
    if adds_short_bodies:
        bodies += [body for body, _ in _short_bodies(voters[0]).most_common(_SHORT) if len(body) <= votes.longest]
    bodies += [body for body, _ in votes.against_rivals.most_common(_AGAINST)]
    bodies += [body for body, _ in _generalised(votes.for_answers, linked).most_common(_GENERALISED)]
    bodies += [body for body, _ in votes.for_answers.most_common(_MOST_BODIES)]
    # The relation's own edge says nothing of a missing fact.
    bodies = [body for body in dict.fromkeys(bodies) if body != (relation,)]
    if len(bodies) <= _FEWEST_BODIES:
        return bodies

    masses_per_query = np.zeros(len(bodies))
    for examples in voters[:2]:
        pilot = examples.first(_PILOT_QUERIES)
        found = pilot.masses([Premise(body) for body in bodies], teacher.widest).at_cells
        masses_per_query += np.bincount(found.indices, minlength=len(bodies)) / len(pilot.queries) / 2
    return bodies[: max(_FEWEST_BODIES, int(masses_per_query.cumsum().searchsorted(_MASSES_PER_QUERY)))]


def own_features(graph: Graph, asked: int) -> list[Feature]:
    """Return what any prior may look at in an answer: the relation's own facts, and all facts."""
    own = [Feature(step, counts) for step in (asked, graph.inverse(asked)) for counts in (False, True)]
    return [*own, Feature(graph.stay, True)]


def candidate_features(teacher: Teacher, graph: Graph, asked: int) -> list[Feature]:
    """Return what the prior may look at in an answer: `own_features`, and the teacher's choice."""
    features = own_features(graph, asked) + teacher.prior_features(graph, asked)
    return list(dict.fromkeys(features))[:FEATURES]
