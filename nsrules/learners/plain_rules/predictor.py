"""The predictor of plain rules. It scores with exactly the rules that it lists, explains and exports."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nsrules.data import Dataset
from nsrules.evaluation import Ranks
from nsrules.graph import Graph
from nsrules.graph.premises import Comparison, IsEntity, Test, ValueTest
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores
from nsrules.learners.plain_rules import explaining, listing
from nsrules.learners.plain_rules.counts import RuleCounts, by_share, count_relation
from nsrules.learners.plain_rules.file import RULES_FILE, parse_rules, rules_text
from nsrules.learners.plain_rules.rules import ConstantRule, RelationRules
from nsrules.learners.plain_rules.sql.query import model_query
from nsrules.predictors.base import Curve, ModelSize, Origin, Predictor, Scored
from nsrules.predictors.ranked import Ranked
from nsrules.predictors.reasons import Citation, Contribution, largest_first
from nsrules.predictors.tails import TailRequest, Tails
from nsrules.rules.clauses import Clause
from nsrules.rules.listing import HornRules, SupportCounts
from nsrules.util.parallel import map_on_threads

if TYPE_CHECKING:
    from nsrules.learners.plain_rules.scoring import PlainScorer

COUNTS_FILE = "counts.json"
_COUNTS_VERSION = 3  # increment when the meaning or layout of the counts changes, so that saved ones are recomputed


def _fingerprint(relation: int, rules: RelationRules, hub_limit: int | None) -> str:
    """Hash what a relation's counts depend on besides the graph, so that editing its rules invalidates them."""
    text = json.dumps([_COUNTS_VERSION, hub_limit, relation, rules.families, rules.constants], default=vars)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class PlainRules(Predictor):
    """One list of Horn rules for each relation. A fact has one score, whichever end is asked for."""

    editable_files = (RULES_FILE,)
    same_from_both_ends = True
    not_exported = "families, gains, the damping of paths through hubs, and prior terms. The format sql holds them all"

    sections: Mapping[int, RelationRules]  # by relation
    hub_limit: int | None = None  # no path passes through an entity by a segment of more edges than this
    # Each relation's `RuleCounts` on the model's own graph, by fingerprint. Missing entries are computed on demand.
    counts: dict[str, list] = field(default_factory=dict)
    approximate: bool = False  # whether the rules only approximate another kind of model
    scores_training_facts: bool = False  # see `leave_one_out`

    @classmethod
    def counted(cls, sections: Mapping[int, RelationRules], hub_limit: int | None, graph: Graph) -> Self:
        """Build a predictor whose rules are counted on the model's `graph`, and sorted by their shares."""
        unsorted = cls(sections, hub_limit)
        ordered = {}
        counts = {}
        for relation, own in unsorted._counts_of(graph, list(sections)).items():
            ordered[relation], own = by_share(sections[relation], own)
            counts[_fingerprint(relation, ordered[relation], hub_limit)] = own
        return cls(ordered, hub_limit, counts)

    def _counts_of(self, graph: Graph, relations: list[int]) -> dict[int, list[RuleCounts]]:
        """Return the counts of the `relations` on the model's `graph`. Missing ones are computed and kept."""

        def count(relation: int) -> None:
            self.counts[keys[relation]] = count_relation(graph, relation, self.section(relation), self.hub_limit)

        keys = {relation: _fingerprint(relation, self.section(relation), self.hub_limit) for relation in relations}
        missing = [relation for relation in relations if keys[relation] not in self.counts]
        map_on_threads(count, missing, "Counting the rules of relations")
        return {
            relation: [RuleCounts(share, SupportCounts(*tally)) for share, tally in self.counts[key]]
            for relation, key in keys.items()
        }

    def section(self, relation: int) -> RelationRules:
        """Return a relation's rules. If it has none, all its candidates score 0."""
        return self.sections.get(int(relation), RelationRules())

    def _scorer(self, graph: Graph) -> "PlainScorer":
        from nsrules.learners.plain_rules.scoring import PlainScorer  # imports Numba, so only when needed

        return PlainScorer(graph, self.sections, self.hub_limit, self.scores_training_facts)

    def leave_one_out(self) -> Self:
        if any(rules.constants for rules in self.sections.values()):
            return replace(self, scores_training_facts=True)
        return self

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        return self._scorer(graph).scores(queries)

    def score_answers(self, graph: Graph, queries: Queries) -> Scored:
        return self._scorer(graph).scores_of_answers(queries)

    def ranks(self, graph: Graph, known: Graph, queries: Queries, job: str | None = None) -> Ranks:
        return self._scorer(graph).ranks(known, queries, job)

    def rank_answers(self, graph: Graph, known: Graph, queries: Queries, job: str | None = None) -> Ranked:
        return self._scorer(graph).ranked(known, queries, job)

    def best_tails(self, graph: Graph, known: Graph, wanted: TailRequest) -> Tails:
        from nsrules.learners.plain_rules.best_facts import best_tails

        return best_tails(self._scorer(graph), known, wanted)

    def citations(self, graph: Graph, facts: np.ndarray) -> list[Citation]:
        return explaining.cite(graph, facts, self.sections, self.hub_limit)

    def reasons(self, graph: Graph, query: Queries, paths: int) -> Iterator[Contribution]:
        rules = self.section(query.relations[0])
        return largest_first(
            explaining.contributions(graph, query, rules, self.hub_limit, paths, self.scores_training_facts)
        )

    def weighted_clauses(self, origin: Origin, relation: int) -> list[tuple[Clause, float]]:
        untested = [member for member in self.section(relation).members() if not member.premise.tests]
        return [(Clause(relation, member.premise.body), member.weight) for member in untested]

    def counted_rules(self, origin: Origin, relation: int, limit: int | None, sort: str = "share") -> HornRules:
        return next(self.list_rules(origin, np.array([relation]), limit, sort))

    def list_rules(
        self, origin: Origin, relations: np.ndarray, limit: int | None, sort: str = "share"
    ) -> Iterator[HornRules]:
        graph = origin.data.graph
        for relation, counts in self._counts_of(graph, relations.tolist()).items():
            rules = self.section(relation)
            yield listing.list_relation(graph, relation, rules, counts, limit, sort, self.hub_limit, self.approximate)

    def _tests(self) -> list[Test]:
        return [test for rules in self.sections.values() for member in rules.members() for test in member.premise.tests]

    def _constants(self) -> list[ConstantRule]:
        return [rule for rules in self.sections.values() for rule in rules.constants]

    def tested_attributes(self) -> list[str]:
        tests = [*self._tests(), *(rule.test for rule in self._constants())]
        names = [test.attribute for test in tests if isinstance(test, ValueTest | Comparison)]
        return names + [test.other_attribute for test in tests if isinstance(test, Comparison)]

    def concluded_entities(self, new_data: Dataset | None = None) -> list[str]:
        names = [test.entity for test in self._tests() if isinstance(test, IsEntity)]
        if new_data is not None:  # a graph of other entities must not gain the answers of rules that cannot fire there
            for test, answer, _, _ in self._constants():
                if isinstance(test, ValueTest) or test.entity in new_data.entities.ids:
                    names.append(answer)
        return names

    def legend(self) -> str:
        return listing.LEGEND

    def sql(self, origin: Origin, relations: np.ndarray, curve_of: Callable[[int], Curve]) -> str:
        sections = {relation: self.section(relation) for relation in relations.tolist()}
        curves = {relation: curve_of(relation) for relation in sections}
        return model_query(sections, curves, self.hub_limit, origin.data)

    def size(self, origin: Origin) -> ModelSize:
        rules = sum(len(section.members()) + len(section.constants) for section in self.sections.values())
        others = sum(len(section.families) + len(section.priors) + 1 for section in self.sections.values())
        return ModelSize(rules, numbers=rules + others, directions=1)

    def on_changed_data(self, data: Dataset) -> Self:
        return replace(self, counts={})

    def precompute(self, origin: Origin) -> None:
        self._counts_of(origin.data.graph, list(self.sections))

    def to_files(self, data: Dataset) -> dict[str, bytes]:
        fingerprints = (_fingerprint(relation, rules, self.hub_limit) for relation, rules in self.sections.items())
        counts = {key: self.counts[key] for key in fingerprints if key in self.counts}
        return {
            RULES_FILE: rules_text(self.sections, self.hub_limit, data.relations).encode(),
            COUNTS_FILE: json.dumps(counts, separators=(",", ":")).encode(),
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], data: Dataset, settings: Mapping[str, Any]) -> Self:
        return cls(*parse_rules(files[RULES_FILE], data), counts=json.loads(files[COUNTS_FILE]))
