"""Proposing the tests that the errors of a relation's rules ask for."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.premises import Comparison, HasFact, Premise, Test, ValueTest, variables_of
from nsrules.graph.queries import NONE
from nsrules.learners.plain_rules.fit.examples import Examples
from nsrules.learners.plain_rules.fit.family_fit import FamilyFit
from nsrules.learners.plain_rules.fit.pool import Terms
from nsrules.learners.plain_rules.fit.refinement.entity_features import Traits, traits_to_classify
from nsrules.learners.plain_rules.fit.refinement.parents import BARE, Parent, errors_on_paths, facts_asked, list_parents
from nsrules.learners.plain_rules.fit.refinement.splits import Errors, Split, Splitter

_MOST_PROPOSALS = 16
_MOST_TRACED_PARENTS = 4
_OFTEN_HIDDEN = 0.01  # of the queries
_TRIALS_PER_ATTRIBUTE, _MOST_TRIALS = 20, 1000  # about how many independent tests a variable has
_SURPRISE_BEYOND_TRIALS = 2.0
_ECHO = 0.15  # the share of an earlier gain from the same attributes, under which a test merely echoes that one
_ENOUGH_OF_A_GAIN = 0.25  # for a test on a path to stand in for the same test on the empty body


class Proposal(NamedTuple):
    """A parent with one more test."""

    parent: Premise
    test: Test
    premise: Premise
    sign: int  # 1 for a rule, and −1 for an exception
    gain: float


def _allowed_steps(graph: Graph, relation: int, parts: Sequence[Examples]) -> np.ndarray:
    """Mark [2R] the steps that may be tested. Traits know no hiding, so a relation that is often hidden is left out."""
    hidden = np.concatenate([part.queries.hidden.ravel() for part in parts])
    counts = np.bincount(hidden[hidden != NONE] % len(graph.relations), minlength=len(graph.relations))
    is_left_out = counts > _OFTEN_HIDDEN * sum(len(part.queries) for part in parts)
    is_left_out[relation] = True
    return ~np.tile(is_left_out, 2)


def _splitter(graph: Graph, traits: Traits, allowed_steps: np.ndarray, trials: int) -> Splitter:
    """Make a splitter that asks the more of a test, the more `trials` there are. That is Bonferroni's correction."""
    allowed = (traits.steps == NONE) | allowed_steps[traits.steps]
    return Splitter(graph, traits, allowed, math.log(max(trials, 1)) + _SURPRISE_BEYOND_TRIALS)


def _splits_at_ends(splitter: Splitter, parent: Parent) -> Iterator[Split]:
    last = parent.premise.last
    errors = parent.cells.errors_of(parent.effects)
    errors = errors._replace(entities=errors.entities[:, [0] * last + [1]])  # so that Y stands in its own place
    free_ends = [end for end in (0, last) if parent.premise.constant_at(end) is None]
    for end in free_ends:
        yield from splitter.of_one(errors, end)
    if len(free_ends) == 2:
        yield from splitter.of_two(errors, 0, last)


def _splits_within(splitter: Splitter, errors: Errors, last: int) -> Iterator[Split]:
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


def _proposals_of(parent: Parent, splits: Iterable[Split], most_tests: int) -> Iterator[Proposal]:
    """Turn the splits of one parent that make sense as rules into proposals, the best first."""
    is_exception = parent.effects.sum() < 0
    is_bare = parent.premise == BARE
    for test, direction, gain in sorted(splits, key=lambda split: -split.gain):
        # An exception cannot have an exception, and a fact of one end alone is for the prior terms to weigh.
        if (is_exception and direction < 0) or (is_bare and isinstance(test, HasFact)):
            continue
        others = tuple(old for old in parent.premise.tests if not _tightens(test, old))
        premise = parent.premise._replace(tests=others).with_test(test)
        if premise != parent.premise and premise.test_count <= most_tests:
            yield Proposal(parent.premise, test, premise, -1 if is_exception else direction, gain)


def _subject(test: Test) -> tuple[str, ...]:
    """Return the one or two attributes that a test looks at, if any."""
    if isinstance(test, Comparison):
        return tuple(sorted([test.attribute, test.other_attribute]))
    return (test.attribute,) if isinstance(test, ValueTest) else ()


def _is_said_by_a_path(proposal: Proposal, others: Sequence[Proposal]) -> bool:
    """Tell whether a test of the empty body has a like one on another parent, which reaches far fewer pairs."""
    if proposal.parent != BARE:
        return False
    alike = [
        other for other in others if other.parent != BARE and set(_subject(other.test)) & set(_subject(proposal.test))
    ]
    return sum(other.gain for other in alike) > _ENOUGH_OF_A_GAIN * proposal.gain


def _is_an_echo(proposal: Proposal, earlier: Sequence[Proposal]) -> bool:
    """Tell whether a test of a path gains little beside an earlier one of the same attributes, whose trace it is."""
    subject = set(_subject(proposal.test))
    gains = [other.gain for other in earlier if subject & set(_subject(other.test))]
    return bool(proposal.parent.body) and proposal.gain < _ECHO * max(gains, default=0)


def _shared_among_paths(found: list[Proposal], parents: list[Parent], most_tests: int) -> list[Proposal]:
    """Offer the best comparison of X with Y to every path that has no proposal, or one of the same attributes.

    It is about the pair, whichever path joins them. So one path's evidence serves all, and all get one threshold.
    """
    between_ends = [
        proposal
        for proposal in found
        if proposal.sign > 0 and set(variables_of(proposal.test)) == {0, proposal.parent.last}
    ]
    best = max(between_ends, key=lambda proposal: proposal.gain, default=None)
    if best is None or not isinstance(best.test, Comparison):
        return found
    by_parent = {proposal.parent: proposal for proposal in found}
    for parent in parents:
        own = by_parent.get(parent.premise)
        has_another = own is not None and (own not in between_ends or _subject(own.test) != _subject(best.test))
        if has_another or not parent.premise.body or parent.effects.sum() <= 0:
            continue
        places = (parent.premise.last, 0) if best.test.variable else (0, parent.premise.last)
        test = replace(best.test, variable=places[0], other_variable=places[1])
        for proposal in _proposals_of(parent, [Split(test, 1, own.gain if own else 0.0)], most_tests):
            by_parent[parent.premise] = proposal
    return list(by_parent.values())


@dataclass(frozen=True, eq=False)
class Proposer:
    """Proposes tests for the rules of one relation."""

    relation: int
    parts: Sequence[Examples]  # the fit's first examples, which are those on the whole graph
    widest: int | None
    most_tests: int
    earlier: list[Proposal] = field(default_factory=list)  # all that it has proposed so far
    _class_traits: dict[int, Traits] = field(default_factory=dict)  # of the entities at X, for 0, or at Y

    def _splitters(self, parents: list[Parent]) -> dict[int | None, Splitter]:
        """Make a splitter for each end that some parents classify, and one for all other parents, under None."""
        graph = self.parts[0].graph
        steps = _allowed_steps(graph, self.relation, self.parts)
        traits = Traits.of(graph)
        variables = sum(parent.premise.last + 1 for parent in parents if parent.premise.classified is None)
        trials = min(len(traits.makers), _MOST_TRIALS) + _TRIALS_PER_ATTRIBUTE * len(graph.attributes)
        splitters: dict[int | None, Splitter] = {None: _splitter(graph, traits, steps, variables * trials)}
        for end in (0, 1):
            count = sum(parent.premise.classified == end for parent in parents)
            if not count:
                continue
            entities = np.unique(facts_asked(self.parts, self.relation)[:, 2 * end])
            if end not in self._class_traits:
                self._class_traits[end] = traits_to_classify(graph, entities, steps)
            own = self._class_traits[end]
            measures = [
                name for name in splitters[None].attributes_at(entities) if graph.attributes[name].kind != "category"
            ]
            splitters[end] = _splitter(
                graph, own, steps, count * (len(own.makers) + _TRIALS_PER_ATTRIBUTE * len(measures))
            )
        return splitters

    def _splits(self, parents: list[Parent], rng: np.random.Generator) -> Iterator[tuple[Parent, list[Split]]]:
        """Yield each parent with the tests that divide its errors beyond chance."""
        splitters = self._splitters(parents)
        traced = [parent.premise for parent in parents if parent.premise.last > 1][:_MOST_TRACED_PARENTS]
        for parent in parents:
            splitter = splitters[parent.premise.classified]
            # Bernstein's bound never gives a single cell more surprise than 1.5.
            if 1.5 * len(parent.effects) < splitter.least_surprise:
                continue
            splits = list(_splits_at_ends(splitter, parent))
            if parent.premise in traced:
                errors = errors_on_paths(parent, self.parts, self.widest, rng)
                splits += _splits_within(splitter, errors, parent.premise.last)
            yield parent, splits

    def proposals(self, fit: FamilyFit, terms: Terms, rng: np.random.Generator) -> list[Proposal]:
        """Return the best new test of each parent that has one, the greatest gain first."""
        tried = {*terms.premises, *(proposal.premise for proposal in self.earlier)}
        parents = list_parents(self.relation, self.parts, fit, terms)
        found: list[Proposal] = []
        for parent, splits in self._splits(parents, rng):
            proposed = _proposals_of(parent, splits, self.most_tests)
            new = [own for own in proposed if own.premise not in tried and not _is_an_echo(own, self.earlier)]
            found += [own for own in new if not _is_said_by_a_path(own, found + self.earlier)][:1]

        chosen: dict[Premise, Proposal] = {}
        for proposal in sorted(_shared_among_paths(found, parents, self.most_tests), key=lambda own: -own.gain):
            if proposal.premise not in tried:
                chosen.setdefault(proposal.premise, proposal)
        best = list(chosen.values())[:_MOST_PROPOSALS]
        self.earlier.extend(best)
        return best
