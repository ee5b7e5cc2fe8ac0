"""Learning rules with constants by ridge regression, as SLIM and EASE learn which items go together.

Each common answer of a relation is a target. Among the entities that have some answer, it is regressed on their
features, such as `occupation(X, pianist)`. The few features that matter most become that answer's rules.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nsrules.evaluation import fixed_sample
from nsrules.graph import Graph
from nsrules.graph.steps import facts_of
from nsrules.learners.plain_rules.fit import hyperparameters as hp
from nsrules.learners.plain_rules.fit.entity_features import MIN_HOLDERS, constant_features
from nsrules.learners.plain_rules.rules import ConstantRule


class _Design(NamedTuple):
    """The P features that are candidates for some answer of a relation."""

    rows: np.ndarray  # [entities, P] bool
    means: np.ndarray  # [P]
    products: np.ndarray  # [P, P] the number of entities that have both features
    has_one_answer: np.ndarray  # [entities]


class _Solution(NamedTuple):
    """The K rules of one answer."""

    features: np.ndarray
    weights: np.ndarray
    held_out_weights: np.ndarray


def _largest(values: np.ndarray, count: int, minimum: float) -> np.ndarray:
    """Return the indexes of the `count` largest values among those of at least `minimum`, the largest first."""
    (allowed,) = np.nonzero(values >= minimum)
    return allowed[np.argsort(-values[allowed], kind="stable")[:count]]


def _design(features: csr_array, has_one_answer: np.ndarray) -> _Design:
    rows = features.toarray()
    # The counts are exact in single precision. The dense product is some 50 times as fast per multiplication.
    is_dense = np.sum(np.diff(features.indptr).astype(float) ** 2) * 50 > rows.size * rows.shape[1]
    products = rows.T @ rows if is_dense else (features.T @ features).toarray()
    return _Design(rows > 0, products.diagonal() / np.float64(len(rows)), products, has_one_answer)


def _solve(design: _Design, members: np.ndarray, candidates: np.ndarray, covariances: np.ndarray) -> _Solution:
    """Regress "is one of the `members`" on the `candidates`, keep the important ones, and regress on those again."""
    means = design.means[candidates]
    gram = design.products[np.ix_(candidates, candidates)] - len(design.rows) * np.outer(means, means)
    gram[np.diag_indices_from(gram)] += hp.CONSTANT_RIDGE
    scales = np.sqrt(gram.diagonal())
    first_weights = np.linalg.solve(gram, covariances)
    # A weight against the feature's own correlation would only offset another rule, and so mislead a reader.
    signs = np.sign(covariances)
    kept = _largest(signs * first_weights * scales, hp.MAX_RULES_PER_ANSWER, hp.MIN_IMPORTANCE)
    inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
    weights = inverse @ covariances[kept]

    # Without its fact, a member's target falls from 1 to 0. If that was its only answer, it leaves the regression,
    # as if the target fell to its prediction. The weights fall in proportion, and a rule may no longer be kept.
    fires = design.rows[np.ix_(members, candidates[kept])]  # [members, K]
    centred = fires - means[kept]
    predictions = len(members) / len(design.rows) + centred @ weights
    falls = (1 - predictions * design.has_one_answer[members])[:, None] * centred @ inverse
    stays = signs[kept] * (first_weights[kept] - falls) * scales[kept] >= hp.MIN_IMPORTANCE
    held_out_weights = ((weights - falls) * stays * fires).sum(axis=0) / fires.sum(axis=0)
    return _Solution(candidates[kept], weights, held_out_weights)


def _rules_of_end(
    graph: Graph, relation: int, variable: int, pairs: np.ndarray, classifies: bool
) -> Iterator[ConstantRule]:
    """Yield the rules that test one `variable`. `pairs` [F, 2] has that end of each fact, and then its answer."""
    entities = fixed_sample(np.unique(pairs[:, 0]), hp.MAX_REGRESSION_ROWS)
    pairs = pairs[np.isin(pairs[:, 0], entities)]
    rows = np.sort(entities).searchsorted(pairs[:, 0])
    members = csr_array((np.ones(len(pairs), np.float32), (pairs[:, 1], rows)), (len(graph.entities), len(entities)))
    answers = _largest(np.diff(members.indptr), hp.MAX_REGRESSION_COLUMNS, MIN_HOLDERS)
    if not len(answers):
        return
    members = members[answers]

    features = constant_features(graph, np.sort(entities), relation if classifies else None)
    counts = features.table.sum(axis=0)
    columns = _largest(np.where(counts < len(entities), counts, 0), hp.MAX_REGRESSION_COLUMNS, hp.MIN_JOINT_COUNT)
    joint_counts = (members @ features.table[:, columns]).toarray()  # [answers, columns]
    covariances = joint_counts - np.outer(np.diff(members.indptr), counts[columns] / len(entities))
    # A fact about the answer itself is a path of one step, which a path rule covers for all answers at once.
    is_allowed = (joint_counts >= hp.MIN_JOINT_COUNT) & (features.targets[columns] != answers[:, None])
    strengths = np.abs(covariances) / np.sqrt(counts[columns] + hp.CONSTANT_RIDGE) * is_allowed
    # An answer is skipped if no feature is important even alone.
    candidates = {
        row: _largest(strengths[row], hp.CANDIDATES_PER_ANSWER, minimum=1e-9)
        for row in np.flatnonzero(strengths.max(axis=1, initial=0) >= hp.MIN_IMPORTANCE).tolist()
    }
    used = np.unique(np.concatenate([columns[:0], *candidates.values()]))
    design = _design(features.table[:, columns[used]], np.bincount(rows) == 1)

    for row, own in candidates.items():
        own_members = members.indices[members.indptr[row] : members.indptr[row + 1]]
        solution = _solve(design, own_members, used.searchsorted(own), covariances[row, own])
        for feature, weight, held_out_weight in zip(*(part.tolist() for part in solution), strict=True):
            test = features.test(columns[used[feature]], variable)
            yield ConstantRule(test, graph.entities[answers[row]], weight, held_out_weight)


def ridge_rules(graph: Graph, relation: int, classifies: bool) -> tuple[ConstantRule, ...]:
    """Return a relation's rules with constants, for both ends. Their weights are on the scale of probabilities.

    If the relation `classifies` its heads, their features include the facts of their neighbours.
    """
    pairs = facts_of(graph, relation)[:, ::2]
    rules = [
        *_rules_of_end(graph, relation, 0, pairs, classifies),
        *_rules_of_end(graph, relation, 1, pairs[:, ::-1], False),
    ]
    return tuple(sorted(rules, key=lambda rule: rule.form))
