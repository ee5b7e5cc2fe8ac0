"""Signed DRUM as it is saved: a rulebook, which with a graph is all that predictions come from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nsrules.data import Dataset
from nsrules.graph import Graph
from nsrules.graph.paths import Paths, operator_columns
from nsrules.graph.profiles import hidden_features, prior_scores
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Scores, Unreached
from nsrules.kernels.walker import Walker
from nsrules.predictors.base import Origin, Replay, Size
from nsrules.predictors.horn import ChainPredictor, HornScorer, Weighted, chain_count
from nsrules.predictors.reasons import Contribution, largest_first
from nsrules.predictors.rulebook.distil import distil
from nsrules.predictors.rulebook.explaining import prior_of_answer, rule_contributions
from nsrules.predictors.rulebook.file import RULEBOOK, Written, parse_rulebook, rulebook_text
from nsrules.predictors.rulebook.patterns import section_patterns
from nsrules.predictors.rulebook.sections import Rule, Section
from nsrules.predictors.subgraph import Subgraph
from nsrules.util.display import Result

_PRIORS_KEPT = 2**22  # numbers; or two relations' worth


@dataclass(frozen=True, eq=False)
class Rulebook(ChainPredictor):
    editable_files = (RULEBOOK,)

    sections: Mapping[int, Section]  # by query relation
    damping: float
    no_return: bool
    widest: int | None = None

    def section(self, relation: int) -> Section:
        return self.sections.get(int(relation), Section())

    def rule_count(self) -> int:
        return sum(len(section.rules) for section in self.sections.values())

    def most_rules(self) -> int:
        return max((len(section.rules) for section in self.sections.values()), default=0) or 1

    def number_count(self) -> int:
        return sum(
            1
            + len(section.prior)
            + sum(2 + sum(2 + len(step.named) + len(step.conditions) for step in rule.steps) for rule in section.rules)
            for section in self.sections.values()
        )

    def paths(self, relations: np.ndarray) -> Paths:
        length = max((len(rule.steps) for relation in relations for rule in self.section(relation).rules), default=1)
        return Paths(length, self.damping, self.no_return, self.widest)

    def weights(self, relations: np.ndarray) -> tuple[list[np.ndarray], np.ndarray, Paths]:
        """The rules of U relations as the kernels take them, with their vocabularies. A missing rule has weight 0."""
        sections = [self.section(relation) for relation in relations]
        paths = self.paths(relations)
        count, width = len(sections), max(1, *(len(section.rules) for section in sections))
        vocabularies = np.full((count, max(len(section.dense[0]) for section in sections)), NONE)
        moves = vocabularies.shape[1] + 1
        attention = np.zeros((count, width, paths.length, moves + 1))
        attention[..., -1] = 1  # a short rule stays put after its last step
        gain, weight = np.zeros((2, count, width))
        conditions = np.zeros((count, width, paths.length * any(section.dense[2] for section in sections), moves))
        for u, section in enumerate(sections):
            named, by_rule, log_factors = section.dense
            for j, steps in enumerate(log_factors):
                conditions[u, j, : len(steps), : len(named)] = steps
            vocabularies[u, : len(named)] = named
            for j, (rule, steps) in enumerate(zip(section.rules, by_rule, strict=True)):
                attention[u, j, : len(steps), : len(named)] = steps[:, :-2]
                attention[u, j, : len(steps), -2:] = steps[:, -2:]
                gain[u, j], weight[u, j] = rule.gain, rule.weight
        no_prior = np.zeros((count, 2, moves)), np.zeros(count)
        return [attention, gain, weight, conditions, *no_prior], vocabularies, paths

    def draw(
        self, graph: Graph, queries: Queries, targets: np.ndarray, draws: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each rule's contribution [B, C, J] to the targets [B, C], and paths to them as `Walker.draw` gives them."""
        relations, places = np.unique(queries.relations, return_inverse=True)
        (attention, gain, weight, conditions, *_), vocabularies, paths = self.weights(relations)
        columns = operator_columns(graph, vocabularies)[:, None, None]  # a drawn step must tell its operator
        chains = (
            np.take_along_axis(attention, columns, axis=3),
            np.take_along_axis(conditions, columns[..., :-1], axis=3),
        )
        masses, steps = Walker(graph, queries, paths, places).draw(*chains, targets, draws, rng)
        return weight[places, None] * np.log1p(gain[places, None] * masses), steps

    def unreached(self, graph: Graph, relation: int) -> Unreached:
        """The prior, without its term for the asked entity itself."""
        kept: dict[tuple, Unreached] = graph.derived("priors", dict)
        section = self.section(relation)
        key = tuple(section.prior.items())
        found = kept.get(key)
        if found is None:
            if len(kept) >= max(2, _PRIORS_KEPT // len(graph.entities)):
                kept.clear()
            found = kept[key] = Unreached(prior_scores(graph, section.prior))
        return found

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        relations, places = np.unique(queries.relations, return_inverse=True)
        weights, vocabularies, paths = self.weights(relations)
        listing = Walker(graph, queries, paths, places, vocabularies).signed_evidence(weights)
        features, changes = hidden_features(graph, queries)
        for b, (entities, evidence) in enumerate(listing):
            section = self.section(queries.relations[b])
            scores = Scores.of(entities, evidence, self.unreached(graph, queries.relations[b]))
            scores.values[0] += section.itself  # the source is listed first
            if changes[b].any():  # the prior sees the degrees after hiding
                ends = [0, (entities == queries.answers[b]).argmax()]
                terms = np.vectorize(section.prior.get, [float])(features[b], 0.0)
                np.add.at(scores.values, ends, (terms * changes[b]).sum(axis=0))
            yield scores

    def reasons(self, graph: Graph, query: Queries, paths: int) -> Iterator[Contribution]:
        section = self.section(query.relations[0])
        by_rule, _ = self.draw(graph, query, query.answers[:, None], 0, np.random.default_rng(0))
        subgraph = Subgraph(graph, query, self.paths(query.relations))
        contributions = rule_contributions(subgraph, section, by_rule[0, 0].tolist(), paths)
        prior = prior_of_answer(graph, section, query)
        if prior.amount:
            contributions.append(prior)
        return largest_first(contributions)

    def read_chains(self, origin: Origin, relation: int) -> list[Weighted]:
        return distil(self, origin.data.train_graph, relation, origin.hides_every_link)

    def patterns(self, origin: Origin, relation: int, limit: int | None) -> list[Result]:
        graph = origin.data.graph
        directions = (relation, graph.inverse(relation))
        return [section_patterns(graph, self.section(asked), asked, limit) for asked in directions]

    def size(self, origin: Origin) -> Size:
        return Size(self.rule_count(), self.number_count())

    def replay(self, origin: Origin) -> Replay:
        chains = self.all_chains(origin)
        horn = HornScorer(chains, saturating=True, no_return=self.no_return)
        return Replay(self.read_back(origin), horn, chain_count(chains))

    def to_files(self, data: Dataset) -> dict[str, bytes]:
        written = Written(self.sections, self.damping, self.no_return, self.widest)
        return {RULEBOOK: rulebook_text(written, data.relations).encode()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], data: Dataset, settings: Mapping[str, Any]) -> Self:
        written = parse_rulebook(files[RULEBOOK], data.relations)
        return cls(written.sections, written.damping, written.no_return, written.widest)


def averaged(rulebooks: Sequence[Rulebook]) -> Rulebook:
    """The rulebook whose score is the mean of theirs. They walk the same paths."""

    def mean(sections: list[Section]) -> Section:
        def share(number: float) -> float:
            return float(f"{number / len(sections):.4g}")

        rules = (replace(rule, weight=share(rule.weight)) for section in sections for rule in section.rules)
        features = {feature for section in sections for feature in section.prior}
        prior = {
            feature: share(sum(section.prior.get(feature, 0) for section in sections)) for feature in sorted(features)
        }
        return Section(in_order(rules), prior, share(sum(section.itself for section in sections)))

    first = rulebooks[0]
    return replace(
        first, sections={asked: mean([book.section(asked) for book in rulebooks]) for asked in first.sections}
    )


def in_order(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """Rules before exceptions, and the heaviest first."""
    return tuple(sorted(rules, key=lambda rule: (rule.weight < 0, -abs(rule.weight))))
