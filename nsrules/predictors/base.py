"""The interface of a learned model. Commands, storage and the evaluator know nothing else of a method.

A new predictor implements four methods: `score`, `weighted_clauses`, `to_files` and `from_files`. With `reasons` as
a fifth, `explain` and `complete` show its evidence. Every other method has a default.

Entities and relations go by their ids. With R relations, the query relation r asks for tails and R + r for heads.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nsrules.data import Dataset
from nsrules.errors import InputError
from nsrules.evaluation import Scorer, candidates
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores
from nsrules.predictors.ranked import Ranked, at_answers, rank_by_scores
from nsrules.predictors.reasons import Citation, Contribution, citation_of
from nsrules.predictors.tails import Tails, Wanted, best_by_scores
from nsrules.rules.anyburl_file import rule_lines
from nsrules.rules.clauses import Clause
from nsrules.rules.exports import FORMATS, HOW_RULES_COMBINE, export_rules
from nsrules.rules.listing import HornRules, count_rules, with_counts
from nsrules.util.display import Result, counted
from nsrules.util.progress import Progress, log

_PATHS_SEARCHED = 4  # for a citation without a detour


@dataclass(frozen=True, eq=False)
class Origin:
    """What a predictor was learned from. Its rules are read, named and counted against this."""

    data: Dataset
    relations: np.ndarray  # those that were learned
    settings: Mapping[str, Any]  # as the run resolved them
    hides_every_link: bool = False  # whether training hid all links between a query's two entities


class Size(NamedTuple):
    """How much a reader of the whole model would have to read."""

    rules: int
    numbers: int
    directions: int = 2  # that have rules of their own; 1 if one list serves a relation's tails and heads


class Scored(NamedTuple):
    """How the answers of B queries score. Both are [B]."""

    score: np.ndarray
    evidence: np.ndarray  # the part of the score that comes from rules


class Bounds(NamedTuple):
    """The least and the most that each of B scores can be. Both are [B]."""

    least: np.ndarray
    most: np.ndarray


LEAST_SLOPE = 1e-4  # of fitted log-odds; it is above 0 so that different scores never tie


def uncapped(log_odds: float, cap: float) -> float:
    """Return what log-odds were before the `cap`, which keeps only the share LEAST_SLOPE of their excess."""
    return max(log_odds, cap + (log_odds - cap) / LEAST_SLOPE)


class Curve(NamedTuple):
    """A relation's log-odds where a fact has one score: three rising lines that meet at two knots, and end at a cap."""

    low_knot: float  # a score
    high_knot: float
    at_low_knot: float  # its log-odds, before the cap
    slope_below: float
    slope_between: float
    slope_above: float
    cap: float  # log-odds, of whose excess only the share LEAST_SLOPE is kept

    def score_at(self, log_odds: float) -> float:
        """Return the score that has these log-odds."""
        rise = uncapped(log_odds, self.cap) - self.at_low_knot
        rise_between = self.slope_between * (self.high_knot - self.low_knot)
        if rise > rise_between:
            return self.high_knot + (rise - rise_between) / self.slope_above
        return self.low_knot + rise / (self.slope_below if rise < 0 else self.slope_between)


class Replay(NamedTuple):
    """The two scorers that `audit` sets beside a model. They may be one and the same."""

    written: Scorer  # the model's rules as they are written down, with no network
    horn: Scorer  # the plain Horn rules, as `rules` lists them
    horn_rule_count: int


class Predictor(Scorer):
    """A learned model without its graph. It never changes, needs no torch, and can be pickled."""

    # Those of its files that a person may edit. A change to any other makes the model count as damaged.
    editable_files: ClassVar[tuple[str, ...]] = ()
    # Whether a fact has one score whichever end is asked for, and that score is log-odds up to a constant.
    same_from_both_ends: ClassVar[bool] = False
    # What the model holds besides its Horn rules. An export of those rules prints this after "Left out:".
    not_exported: ClassVar[str] = HOW_RULES_COMBINE

    # Scoring. `Scorer.ranks` may be overridden too, if ranks can be had more cheaply than scores.

    @abstractmethod
    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Yield the scores of all entities for each query, in order. Higher is better.

        `graph` has the model's relations, but its entities may be new. A query must be scored as if the graph lacked
        its `hidden` facts. `nsrules.graph.scores.from_rows` makes `Scores` from one dense row a query.
        """

    def score_answers(self, graph: Graph, queries: Queries) -> Scored:
        """Return what `score` gives each query's answer. A predictor that can do that more cheaply overrides this."""
        rows, starts = queries.alike()
        scores, evidence = at_answers(
            graph, self.score(graph, queries[rows[starts[:-1]]]), queries.answers[rows], starts
        )
        scored = Scored(np.empty(len(queries)), np.empty(len(queries)))
        scored.score[rows] = scores
        scored.evidence[rows] = evidence
        return scored

    def bounds_from_other_end(self, graph: Graph, queries: Queries, scores: np.ndarray) -> Bounds | None:
        """Bound what the queries' facts score when asked from the other end, if their `scores` from this one tell.

        Nothing is hidden. The walk back from an answer is spared where the bounds meet, or rule the fact out.
        """
        return None

    def scores_slowly(self, graph: Graph) -> bool:
        """Tell whether all of a query's candidates take far longer than one. Probabilities then ask for few queries."""
        return False

    def less_one_fact(self) -> Self:
        """Return the predictor that judges a fact of its own training graph. Rules that hold counts leave it out."""
        return self

    def logits(self, values: np.ndarray) -> np.ndarray:
        """Map scores to the scale on which a softmax over a query's candidates makes sense. The map must rise."""
        return values

    # Many queries at once. The defaults work from `score`; a predictor overrides them only to be faster.

    def rank_answers(self, graph: Graph, known: Graph, queries: Queries, job: str | None = None) -> Ranked:
        """Compare each query's answer with the candidates that `known` does not hold, and find the best of those.

        The queries may stand in any order. With a `job`, progress is reported under that name.
        """
        return rank_by_scores(queries, candidates(self.score, graph, known, queries, job), self.logits)

    def best_tails(self, graph: Graph, known: Graph, wanted: Wanted) -> Tails:
        """Score over `graph`, and return the `wanted` facts that `known` lacks and rules speak for, the best first."""
        return best_by_scores(self.score, graph, known, wanted)

    def citations(self, graph: Graph, facts: np.ndarray) -> Iterable[Citation]:
        """For each of the facts [F, 3], which `graph` lacks, give the rule that contributes most and its best path."""
        return (citation_of(graph, self.reasons(graph, Queries.ask(*fact), _PATHS_SEARCHED)) for fact in facts)

    # Explaining.

    def reasons(self, graph: Graph, query: Queries, paths: int) -> Iterator[Contribution]:
        """Yield the parts of one fact's score, the largest in size first. They add up to the score.

        `query` is a batch of one, which asks for a tail and carries that tail as its answer. Each reason cites at
        most `paths` paths. `horn.HornScorer.contributions` does this for rules that weigh their number of paths.
        By default there are no reasons, and `explain` shows the whole score as the remainder.
        """
        return iter(())

    def tested_attributes(self) -> list[str]:
        """Name the attributes whose values the rules test, so that a user can be told if new data lacks one."""
        return []

    def concluded_entities(self) -> list[str]:
        """Name the entities that rules give as answers without any fact about them. Other data gets these too."""
        return []

    # Listing rules.

    @abstractmethod
    def weighted_clauses(self, origin: Origin, relation: int) -> list[tuple[Clause, float]]:
        """Return the Horn rules that conclude `relation`, each with its weight. A negative weight is an exception.

        `nsrules.rules.clauses.chain_clause` makes a clause from a path of relations.
        """

    def counted_rules(self, origin: Origin, relation: int, limit: int | None) -> HornRules:
        """Return the `limit` strongest rules of `relation`, or all for None, counted on the model's graph."""
        clauses = self.weighted_clauses(origin, relation)
        return count_rules(origin.data.graph, relation, clauses, limit=limit).strongest(limit)

    def list_rules(self, origin: Origin, relations: np.ndarray, limit: int | None) -> Iterator[HornRules]:
        """Yield `counted_rules` for each of the `relations`, and report progress."""
        progress = Progress("Listing the rules of relations", len(relations))
        for relation in relations.tolist():
            yield self.counted_rules(origin, relation, limit)
            progress.advance()

    def legend(self) -> str:
        """Say what the columns of the listed rules mean, besides support and confidence. `rules` prints this last."""
        return "weight      what the rule adds to a score. More paths add more, so low confidence can still matter"

    def patterns(self, origin: Origin, relation: int, limit: int | None) -> list[Result]:
        """Return at most `limit` of the model's own rules for `relation`, where those are richer than Horn rules."""
        raise InputError(f"Only signed-drum has patterns; this model is {origin.settings['method']}.")

    def anyburl_lines(self, origin: Origin, relations: np.ndarray, limit: int | None) -> Iterator[str]:
        """Write at most `limit` rules for each of the `relations` as the lines of an AnyBURL rule file."""
        rules = self._all_rules(origin, relations, limit)
        untested = [rule for rule in rules if not rule.tests]
        named = [rule for rule in untested if not rule.exception and origin.data.graph.stay not in rule.clause.body]
        others = counted(len(untested) - len(named), "exception or linked rule", "exceptions and linked rules")
        if len(untested) < len(rules):
            others += f", and {counted(len(rules) - len(untested), 'rule')} with tests,"
        log.warning("AnyBURL's format holds counts alone: the learned weights, any prior and %s are left out", others)
        figures = with_counts(origin.data.graph, [rule.clause for rule in named])
        return rule_lines(figures, origin.data.entities, origin.data.relations)

    def export(self, origin: Origin, language: str, relations: np.ndarray, limit: int | None) -> str:
        """Write at most `limit` rules for each of the `relations` in a query `language`, such as "sparql"."""
        if language not in FORMATS:
            raise InputError(f"Rules are exported as {', '.join(FORMATS)} or sql; got {language!r}.")
        identity = bool(origin.settings.get("identity", True))
        rules = self._all_rules(origin, relations, limit)
        return export_rules(origin.data.graph, rules, language, identity, self.not_exported)

    def sql(self, origin: Origin, relations: np.ndarray, curve_of: Callable[[int], Curve]) -> str:
        """Write the whole model of the `relations` as one query. `curve_of` gives a relation's probability."""
        raise InputError(f"This model's rules are exported as {', '.join(FORMATS)}; got 'sql'. SQL is for plain-rules.")

    def _all_rules(self, origin: Origin, relations: np.ndarray, limit: int | None) -> HornRules:
        listed = self.list_rules(origin, relations, limit)
        return HornRules(rule for rules in listed for rule in rules if rule.kind == "path")

    # Size, and what `audit` replays.

    def size(self, origin: Origin) -> Size:
        """Count the model's rules and numbers. By default these are the listed rules, with one weight each."""
        rules = sum(len(self.weighted_clauses(origin, relation)) for relation in origin.relations.tolist())
        return Size(rules, numbers=rules)

    def replay(self, origin: Origin) -> Replay:
        """Return what `audit` ranks with. By default the model is its Horn rules, so its files serve for both."""
        written = self.read_back(origin)
        return Replay(written, written, self.size(origin).rules)

    def read_back(self, origin: Origin) -> Self:
        """Write the predictor's files in memory, and return the predictor that they describe."""
        return self.from_files(self.to_files(origin.data), origin.data, origin.settings)

    # Files. The model folder and training checkpoints both use these two methods.

    @abstractmethod
    def to_files(self, data: Dataset) -> dict[str, bytes]:
        """Return the content of each of the predictor's files, by name. `data` names the entities and relations.

        Use JSON or safetensors, never pickle. The names model.json, settings.json, names.json and facts.safetensors
        are taken.
        """

    @classmethod
    @abstractmethod
    def from_files(cls, files: Mapping[str, bytes], data: Dataset, settings: Mapping[str, Any]) -> Self:
        """Rebuild the predictor from what `to_files` gave for the same `data`. `settings` are those of its run.

        The files may come from anyone and the kernels do not check bounds, so check every id. For a mistake in an
        editable file raise `InputError`, with a message that begins with the file's name; for damage, `ValueError`.
        """

    def on_changed_data(self, data: Dataset) -> Self:
        """Return this predictor for its own data after an update, which may have changed the facts and entities' ids.

        The relations are the same. A predictor that holds entities' ids or counts of the graph overrides this.
        """
        return self

    # Options that are chosen when a model is opened.

    def with_aggregation(self, aggregation: str) -> Self:
        """Return this predictor with another way to combine its rules: max, noisy-or or noisy-or-N."""
        raise InputError("This model combines its rules in one way only, so it takes no aggregation.")
