"""The saved form of signed DRUM: a rulebook. Predictions depend only on it and on the graph."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from nsrules.data import Dataset
from nsrules.graph import Graph
from nsrules.graph.paths import Paths, operator_columns
from nsrules.graph.profiles import hidden_features, prior_scores
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Scores, Unreached, cached_prior, finite, from_lists
from nsrules.graph.steps import Feature, step_degrees
from nsrules.kernels.chains.walker import Walker
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.plain_rules.rules import RelationRules
from nsrules.learners.signed_drum.explaining import prior_of_answer, rule_contributions
from nsrules.learners.signed_drum.file import RULEBOOK, RulebookFields, parse_rulebook, rulebook_text
from nsrules.learners.signed_drum.patterns import section_patterns
from nsrules.learners.signed_drum.sections import RulebookSection
from nsrules.predictors.base import ModelSize, Origin, Predictor, Replay, Scored
from nsrules.predictors.chains import ChainRule
from nsrules.predictors.reasons import Contribution, largest_first
from nsrules.predictors.subgraph import Subgraph
from nsrules.predictors.tails import TailRequest, Tails, best_by_scores
from nsrules.rules.clauses import Clause
from nsrules.rules.listing import HornRules
from nsrules.util.display import Result
from nsrules.util.parallel import map_on_threads

_MAX_PULLED_SHARE = 0.2  # following this share of the edges backwards takes as long as a walk that fills the graph


class RuleArrays(NamedTuple):
    """The J rules of U query relations, as arrays for the kernels. Each relation names at most V operators."""

    attention: np.ndarray  # [U, J, T, V + 2] the named operators, all others, *stay*
    gain: np.ndarray  # [U, J]
    weight: np.ndarray  # [U, J]; 0 where a relation has fewer rules
    conditions: np.ndarray  # [U, J, T, V + 1] log factors; T is 0 if no rule has any
    # A rulebook adds its prior outside the kernels, so these two are zero.
    prior: np.ndarray  # [U, 2, V + 1]
    itself: np.ndarray  # [U]


@dataclass(frozen=True, eq=False)
class Rulebook(Predictor):
    """Scores a candidate by the sum of its section's rules and prior, as docs/research/rulebook.md defines them."""

    editable_files = (RULEBOOK,)
    not_exported = "the prior, and the model's own patterns, which these rules only approximate"

    sections: Mapping[int, RulebookSection]  # by query relation
    damping: float
    no_return: bool
    widest: int | None = None
    precision: type[np.floating] = np.float64  # of its walks

    def as_teacher(self) -> Self:
        """Return this rulebook in single precision, which is faster, and accurate enough to fit other rules to."""
        return replace(self, precision=np.float32)

    def section(self, relation: int) -> RulebookSection:
        """Return the section of a query relation, or an empty one."""
        return self.sections.get(int(relation), RulebookSection())

    def rule_count(self) -> int:
        """Count the rules of all sections."""
        return sum(len(section.rules) for section in self.sections.values())

    def max_rules(self) -> int:
        """Return the maximum number of rules in a section, and at least 1."""
        return max([1, *(len(section.rules) for section in self.sections.values())])

    def number_count(self) -> int:
        """Count the parameters of all sections."""
        return sum(section.number_count() for section in self.sections.values())

    def paths(self, relations: np.ndarray) -> Paths:
        """Describe the paths that the rules of these query relations walk."""
        length = max((len(rule.steps) for relation in relations for rule in self.section(relation).rules), default=1)
        return Paths(length, self.damping, self.no_return, self.widest)

    def weights(self, relations: np.ndarray) -> tuple[RuleArrays, np.ndarray, Paths]:
        """Return the rules of U query relations as arrays, the operators [U, V] that they name, and their paths."""
        sections = [self.section(relation) for relation in relations]
        paths = self.paths(relations)
        max_named = max((len(section.dense.vocabulary) for section in sections), default=0)
        rules_shape = (len(sections), max([1, *(len(section.rules) for section in sections)]))
        conditioned_steps = paths.length if any(section.dense.log_factors for section in sections) else 0
        vocabularies = np.full((len(sections), max_named), NONE)
        arrays = RuleArrays(
            attention=np.zeros((*rules_shape, paths.length, max_named + 2)),
            gain=np.zeros(rules_shape),
            weight=np.zeros(rules_shape),
            conditions=np.zeros((*rules_shape, conditioned_steps, max_named + 1)),
            prior=np.zeros((len(sections), 2, max_named + 1)),
            itself=np.zeros(len(sections)),
        )
        arrays.attention[..., -1] = 1  # a shorter rule is padded with *stay* steps
        for u, section in enumerate(sections):
            named = len(section.dense.vocabulary)
            vocabularies[u, :named] = section.dense.vocabulary
            for j, rule in enumerate(section.rules):
                steps = len(rule.steps)
                attention = section.dense.attention[j]
                arrays.attention[u, j, :steps, :named] = attention[:, :named]
                arrays.attention[u, j, :steps, max_named:] = attention[:, named:]  # *other* and *stay*
                arrays.gain[u, j] = rule.gain
                arrays.weight[u, j] = rule.weight
                if section.dense.log_factors:
                    arrays.conditions[u, j, :steps, :named] = section.dense.log_factors[j]
        return RuleArrays._make(array.astype(self.precision, copy=False) for array in arrays), vocabularies, paths

    def draw(
        self, graph: Graph, queries: Queries, targets: np.ndarray, draws: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each rule's contribution [B, C, J] to the `targets` [B, C], and paths as `Walker.draw` does."""
        relations, places = np.unique(queries.relations, return_inverse=True)
        arrays, vocabularies, paths = self.weights(relations)
        attention, conditions = arrays.attention, arrays.conditions
        if draws:  # a sampled step must identify its operator, so every operator gets its own column
            columns = operator_columns(graph, vocabularies)[:, None, None]
            attention = np.take_along_axis(attention, columns, axis=3)
            conditions = np.take_along_axis(conditions, columns[..., :-1], axis=3)
            walker = Walker(graph, queries, paths, places)
        else:
            walker = Walker(graph, queries, paths, places, vocabularies)
        masses, steps = walker.draw(attention, conditions, targets, draws, rng)
        return arrays.weight[places, None] * np.log1p(arrays.gain[places, None] * masses), steps

    def unreached(self, graph: Graph, relation: int) -> Unreached:
        """Return a query relation's prior for every entity, without the term for the query's source."""
        prior = self.section(relation).prior
        return cached_prior(graph, ("rulebook", *prior.items()), lambda: prior_scores(graph, prior))

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        relations, places = np.unique(queries.relations, return_inverse=True)
        arrays, vocabularies, paths = self.weights(relations)
        reached = Walker(graph, queries, paths, places, vocabularies).signed_evidence(arrays)
        changes = self._prior_changes(graph, queries)
        hides = queries.hides_a_fact()
        unreached = None
        for row, (entities, evidence) in enumerate(reached):
            if unreached is None or queries.relations[row] != queries.relations[row - 1]:
                unreached = self.unreached(graph, queries.relations[row])
            scores = Scores.of(entities, evidence, unreached)
            scores.values[0] += self.section(queries.relations[row]).itself  # the source comes first
            if hides[row]:
                scores.values[0] += changes[row, 0]
                scores.values[(entities == queries.answers[row]).argmax()] += changes[row, 1]
            yield scores

    def _can_pull(self, relations: list[int]) -> bool:
        """Return whether the last hop of these query relations can be found backwards from its targets."""
        return not self.widest and not any(self.section(relation).dense.log_factors for relation in relations)

    def score_answers(self, graph: Graph, queries: Queries) -> Scored:
        """Take the last hop to the answers alone, where that is possible."""
        if not self._can_pull(np.unique(queries.relations).tolist()):
            return super().score_answers(graph, queries)
        rows, starts = queries.alike()
        walked = queries[rows[starts[:-1]]]
        relations, places = np.unique(walked.relations, return_inverse=True)
        arrays, vocabularies, paths = self.weights(relations)
        evidence = np.empty(len(queries))
        walker = Walker(graph, walked, paths, places, vocabularies)
        evidence[rows] = walker.signed_evidence_at(arrays, starts, queries.answers[rows])

        changes = self._prior_changes(graph, queries)
        priors = changes[:, 1].copy()
        for relation in np.unique(queries.relations):
            rows = queries.relations == relation
            priors[rows] += self.unreached(graph, relation).at(queries.answers[rows])
            is_source = rows & (queries.sources == queries.answers)
            priors[is_source] += self.section(relation).itself + changes[is_source, 0]
        return Scored(finite(evidence + priors), evidence)

    def best_tails(self, graph: Graph, known: Graph, wanted: TailRequest) -> Tails:
        """If the wanted tails have few edges, score them alone."""

        def score_tails(graph: Graph, queries: Queries) -> Iterator[Scores]:
            heads, tails = np.meshgrid(queries.sources, wanted.tails, indexing="ij")
            scored = self.score_answers(graph, Queries.ask(heads.ravel(), wanted.relation, tails.ravel()))
            starts = len(wanted.tails) * np.arange(len(queries) + 1)
            return from_lists(starts, tails.ravel(), *scored, self.unreached(graph, wanted.relation))

        edge_count = len(graph.keys)
        walk_size = (edge_count / len(graph.entities)) ** self.paths(np.array([wanted.relation])).length
        edges_of_tails = step_degrees(graph, wanted.tails, graph.stay).sum()
        has_few_edges = edges_of_tails < min(walk_size, _MAX_PULLED_SHARE * edge_count)
        if has_few_edges and self._can_pull([wanted.relation]):
            return best_by_scores(score_tails, graph, known, wanted)
        return super().best_tails(graph, known, wanted)

    def _prior_changes(self, graph: Graph, queries: Queries) -> np.ndarray:
        """Return [B, 2] the change in the prior of each query's source and answer, whose degrees hiding reduces."""
        features, changes = hidden_features(graph, queries.hidden_fans(graph))
        weights = np.zeros(features.shape)
        for relation in np.unique(queries.relations[changes.any(axis=(1, 2))]):
            rows = queries.relations == relation
            weights[rows] = np.vectorize(self.section(relation).prior.get, [float])(features[rows], 0.0)
        return (weights * changes).sum(axis=1)

    def reasons(self, graph: Graph, query: Queries, paths: int) -> Iterator[Contribution]:
        section = self.section(query.relations[0])
        by_rule, _ = self.draw(graph, query, query.answers[:, None], 0, np.random.default_rng(0))
        subgraph = Subgraph(graph, query, self.paths(query.relations))
        contributions = rule_contributions(subgraph, section, by_rule[0, 0].tolist(), paths)
        prior = prior_of_answer(graph, section, query)
        if prior.amount:
            contributions.append(prior)
        return largest_first(contributions)

    def prior_features(self, graph: Graph, asked: int) -> list[Feature]:
        """List the features of a query relation's prior, by decreasing magnitude of their weights."""
        prior = self.section(asked).prior
        by_magnitude = sorted(prior, key=lambda feature: -abs(prior[feature]))
        return [Feature(feature % graph.stay, counts=feature >= graph.stay) for feature in by_magnitude]

    def _plain_rules(self, origin: Origin, relations: list[int]) -> PlainRules:
        """Return plain rules that approximate the patterns of these relations. The fit is cached per relation."""
        from nsrules.learners.plain_rules.fit.relation import approximate  # imports SciPy, unneeded for scoring

        graph = origin.data.train_graph  # so that the rules can be evaluated on held-out facts
        fitted: dict[int, RelationRules] = graph.derived((self, "plain rules"), dict)
        teacher = self.as_teacher()

        def fit(relation: int) -> None:
            if self.section(relation).rules or self.section(graph.inverse(relation)).rules:
                fitted[relation] = approximate(teacher, graph, relation, origin.hides_every_link)
            else:  # otherwise the fit would learn rules from the facts that this model does not have
                fitted[relation] = RelationRules()

        missing = [relation for relation in relations if relation not in fitted]
        with threadpool_limits(1, "blas"):  # its idle threads would spin, and compete with ours for the cores
            map_on_threads(fit, missing, "Fitting the rules of relations")
        return PlainRules({relation: fitted[relation] for relation in relations}, self.widest, approximate=True)

    def weighted_clauses(self, origin: Origin, relation: int) -> list[tuple[Clause, float]]:
        return self._plain_rules(origin, [relation]).weighted_clauses(origin, relation)

    def counted_rules(self, origin: Origin, relation: int, limit: int | None, sort: str = "share") -> HornRules:
        return self._plain_rules(origin, [relation]).counted_rules(origin, relation, limit, sort)

    def list_rules(
        self, origin: Origin, relations: np.ndarray, limit: int | None, sort: str = "share"
    ) -> Iterator[HornRules]:
        return self._plain_rules(origin, relations.tolist()).list_rules(origin, relations, limit, sort)

    def legend(self) -> str:
        note = "These rules approximate the model, whose own patterns `rules --patterns` shows."
        return f"{note}\n{PlainRules({}).legend()}"

    def patterns(self, origin: Origin, relation: int, limit: int | None) -> list[Result]:
        graph = origin.data.graph
        directions = (relation, graph.inverse(relation))
        return [section_patterns(graph, self.section(asked), asked, limit) for asked in directions]

    def size(self, origin: Origin) -> ModelSize:
        return ModelSize(self.rule_count(), self.number_count())

    def replay(self, origin: Origin) -> Replay:
        plain = self._plain_rules(origin, origin.relations.tolist())
        return Replay(self.read_back(origin), plain, plain.size(origin).rules)

    def to_files(self, data: Dataset) -> dict[str, bytes]:
        fields = RulebookFields(self.sections, self.damping, self.no_return, self.widest)
        return {RULEBOOK: rulebook_text(fields, data.relations).encode()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], data: Dataset, settings: Mapping[str, Any]) -> Self:
        fields = parse_rulebook(files[RULEBOOK], data.relations)
        return cls(fields.sections, fields.damping, fields.no_return, fields.widest)


def averaged(rulebooks: Sequence[Rulebook]) -> Rulebook:
    """Merge rulebooks with the same path settings into one whose score is the mean of their scores."""
    first = rulebooks[0]
    sections = {asked: _mean_section([rulebook.section(asked) for rulebook in rulebooks]) for asked in first.sections}
    return replace(first, sections=sections)


def _mean_section(sections: list[RulebookSection]) -> RulebookSection:
    def divided(number: float) -> float:
        return float(f"{number / len(sections):.4g}")  # a rulebook stores four significant digits

    rules = [replace(rule, weight=divided(rule.weight)) for section in sections for rule in section.rules]
    prior = {}
    for feature in sorted({feature for section in sections for feature in section.prior}):
        prior[feature] = divided(sum(section.prior.get(feature, 0) for section in sections))
    return RulebookSection(sorted_rules(rules), prior, divided(sum(section.itself for section in sections)))


def sorted_rules(rules: Iterable[ChainRule]) -> tuple[ChainRule, ...]:
    """Sort rules before exceptions (negative weights), and each group by decreasing magnitude of the weight."""
    return tuple(sorted(rules, key=lambda rule: (rule.weight < 0, -abs(rule.weight))))
