"""Proposing tests that would reduce the residual errors of a relation's rules."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Comparison, HasFact, Premise, Test, ValueTest, variables_of
from nsrules.graph.queries import NONE
from nsrules.learners.plain_rules.fit.entity_features import EntityFeatures
from nsrules.learners.plain_rules.fit.examples import Examples
from nsrules.learners.plain_rules.fit.family_fit import FamilyFit
from nsrules.learners.plain_rules.fit.pool import Terms
from nsrules.learners.plain_rules.fit.refinement.parents import (
    EMPTY_BODY,
    Parent,
    errors_on_paths,
    list_parents,
)
from nsrules.learners.plain_rules.fit.refinement.splits import Errors, Splitter, TestSplit

_MAX_PROPOSALS = 16
_MAX_TRACED_PARENTS = 4
_OFTEN_HIDDEN = 0.01  # of the queries
_TRIALS_PER_ATTRIBUTE, _MAX_TRIALS = 20, 1000  # about how many independent tests a variable has
_SIGNIFICANCE_MARGIN = 2.0
_MIN_PATH_GAIN_SHARE = 0.25  # of the gain of a test on the empty body, for the same test on paths to replace it


class Proposal(NamedTuple):
    """A parent with one more test."""

    parent: Premise
    test: Test
    premise: Premise
    sign: int  # 1 for a rule, and −1 for an exception
    gain: float


def _allowed_steps(graph: Graph, relation: int, parts: Sequence[Examples]) -> np.ndarray:
    """Mark [2R] the steps that may be tested. Features ignore hiding, so often hidden relations are left out."""
    hidden = np.concatenate([part.queries.hidden.ravel() for part in parts])
    counts = np.bincount(hidden[hidden != NONE] % len(graph.relations), minlength=len(graph.relations))
    is_left_out = counts > _OFTEN_HIDDEN * sum(len(part.queries) for part in parts)
    is_left_out[relation] = True
    return ~np.tile(is_left_out, 2)


def _splitter(graph: Graph, allowed_steps: np.ndarray, variables: int) -> Splitter:
    """Make a splitter whose significance level has a Bonferroni correction for the tests of so many `variables`."""
    features = EntityFeatures.of(graph)
    allowed = features.is_general & ((features.steps == NONE) | allowed_steps[features.steps])
    trials = min(int(features.is_general.sum()), _MAX_TRIALS) + _TRIALS_PER_ATTRIBUTE * len(graph.attributes)
    return Splitter(graph, features, allowed, math.log(max(variables * trials, 1)) + _SIGNIFICANCE_MARGIN)


def _splits_at_ends(splitter: Splitter, parent: Parent) -> Iterator[TestSplit]:
    last = parent.premise.last
    errors = parent.cells.errors_of(parent.effects)
    errors = errors._replace(entities=errors.entities[:, [0] * last + [1]])  # so that Y stands in its own place
    free_ends = [end for end in (0, last) if parent.premise.constant_at(end) is None]
    for end in free_ends:
        yield from splitter.of_one(errors, end)
    if len(free_ends) == 2:
        yield from splitter.of_two(errors, 0, last)


def _splits_within(splitter: Splitter, errors: Errors, last: int) -> Iterator[TestSplit]:
    for variable in range(1, last):
        yield from splitter.of_one(errors, variable)
    for variable in range(last):
        yield from splitter.of_two(errors, variable, variable + 1)


def _tightens(new: Test, old: Test) -> bool:
    """Tell whether two tests bound the same number from the same side, so that the new one replaces the old."""
    if isinstance(new, ValueTest) and isinstance(old, ValueTest):
        return new.sign != "=" and replace(new, value=old.value) == old
    if isinstance(new, Comparison) and isinstance(old, Comparison):
        return replace(new, amount=old.amount, unit=old.unit) == old
    return False


def _proposals_of(parent: Parent, splits: Iterable[TestSplit], max_tests: int) -> Iterator[Proposal]:
    """Turn the splits of one parent that make sense as rules into proposals, the best first."""
    is_exception = parent.effects.sum() < 0
    is_first_condition = not parent.premise.body and not parent.premise.test_count
    for test, direction, gain in sorted(splits, key=lambda split: -split.gain):
        if is_exception and direction < 0:  # an exception cannot have an exception
            continue
        # The prior covers a fact of one end alone, and rules with constants cover a fact or category with an answer.
        is_category = isinstance(test, ValueTest) and test.kind == "category" and parent.premise != EMPTY_BODY
        if is_first_condition and (isinstance(test, HasFact) or is_category):
            continue
        others = tuple(old for old in parent.premise.tests if not _tightens(test, old))
        premise = parent.premise._replace(tests=others).with_test(test)
        if premise != parent.premise and premise.test_count <= max_tests:
            yield Proposal(parent.premise, test, premise, -1 if is_exception else direction, gain)


def _attributes_of(test: Test) -> set[str]:
    if isinstance(test, Comparison):
        return {test.attribute, test.other_attribute}
    return {test.attribute} if isinstance(test, ValueTest) else set()


def _is_covered_by_paths(proposal: Proposal, others: Sequence[Proposal]) -> bool:
    """Tell whether a test on the empty body is also proposed for rules with paths, which are far more specific."""
    if proposal.parent != EMPTY_BODY:
        return False
    attributes = _attributes_of(proposal.test)
    gains = [other.gain for other in others if other.parent != EMPTY_BODY and attributes & _attributes_of(other.test)]
    return sum(gains) > _MIN_PATH_GAIN_SHARE * proposal.gain


def _with_shared_comparison(found: list[Proposal], parents: list[Parent], max_tests: int) -> list[Proposal]:
    """Propose the best comparison of X with Y for every path that has no proposal, or one of the same attributes.

    Such a comparison concerns the pair, whichever path joins it. So all paths should get the same threshold.
    """
    between_ends = [own for own in found if own.sign > 0 and set(variables_of(own.test)) == {0, own.parent.last}]
    best = max(between_ends, key=lambda proposal: proposal.gain, default=None)
    if best is None or not isinstance(best.test, Comparison):
        return found
    by_parent = {proposal.parent: proposal for proposal in found}
    for parent in parents:
        own = by_parent.get(parent.premise)
        is_replaceable = own is None or (own in between_ends and _attributes_of(own.test) == _attributes_of(best.test))
        if not is_replaceable or not parent.premise.body or parent.effects.sum() <= 0:
            continue
        places = (parent.premise.last, 0) if best.test.variable else (0, parent.premise.last)
        test = replace(best.test, variable=places[0], other_variable=places[1])
        for proposal in _proposals_of(parent, [TestSplit(test, 1, own.gain if own else 0.0)], max_tests):
            by_parent[parent.premise] = proposal
    return list(by_parent.values())


@dataclass(frozen=True, eq=False)
class Proposer:
    """Proposes tests for the rules of one relation."""

    relation: int
    parts: Sequence[Examples]  # the fit's first examples, which are those on the whole graph
    hub_limit: int | None
    max_tests: int
    earlier: list[Proposal] = field(default_factory=list)  # all that it has proposed so far

    def _splits(self, parents: list[Parent], rng: np.random.Generator) -> Iterator[tuple[Parent, list[TestSplit]]]:
        """Yield each parent with the tests that separate its errors significantly."""
        graph = self.parts[0].graph
        variables = sum(parent.premise.last + 1 if parent.premise.classified is None else 1 for parent in parents)
        splitter = _splitter(graph, _allowed_steps(graph, self.relation, self.parts), variables)
        traced = [parent.premise for parent in parents if parent.premise.last > 1][:_MAX_TRACED_PARENTS]
        for parent in parents:
            # Bernstein's bound never gives a single cell a significance above 1.5.
            if 1.5 * len(parent.effects) < splitter.min_significance:
                continue
            splits = list(_splits_at_ends(splitter, parent))
            if parent.premise in traced:
                errors = errors_on_paths(parent, self.parts, self.hub_limit, rng)
                splits += _splits_within(splitter, errors, parent.premise.last)
            yield parent, splits

    def proposals(self, fit: FamilyFit, terms: Terms, rng: np.random.Generator) -> list[Proposal]:
        """Return the best new test of each parent that has one, the greatest gain first."""
        tried = {*terms.premises, *(proposal.premise for proposal in self.earlier)}
        parents = list_parents(self.relation, self.parts, fit, terms)
        found: list[Proposal] = []
        for parent, splits in self._splits(parents, rng):
            proposed = _proposals_of(parent, splits, self.max_tests)
            new = [own for own in proposed if own.premise not in tried]
            found += [own for own in new if not _is_covered_by_paths(own, found + self.earlier)][:1]

        chosen: dict[Premise, Proposal] = {}
        for proposal in sorted(_with_shared_comparison(found, parents, self.max_tests), key=lambda own: -own.gain):
            if proposal.premise not in tried:
                chosen.setdefault(proposal.premise, proposal)
        best = list(chosen.values())[:_MAX_PROPOSALS]
        self.earlier.extend(best)
        return best
