"""The *parents* to which a test may be added, each with its residual errors.

A parent is one of a relation's rules, or the empty body with or without a constant.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import IsEntity, Premise
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.steps import facts_of
from nsrules.kernels.bodies.backtrace import draw_paths
from nsrules.kernels.bodies.family_fit import assess, removals
from nsrules.kernels.bodies.masses import Targets, masses_at
from nsrules.learners.plain_rules.fit.entity_features import has_few_answers
from nsrules.learners.plain_rules.fit.examples import Examples
from nsrules.learners.plain_rules.fit.family_fit import FamilyFit
from nsrules.learners.plain_rules.fit.pool import Terms
from nsrules.learners.plain_rules.fit.refinement.splits import Errors
from nsrules.util.columns import take_rows

EMPTY_BODY = Premise(())
_MIN_ERROR = 1e-3  # cells with a smaller error are ignored
_MAX_CELLS = 40_000
_MAX_TRACED_CELLS = 3000  # of those cells; a rule's paths are sampled only for these
_DRAWS = 2
_MAX_PARENTS, _MAX_CONSTANTS = 8, 24
_MIN_EFFECT, _FULL_EFFECT = 0.02, 1.0  # of a rule on a cell's score; larger effects are clipped


class _ErrorCells(NamedTuple):
    """The C cells at which the model has an error, in the order of the examples."""

    rows: np.ndarray  # [C] among the cells of all the examples
    ends: np.ndarray  # [C, 2] X and Y
    asks_head: np.ndarray  # [C]
    errors: np.ndarray  # [C] the cell's target minus its probability
    variances: np.ndarray  # [C]

    def errors_of(self, effects: np.ndarray) -> Errors:
        """Return the errors at the two ends of a rule that adds `effects` [C] to the scores."""
        return Errors(self.ends, self.errors * effects, self.variances * effects**2)


class Parent(NamedTuple):
    premise: Premise
    cells: _ErrorCells  # those that it reaches
    effects: np.ndarray  # on their scores

    @property
    def weight(self) -> float:
        """The curvature of the loss in this parent's weight, which measures how much a test could gain."""
        return float(self.cells.variances @ self.effects**2)


def _cells_with_errors(parts: Sequence[Examples], shares: np.ndarray) -> _ErrorCells:
    """Find the cells with an error. `shares` has the model's probabilities, starting with the cells of `parts`."""
    ends = []
    errors = []
    queries = []
    first = 0
    for part in parts:
        owners = part.owners
        pairs = np.column_stack([part.queries.sources[owners], part.entities])
        ends.append(pairs[:, ::-1] if part.asks_head else pairs)
        errors.append(part.true_targets() - shares[first : first + len(owners)].astype(float))
        queries.append(owners)
        first += len(owners)
    asks_head = np.repeat([part.asks_head for part in parts], [len(part.entities) for part in parts])
    own_shares = shares[:first].astype(float)
    cells = _ErrorCells(
        np.arange(first), np.concatenate(ends), asks_head, np.concatenate(errors), own_shares * (1 - own_shares)
    )
    is_large = np.abs(cells.errors) > _MIN_ERROR
    stride = max(1, math.ceil(np.count_nonzero(is_large) / _MAX_CELLS))
    return take_rows(cells, is_large & (np.concatenate(queries) % stride == 0))


def _facts_asked(parts: Sequence[Examples], relation: int) -> np.ndarray:
    """Return [F, 3] the facts that the examples ask for, each once."""
    pairs = []
    for part in parts:
        ends = np.column_stack([part.queries.sources, part.queries.answers])
        pairs.append(ends[:, ::-1] if part.asks_head else ends)
    return np.insert(np.unique(np.concatenate(pairs), axis=0), 1, relation, axis=1)


def _classifier(graph: Graph, facts: np.ndarray, premise: Premise) -> Parent:
    """Make the parent of a rule that has no path and concludes a constant.

    Its errors are those of this rule alone, among the entities that have some answer in the `facts`. The whole model's
    errors vanish once another rule outweighs it, so a rule that is too general would never be narrowed.
    """
    facts = facts.copy()
    for variable, column in ((0, 0), (1, 2)):
        if (constant := premise.constant_at(variable)) is not None:
            facts[:, column] = graph.entities.find(constant)
    queries = Queries.ask(*np.unique(facts, axis=0).T).hiding(graph)
    targets = Targets(np.arange(len(queries) + 1), queries.answers)
    queries = queries[masses_at(graph, queries, targets, [premise], None).at_cells[:, 0] > 0]
    is_stated = graph.stated.find_edges(queries.sources, queries.relations, queries.answers) >= 0
    confidence = np.full(len(queries), is_stated.sum() / max(len(queries), 1))
    ends = np.column_stack([queries.sources, queries.answers])
    unused = np.zeros(len(queries), int)
    cells = _ErrorCells(unused, ends, unused, is_stated - confidence, confidence * (1 - confidence))
    return Parent(premise, cells, np.ones(len(queries)))


def _constant_parents(graph: Graph, relation: int, cells: _ErrorCells) -> list[Parent]:
    """Make a parent for each answer, at an end of the relation that has few distinct answers.

    Only the queries that ask for that end count. In the opposite direction, an entity whose fact is merely missing
    would look like a counterexample.
    """
    facts = facts_of(graph, relation)
    parents = []
    for variable, entities in enumerate((facts[:, 0], facts[:, 2])):
        answers = np.unique(entities)
        if has_few_answers(len(facts), len(answers)):
            for answer in answers.tolist():
                premise = Premise((), (IsEntity(variable, graph.entities[answer]),))
                own = take_rows(cells, (cells.ends[:, variable] == answer) & (cells.asks_head == (variable == 0)))
                parents.append(Parent(premise, own, np.ones(len(own.rows))))
    return sorted(parents, key=lambda parent: -parent.weight)[:_MAX_CONSTANTS]


def errors_on_paths(
    parent: Parent, parts: Sequence[Examples], hub_limit: int | None, rng: np.random.Generator
) -> Errors:
    """Distribute the errors of a parent's cells among a few paths to each, which are drawn by their mass."""
    cells = parent.cells
    all_ends = cells.errors_of(parent.effects)
    # The largest errors are always traced, and the others are sampled.
    sizes = np.abs(all_ends.slopes)
    probabilities = np.minimum(1, _MAX_TRACED_CELLS * sizes / sizes.sum())
    is_traced = rng.random(len(probabilities)) < probabilities
    paths = []
    first = 0
    for part in parts:
        rows = cells.rows[is_traced & (cells.asks_head == part.asks_head)] - first
        targets = Targets(rows.searchsorted(part.starts), part.entities[rows])
        premise = parent.premise.reversed(part.graph) if part.asks_head else parent.premise
        drawn = draw_paths(part.graph, part.queries, targets, premise, hub_limit, _DRAWS, rng)
        paths.append(drawn[..., ::-1] if part.asks_head else drawn)
        first += len(part.entities)
    entities = np.concatenate(paths).reshape(-1, parent.premise.last + 1)
    weights = 1 / (_DRAWS * probabilities[is_traced])
    slopes = (all_ends.slopes[is_traced] * weights).repeat(_DRAWS)
    curvatures = (all_ends.curvatures[is_traced] * weights).repeat(_DRAWS)
    is_path = (entities != NONE).all(axis=1)
    return Errors(entities[is_path], slopes[is_path], curvatures[is_path])


def list_parents(relation: int, parts: Sequence[Examples], fit: FamilyFit, terms: Terms) -> list[Parent]:
    """List the paths that contribute most to the errors, then the constants, and last the empty body.

    `parts` are the fit's first examples, which are those on the whole graph.
    """
    graph = parts[0].graph
    forward = assess(fit.cells, fit.weights)[1]
    cells = _cells_with_errors(parts, forward.shares)
    all_effects = removals(fit.cells, fit.weights, forward, cells.rows).clip(-_FULL_EFFECT, _FULL_EFFECT)
    paths = []
    classifiers = []
    for rule, effects in zip(fit.rules, all_effects.T, strict=True):
        premise = terms.premises[rule]
        if premise.classified is None:
            is_reached = np.abs(effects) > _MIN_EFFECT
            paths.append(Parent(premise, take_rows(cells, is_reached), effects[is_reached].astype(float)))
        elif fit.pool.signs[rule] > 0 and premise.test_count:
            classifiers.append(_classifier(graph, _facts_asked(parts, relation), premise))
    paths.sort(key=lambda parent: -parent.weight)
    parents = paths[:_MAX_PARENTS] + classifiers
    if graph.attributes:
        parents += _constant_parents(graph, relation, cells)
        parents.append(Parent(EMPTY_BODY, cells, np.ones(len(cells.rows))))
    return parents
