"""Plain rules as a predictor. What it lists, explains and exports is exactly what it scores by."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from nsrules.data import Dataset
from nsrules.graph import Graph
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Scores, Unreached, finite
from nsrules.graph.steps import end_features, reverse
from nsrules.kernels.family_scores import Families, list_evidence
from nsrules.kernels.masses import Targets, masses_at
from nsrules.predictors.base import Line, Origin, Predictor, Scored, Size
from nsrules.predictors.plain_rules import explaining, listing
from nsrules.predictors.plain_rules.counts import RuleCounts, by_share, count_relation
from nsrules.predictors.plain_rules.file import RULES_FILE, parse_rules, rules_text, section_text
from nsrules.predictors.plain_rules.rules import ENDS, Prior, RelationRules
from nsrules.predictors.plain_rules.sql import model_query
from nsrules.predictors.reasons import Contribution, largest_first
from nsrules.rules.clauses import Clause
from nsrules.rules.listing import HornRules, Tally

COUNTS_FILE = "counts.json"
_PRIORS_KEPT = 2**22  # numbers; or two relations' worth


@dataclass(frozen=True, eq=False)
class PlainRules(Predictor):
    """One list of Horn rules for each relation. A fact has one score, whichever end is asked for."""

    editable_files = (RULES_FILE,)
    same_from_both_ends = True
    not_exported = "families, gains, the damping of paths through hubs, and prior terms. The format sql holds them all"

    sections: Mapping[int, RelationRules]  # by relation
    widest: int | None = None  # the cut at hubs
    # The figures of each relation's rules on the model's own graph. Those that are missing are found when needed.
    counts: dict[int, list[RuleCounts]] = field(default_factory=dict)
    approximate: bool = False  # whether the rules stand for another kind of model

    @classmethod
    def counted(cls, sections: Mapping[int, RelationRules], widest: int | None, graph: Graph) -> Self:
        """Count the rules on the model's graph, and put them in the order of their shares."""
        ordered = {}
        counts = {}
        for relation, rules in sections.items():
            ordered[relation], counts[relation] = by_share(rules, count_relation(graph, relation, rules, widest))
        return cls(ordered, widest, counts)

    def section(self, relation: int) -> RelationRules:
        """Return a relation's rules. Without any, all its candidates score 0."""
        return self.sections.get(int(relation), RelationRules())

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        changes = np.flatnonzero(np.diff(queries.relations)) + 1
        for rows in np.split(np.arange(len(queries)), changes):
            if len(rows):
                yield from self._score_one_end(graph, queries[rows])

    def _score_one_end(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Score queries that ask for the same end of the same relation."""
        asks_head, relation = divmod(int(queries.relations[0]), len(graph.relations))
        rules = self.section(relation)
        members = rules.members()
        bodies = [reverse(graph, member.body) if asks_head else member.body for member in members]
        families = Families(
            of_rule=np.array([member.family for member in members]),
            gains=np.array([member.gain for member in members]),
            weights=np.array([family.weight for family in rules.families]),
        )
        of_candidates = rules.priors_of(ENDS[asks_head])
        unreached = _unreached(graph, of_candidates)
        at_ends = _prior_at_ends(graph, queries, of_candidates)
        at_ends[:, 0] += rules.itself
        constants = _prior_at_ends(graph, queries, rules.priors_of(ENDS[not asks_head]))[:, 0].tolist()
        hides = (queries.hidden != NONE).any(axis=1) & (queries.sources != queries.answers)

        for b, (entities, evidence) in enumerate(list_evidence(graph, queries, bodies, families, self.widest)):
            scores = Scores.of(entities, evidence, unreached.shifted(constants[b]))
            scores.values[0] = evidence[0] + at_ends[b, 0] + constants[b]  # the source is listed first
            if hides[b]:
                scores, (place,) = scores.listing(queries.answers[b : b + 1])
                scores.values[place] = scores.evidence[place] + (at_ends[b, 1] + constants[b])
            yield scores

    def score_answers(self, graph: Graph, queries: Queries) -> Scored:
        """Take the masses at the answers alone, which spares each body's last step to all the other entities."""
        scored = Scored(np.empty(len(queries)), np.empty(len(queries)))
        for asked in np.unique(queries.relations).tolist():
            rows = np.flatnonzero(queries.relations == asked)
            scored.score[rows], scored.evidence[rows] = self._score_answers_at_one_end(graph, queries[rows])
        return scored

    def _score_answers_at_one_end(self, graph: Graph, queries: Queries) -> Scored:
        """Score the answers of queries that ask for the same end of the same relation."""
        asks_head, relation = divmod(int(queries.relations[0]), len(graph.relations))
        rules = self.section(relation)
        bodies = [reverse(graph, member.body) if asks_head else member.body for member in rules.members()]
        rows, starts = queries.alike()
        targets = Targets(starts, queries.answers[rows])
        masses = masses_at(graph, queries[rows[starts[:-1]]], targets, bodies, self.widest).at_cells
        evidence = np.empty(len(queries))
        evidence[rows] = rules.contributions(masses).sum(axis=1)
        of_answers = _prior_at_ends(graph, queries, rules.priors_of(ENDS[asks_head]))[:, 1]
        of_answers[queries.sources == queries.answers] += rules.itself
        of_sources = _prior_at_ends(graph, queries, rules.priors_of(ENDS[not asks_head]))[:, 0]
        return Scored(finite(evidence + (of_answers + of_sources)), evidence)

    def reasons(self, graph: Graph, query: Queries, paths: int) -> Iterator[Contribution]:
        rules = self.section(query.relations[0])
        return largest_first(explaining.contributions(graph, query, rules, self.widest, paths))

    def weighted_clauses(self, origin: Origin, relation: int) -> list[tuple[Clause, float]]:
        return [(Clause(relation, member.body), member.weight) for member in self.section(relation).members()]

    def counted_rules(self, origin: Origin, relation: int, limit: int | None) -> HornRules:
        graph = origin.data.graph
        rules = self.section(relation)
        if relation not in self.counts:
            self.counts[relation] = count_relation(graph, relation, rules, self.widest)
        return listing.list_relation(
            graph, relation, rules, self.counts[relation], limit, self.widest, self.approximate
        )

    def legend(self) -> str:
        return listing.LEGEND

    def sql(self, origin: Origin, relations: np.ndarray, line_of: Callable[[int], Line]) -> str:
        sections = {relation: self.section(relation) for relation in relations.tolist()}
        lines = {relation: line_of(relation) for relation in sections}
        return model_query(sections, lines, self.widest, origin.data.relations)

    def size(self, origin: Origin) -> Size:
        rules = sum(len(section.members()) for section in self.sections.values())
        others = sum(len(section.families) + len(section.priors) + 1 for section in self.sections.values())
        return Size(rules, numbers=rules + others)

    def _fingerprint(self, relation: int, data: Dataset) -> str:
        """Sum up what a relation's counts depend on, so that an edit to its rules disowns them."""
        text = f"{self.widest} {section_text(relation, self.section(relation), data.relations)}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def to_files(self, data: Dataset) -> dict[str, bytes]:
        counts = {self._fingerprint(relation, data): figures for relation, figures in sorted(self.counts.items())}
        return {
            RULES_FILE: rules_text(self.sections, self.widest, data.relations).encode(),
            COUNTS_FILE: json.dumps(counts, separators=(",", ":")).encode(),
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], data: Dataset, settings: Mapping[str, Any]) -> Self:
        predictor = cls(*parse_rules(files[RULES_FILE], data.relations))
        stored = json.loads(files[COUNTS_FILE])
        for relation in predictor.sections:
            figures = stored.get(predictor._fingerprint(relation, data))
            if figures is not None:
                predictor.counts[relation] = [RuleCounts(share, Tally(*tally)) for share, tally in figures]
        return predictor


def _unreached(graph: Graph, priors: list[Prior]) -> Unreached:
    """Return the sum of these prior terms for every entity. The latest few are kept with the graph."""
    kept: dict[tuple[Prior, ...], Unreached] = graph.derived("plain priors", dict)
    unreached = kept.get(tuple(priors))
    if unreached is None:
        values = np.zeros(len(graph.entities))
        for prior in priors:
            entities, degrees = _owners(graph, prior.feature.step)
            values[entities] += prior.weight * prior.feature.of(degrees)
        if len(kept) >= max(2, _PRIORS_KEPT // len(graph.entities)):
            kept.clear()
        unreached = kept[tuple(priors)] = Unreached(values)
    return unreached


def _owners(graph: Graph, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the entities that a step can leave, and by how many edges."""
    if step == graph.stay:
        return np.arange(len(graph.entities)), np.diff(graph.starts)

    def by_operator() -> tuple[np.ndarray, np.ndarray]:
        sizes = np.bincount(graph.fan_operators, minlength=graph.stay)
        return np.argsort(graph.fan_operators, kind="stable").astype(np.int32), np.concatenate([[0], sizes.cumsum()])

    order, starts = graph.derived("fans by operator", by_operator)
    fans = order[starts[step] : starts[step + 1]]
    return graph.fan_sources[fans], graph.fan_sizes[fans]


def _prior_at_ends(graph: Graph, queries: Queries, priors: list[Prior]) -> np.ndarray:
    """Return [B, 2] the sum of these terms for each query's source and answer, added up as `_unreached` does."""
    features = end_features(graph, queries, [prior.feature for prior in priors])
    total = np.zeros((len(queries), 2))
    for column, prior in enumerate(priors):
        total += prior.weight * features[..., column]
    return total
