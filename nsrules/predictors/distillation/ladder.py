"""One relation's rules at ever smaller sizes, each with its losses."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.sparse import vstack

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.steps import Feature, facts_of
from nsrules.kernels.family_fit import Weights, assess
from nsrules.predictors.distillation.candidates import Teacher, candidate_bodies, candidate_features
from nsrules.predictors.distillation.examples import Examples, draw_examples
from nsrules.predictors.distillation.family_fit import FamilyFit, with_masses
from nsrules.predictors.distillation.pool import LEAST_SUPPORT, Terms, make_pool, plain_cells
from nsrules.predictors.plain_rules.rules import ENDS, MOST_RULES, Family, Prior, RelationRules, Rule
from nsrules.rules import clauses
from nsrules.rules.clauses import Clause

UNCHECKED_PRICE = 5.0  # of a rule, in nats over its relation's queries, where nothing is held out
_APPROXIMATED_FACTS = 300
MOST_PRIORS = 6  # for each end
_LEAST_PRIOR_WORTH = 0.02  # nats
_FIRST_RULES = 112
_GROWTHS = 2
_STEPS = 50  # of Adam, after each change
_VOTERS = 0.25  # the share of the queries on which the teacher's paths are drawn, beyond the first few
_FEWEST_VOTERS = 40
_EDGES_A_CHECK = 20_000  # a rule whose count takes more passes, since its paths reach several answers
# In a relation of very few facts, those may well be paths with a detour. So its rules are counted more patiently.
_FEW_FACTS, _EDGES_A_PATIENT_CHECK = 12, 2_000_000


class Asked(NamedTuple):
    """Queries of one relation, for either end, each with its facts hidden."""

    graph: Graph  # to walk
    known: Graph  # holds the other true answers
    queries: Queries


class Rung(NamedTuple):
    """A relation's rules at one size."""

    rules: RelationRules
    loss: float  # of the mean training query
    held_out_losses: np.ndarray  # of each held-out query


@dataclass(frozen=True, eq=False)
class Ladder:
    """A relation's rules from the most to none, and last with no prior either."""

    rungs: list[Rung]

    @classmethod
    def empty(cls) -> "Ladder":
        """Return the ladder of a relation that was not fitted. Its two rungs have no rule and no prior."""
        nothing = Rung(RelationRules(), loss=0.0, held_out_losses=np.empty(0))
        return cls([nothing, nothing])

    def cheapest(self, fact_count: int, price: float) -> int:
        """Return the rung with the least sum of the loss over all the relation's queries and the price of its rules."""
        costs = [2 * fact_count * rung.loss + price * len(rung.rules.members()) for rung in self.rungs[:-1]]
        return int(np.argmin(costs))

    def state(self) -> list:
        """Return what a checkpoint holds of the ladder."""
        return [[astuple(rung.rules), rung.loss, rung.held_out_losses] for rung in self.rungs]

    @classmethod
    def restored(cls, state: list) -> "Ladder":
        """Undo `state`, in which every tuple has become a list."""
        rungs = []
        for (families, priors, itself), loss, held_out_losses in state:
            rules = RelationRules(
                tuple(Family(w, tuple(Rule(tuple(body), gain) for body, gain in rules)) for w, rules in families),
                tuple(Prior(end, Feature(*feature), weight) for end, feature, weight in priors),
                itself,
            )
            rungs.append(Rung(rules, loss, held_out_losses))
        return cls(rungs)


def _examples(teacher: Teacher, asked: Asked, rng: np.random.Generator) -> list[Examples]:
    """Draw the examples for each end that is asked for."""
    relations = asked.queries.relations
    ends = [asked.queries[relations == relation] for relation in np.unique(relations)]
    return [draw_examples(teacher, asked.graph, asked.known, queries, rng) for queries in ends]


def _sizes(most: int) -> list[int]:
    """List numbers of rules from `most` down to 0, each about two thirds of the one before."""
    sizes = [most]
    while sizes[-1] > 0:
        sizes.append(min(round(0.7 * sizes[-1]), sizes[-1] - 1))
    return sizes


def _has_support(graph: Graph, relation: int, fit: FamilyFit, terms: Terms) -> np.ndarray:
    """Return [M] false for the rules that derive too few facts by paths without a detour. Exceptions pass."""
    bodies = [terms.bodies[rule] for rule in fit.rules]
    is_checked = fit.pool.signs[fit.rules] > 0
    rows = clauses.to_rows([Clause(relation, body) for body in compress(bodies, is_checked)])
    has_few_facts = len(facts_of(graph, relation)) <= _FEW_FACTS
    counts = clauses.count(graph, rows, budget=_EDGES_A_PATIENT_CHECK if has_few_facts else _EDGES_A_CHECK)
    supported = ~is_checked
    supported[is_checked] = (counts.correct >= LEAST_SUPPORT) | counts.sampled
    return supported


def _search(graph: Graph, relation: int, fit: FamilyFit, terms: Terms, size: int, effort: float) -> None:
    """Take turns at thinning the rules to `size` and adding those that the residual asks for."""
    steps = max(1, round(effort * _STEPS))
    fit.train(2 * steps)
    for growths_left in range(max(1, round(effort * _GROWTHS)), -1, -1):
        supported = _has_support(graph, relation, fit, terms)
        fit.pool.signs[fit.rules[~supported]] = 0
        fit.keep(supported)
        if len(fit.rules) > 1.5 * size:
            fit.thin(round(1.5 * size), 2 * MOST_PRIORS)
            fit.train(steps)
        fit.thin(size, MOST_PRIORS, _LEAST_PRIOR_WORTH)
        fit.settle()
        fit.train(steps)
        if not growths_left or np.count_nonzero(fit.pool.signs) == len(fit.rules):
            return
        fit.grow(size // 2)
        fit.train(steps)


def _rounded(number: float) -> float:
    return float(f"{number:.4g}")


def _written(rules: np.ndarray, weights: Weights, terms: Terms) -> RelationRules:
    """Turn the fit's numbers into rules, in the masses' own units and to four digits."""
    families = []
    for lane in np.flatnonzero(weights.gains.any(axis=0)):
        members = np.flatnonzero(weights.gains[:, lane])
        gains = weights.gains[members, lane] / terms.units[rules[members]]
        own = [Rule(terms.bodies[rule], _rounded(gain)) for rule, gain in zip(rules[members], gains, strict=True)]
        families.append(Family(_rounded(weights.families[lane]), tuple(own)))
    priors = [
        Prior(end, feature, _rounded(weight))
        for end, features, row in zip(ENDS, terms.features, weights.prior, strict=True)
        for feature, weight in zip(features, row, strict=False)
        if weight
    ]
    return RelationRules(tuple(families), tuple(priors), itself=_rounded(weights.prior[:, -1].mean()))


def climb_down(
    teacher: Teacher,
    relation: int,
    training: Sequence[Asked],
    held_out: Asked | None,
    most_rules: int,
    effort: float,
    rng: np.random.Generator,
    adds_short_bodies: bool = True,
) -> Ladder:
    """Fit at most `most_rules` rules for a relation, and then fewer and fewer.

    The first of `training` walks the whole training graph; any others ask the same queries on thinned ones.
    An `effort` below 1 shortens the fit. `adds_short_bodies` also tries short bodies that the teacher does not walk.
    """
    graph = training[0].graph
    query_count = len(training[0].queries)
    parts = [examples for asked in training for examples in _examples(teacher, asked, rng)]
    whole = [part for part in parts if part.graph is graph]
    voters = [part.first(max(_FEWEST_VOTERS, round(_VOTERS * len(part.queries)))) for part in whole]
    bodies = candidate_bodies(teacher, relation, voters, rng, adds_short_bodies)
    features = candidate_features(teacher, graph, relation), candidate_features(teacher, graph, graph.inverse(relation))
    pool, terms = make_pool(parts, bodies, features, teacher.widest, query_count)

    fit = FamilyFit(pool, np.flatnonzero(pool.starts_out)[: max(_FIRST_RULES, 2 * most_rules)], rng)
    _search(graph, relation, fit, terms, max(round(1.25 * most_rules), most_rules + 8), effort)

    survivors = fit.rules
    if held_out is not None:
        tests = _examples(teacher, held_out, rng)
        test_cells = plain_cells(tests, features)
        walked = [bodies[rule] for rule in survivors]
        test_masses = vstack([test.masses(walked, teacher.widest).at_cells for test in tests], format="csr")
        test_masses.data /= terms.units[survivors][test_masses.indices]

    def rung() -> Rung:
        weights = fit.weights
        loss = np.average(assess(fit.cells, weights)[0], weights=pool.cells.importance)
        held_out_losses = np.empty(0)
        if held_out is not None:
            columns = np.flatnonzero(np.isin(survivors, fit.rules))
            held_out_losses = assess(with_masses(test_cells, test_masses[:, columns]), weights)[0]
        return Rung(_written(fit.rules, weights, terms), float(loss), held_out_losses)

    rungs: list[Rung] = []
    for size in _sizes(most_rules):
        if rungs and size >= len(fit.rules):
            continue
        fit.thin(size, MOST_PRIORS, _LEAST_PRIOR_WORTH)
        fit.train(max(1, round(effort * _STEPS * (1 if rungs else 2))), pace=0.7)
        rungs.append(rung())
    fit.prior = np.zeros_like(fit.prior)
    rungs.append(rung())
    return Ladder(rungs)


def approximate(teacher: Teacher, graph: Graph, relation: int, hides_every_link: bool) -> RelationRules:
    """Fit a relation's rules quickly, with nothing held out, to show what the teacher has learned."""
    facts = facts_of(graph, relation)
    if not len(facts):
        return RelationRules()
    rng = np.random.default_rng(0)
    queries = Queries.from_facts(graph, rng.permutation(facts)[:_APPROXIMATED_FACTS])
    asked = Asked(graph, graph, queries.hiding(graph, every_link=hides_every_link))
    ladder = climb_down(teacher, relation, [asked], None, MOST_RULES, 0.5, rng, adds_short_bodies=False)
    return ladder.rungs[ladder.cheapest(len(facts), UNCHECKED_PRICE)].rules
