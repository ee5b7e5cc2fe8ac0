"""Signed DRUM as it is saved: a rulebook, which with a graph is all that predictions come from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from nsrules.data import Dataset
from nsrules.graph import Graph
from nsrules.graph.paths import Paths, operator_columns
from nsrules.graph.profiles import hidden_features, prior_scores
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Scores, Unreached, kept_prior
from nsrules.graph.steps import Feature
from nsrules.kernels.chains.walker import Walker
from nsrules.learners.plain_rules.predictor import PlainRules
from nsrules.learners.plain_rules.rules import RelationRules
from nsrules.learners.signed_drum.explaining import prior_of_answer, rule_contributions
from nsrules.learners.signed_drum.file import RULEBOOK, Written, parse_rulebook, rulebook_text
from nsrules.learners.signed_drum.patterns import section_patterns
from nsrules.learners.signed_drum.sections import Section
from nsrules.predictors.base import Origin, Predictor, Replay, Size
from nsrules.predictors.chains import Rule
from nsrules.predictors.reasons import Contribution, largest_first
from nsrules.predictors.subgraph import Subgraph
from nsrules.rules.clauses import Clause
from nsrules.rules.listing import HornRules
from nsrules.util.display import Result
from nsrules.util.progress import Progress


class RuleArrays(NamedTuple):
    """The J rules of U query relations as the kernels take them. Each relation names V operators at most."""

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

    sections: Mapping[int, Section]  # by query relation
    damping: float
    no_return: bool
    widest: int | None = None

    def section(self, relation: int) -> Section:
        """Return the section of a query relation, or an empty one."""
        return self.sections.get(int(relation), Section())

    def rule_count(self) -> int:
        """Count the rules of all sections."""
        return sum(len(section.rules) for section in self.sections.values())

    def most_rules(self) -> int:
        """Return the most chains that are walked for one query, which is at least 1."""
        return max([1, *(len(section.rules) for section in self.sections.values())])

    def number_count(self) -> int:
        """Count the numbers of all sections."""
        return sum(section.number_count() for section in self.sections.values())

    def paths(self, relations: np.ndarray) -> Paths:
        """Describe the paths that the rules of these query relations walk."""
        length = max((len(rule.steps) for relation in relations for rule in self.section(relation).rules), default=1)
        return Paths(length, self.damping, self.no_return, self.widest)

    def weights(self, relations: np.ndarray) -> tuple[RuleArrays, np.ndarray, Paths]:
        """Return the rules of U query relations as arrays, the operators [U, V] that they name, and their paths."""
        sections = [self.section(relation) for relation in relations]
        paths = self.paths(relations)
        most_named = max(len(section.dense.vocabulary) for section in sections)
        rules_shape = (len(sections), max(1, *(len(section.rules) for section in sections)))
        conditioned_steps = paths.length if any(section.dense.log_factors for section in sections) else 0
        vocabularies = np.full((len(sections), most_named), NONE)
        arrays = RuleArrays(
            attention=np.zeros((*rules_shape, paths.length, most_named + 2)),
            gain=np.zeros(rules_shape),
            weight=np.zeros(rules_shape),
            conditions=np.zeros((*rules_shape, conditioned_steps, most_named + 1)),
            prior=np.zeros((len(sections), 2, most_named + 1)),
            itself=np.zeros(len(sections)),
        )
        arrays.attention[..., -1] = 1  # a short rule stays put after its last step
        for u, section in enumerate(sections):
            named = len(section.dense.vocabulary)
            vocabularies[u, :named] = section.dense.vocabulary
            for j, rule in enumerate(section.rules):
                steps = len(rule.steps)
                attention = section.dense.attention[j]
                arrays.attention[u, j, :steps, :named] = attention[:, :named]
                arrays.attention[u, j, :steps, most_named:] = attention[:, named:]  # *other* and *stay*
                arrays.gain[u, j] = rule.gain
                arrays.weight[u, j] = rule.weight
                if section.dense.log_factors:
                    arrays.conditions[u, j, :steps, :named] = section.dense.log_factors[j]
        return arrays, vocabularies, paths

    def draw(
        self, graph: Graph, queries: Queries, targets: np.ndarray, draws: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each rule's contribution [B, C, J] to the `targets` [B, C], and paths as `Walker.draw` does."""
        relations, places = np.unique(queries.relations, return_inverse=True)
        arrays, vocabularies, paths = self.weights(relations)
        # A drawn step must tell its operator, so every operator gets a column of its own.
        columns = operator_columns(graph, vocabularies)[:, None, None]
        attention = np.take_along_axis(arrays.attention, columns, axis=3)
        conditions = np.take_along_axis(arrays.conditions, columns[..., :-1], axis=3)
        masses, steps = Walker(graph, queries, paths, places).draw(attention, conditions, targets, draws, rng)
        return arrays.weight[places, None] * np.log1p(arrays.gain[places, None] * masses), steps

    def unreached(self, graph: Graph, relation: int) -> Unreached:
        """Return a query relation's prior for every entity, without the term for the asked entity itself."""
        prior = self.section(relation).prior
        return kept_prior(graph, ("rulebook", *prior.items()), lambda: prior_scores(graph, prior))

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        relations, places = np.unique(queries.relations, return_inverse=True)
        arrays, vocabularies, paths = self.weights(relations)
        reached = Walker(graph, queries, paths, places, vocabularies).signed_evidence(arrays)
        changes = self._prior_changes(graph, queries)
        hides = (queries.hidden != NONE).any(axis=1)
        unreached = None
        for row, (entities, evidence) in enumerate(reached):
            if unreached is None or queries.relations[row] != queries.relations[row - 1]:
                unreached = self.unreached(graph, queries.relations[row])
            scores = Scores.of(entities, evidence, unreached)
            scores.values[0] += self.section(queries.relations[row]).itself  # the source is listed first
            if hides[row]:
                scores.values[0] += changes[row, 0]
                scores.values[(entities == queries.answers[row]).argmax()] += changes[row, 1]
            yield scores

    def _prior_changes(self, graph: Graph, queries: Queries) -> np.ndarray:
        """Return [B, 2] what hiding does to the prior of each query's source and answer, whose degrees it changes."""
        features, changes = hidden_features(graph, queries)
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
        """List what the prior of a query relation looks at, the weightiest first."""
        prior = self.section(asked).prior
        weightiest = sorted(prior, key=lambda feature: -abs(prior[feature]))
        return [Feature(feature % graph.stay, counts=feature >= graph.stay) for feature in weightiest]

    def _plain_rules(self, origin: Origin, relations: list[int]) -> PlainRules:
        """Return plain rules that approximate the patterns of these relations. Each relation's are fitted once."""
        from nsrules.learners.plain_rules.fit.relation import approximate  # brings in SciPy, which scoring does without

        graph = origin.data.train_graph  # so that held-out facts can measure the rules
        fitted: dict[int, RelationRules] = graph.derived((self, "plain rules"), dict)
        missing = [relation for relation in relations if relation not in fitted]
        progress = Progress("Fitting the rules of relations", len(missing))
        for relation in missing:
            if self.section(relation).rules or self.section(graph.inverse(relation)).rules:
                fitted[relation] = approximate(self, graph, relation, origin.hides_every_link)
            else:  # the fit would find rules in the facts alone, of which this model knows nothing
                fitted[relation] = RelationRules()
            progress.advance()
        return PlainRules({relation: fitted[relation] for relation in relations}, self.widest, approximate=True)

    def weighted_clauses(self, origin: Origin, relation: int) -> list[tuple[Clause, float]]:
        return self._plain_rules(origin, [relation]).weighted_clauses(origin, relation)

    def counted_rules(self, origin: Origin, relation: int, limit: int | None) -> HornRules:
        return self._plain_rules(origin, [relation]).counted_rules(origin, relation, limit)

    def legend(self) -> str:
        remark = "These rules approximate the model, whose own patterns `rules --patterns` shows."
        return f"{remark}\n{PlainRules({}).legend()}"

    def patterns(self, origin: Origin, relation: int, limit: int | None) -> list[Result]:
        graph = origin.data.graph
        directions = (relation, graph.inverse(relation))
        return [section_patterns(graph, self.section(asked), asked, limit) for asked in directions]

    def size(self, origin: Origin) -> Size:
        return Size(self.rule_count(), self.number_count())

    def replay(self, origin: Origin) -> Replay:
        plain = self._plain_rules(origin, origin.relations.tolist())
        return Replay(self.read_back(origin), plain, plain.size(origin).rules)

    def to_files(self, data: Dataset) -> dict[str, bytes]:
        written = Written(self.sections, self.damping, self.no_return, self.widest)
        return {RULEBOOK: rulebook_text(written, data.relations).encode()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], data: Dataset, settings: Mapping[str, Any]) -> Self:
        written = parse_rulebook(files[RULEBOOK], data.relations)
        return cls(written.sections, written.damping, written.no_return, written.widest)


def averaged(rulebooks: Sequence[Rulebook]) -> Rulebook:
    """Pool rulebooks that walk the same paths into one whose score is the mean of theirs."""
    first = rulebooks[0]
    sections = {asked: _mean_section([rulebook.section(asked) for rulebook in rulebooks]) for asked in first.sections}
    return replace(first, sections=sections)


def _mean_section(sections: list[Section]) -> Section:
    def divided(number: float) -> float:
        return float(f"{number / len(sections):.4g}")  # a rulebook keeps four digits

    rules = [replace(rule, weight=divided(rule.weight)) for section in sections for rule in section.rules]
    prior = {}
    for feature in sorted({feature for section in sections for feature in section.prior}):
        prior[feature] = divided(sum(section.prior.get(feature, 0) for section in sections))
    return Section(in_order(rules), prior, divided(sum(section.itself for section in sections)))


def in_order(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """Put rules before exceptions, and the heaviest of each first."""
    return tuple(sorted(rules, key=lambda rule: (rule.weight < 0, -abs(rule.weight))))
