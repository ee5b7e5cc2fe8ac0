"""The interface of a learned model. Commands, storage and the evaluator use a method only through it.

A new predictor implements four methods: `score`, `weighted_clauses`, `to_files` and `from_files`. With `reasons` as
a fifth, `explain` and `complete` show its evidence. Every other method has a default.

Entities and relations are given by id. With R relations, the query relation r asks for tails and R + r for heads.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nsrules.data import Dataset
from nsrules.errors import InputError
from nsrules.evaluation import Scorer, filtered_scores
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores
from nsrules.predictors.ranked import Ranked, at_answers, rank_by_scores
from nsrules.predictors.reasons import Citation, Contribution, citation_of
from nsrules.predictors.tails import TailRequest, Tails, UpperBound, best_by_scores
from nsrules.rules.anyburl_file import rule_lines
from nsrules.rules.clauses import Clause
from nsrules.rules.exports import FORMATS, HOW_RULES_COMBINE, export_rules
from nsrules.rules.listing import HornRules, count_rules, with_counts
from nsrules.util.display import Result, counted
from nsrules.util.progress import Progress, log

_PATHS_SEARCHED = 4  # per rule, to find one that visits no entity twice


@dataclass(frozen=True, eq=False)
class Origin:
    """The data and settings that a predictor was learned from. Its rules are named and counted against these."""

    data: Dataset
    relations: np.ndarray  # those that were learned
    settings: Mapping[str, Any]  # as the run resolved them
    hides_every_link: bool = False  # whether training hid all links between a query's two entities


class ModelSize(NamedTuple):
    """The size of a model, in rules and in learned numbers."""

    rules: int
    numbers: int
    directions: int = 2  # 2 if tail and head queries have separate rules; 1 if one list serves both


class Scored(NamedTuple):
    """The scores of B queries' answers. Both fields are [B]."""

    score: np.ndarray
    evidence: np.ndarray  # the part of the score that comes from rules


class Bounds(NamedTuple):
    """Lower and upper bounds on B scores. Both fields are [B]."""

    lower: np.ndarray
    upper: np.ndarray


MIN_SLOPE = 1e-4  # of calibrated log-odds; it is positive so that different scores never tie


def uncapped(log_odds: float, cap: float) -> float:
    """Invert the soft cap, which maps x to cap + MIN_SLOPE · (x − cap) for x above `cap`."""
    return max(log_odds, cap + (log_odds - cap) / MIN_SLOPE)


class Curve(NamedTuple):
    """A relation's log-odds as an increasing, piecewise linear function of the score, with two knots and a cap."""

    low_knot: float  # a score
    high_knot: float
    at_low_knot: float  # its log-odds, before the cap
    slope_below: float
    slope_between: float
    slope_above: float
    cap: float  # above these log-odds, the excess is multiplied by MIN_SLOPE

    def score_at(self, log_odds: float) -> float:
        """Return the score that has these log-odds."""
        rise = uncapped(log_odds, self.cap) - self.at_low_knot
        rise_between = self.slope_between * (self.high_knot - self.low_knot)
        if rise > rise_between:
            return self.high_knot + (rise - rise_between) / self.slope_above
        return self.low_knot + rise / (self.slope_below if rise < 0 else self.slope_between)


class Replay(NamedTuple):
    """The two scorers that `audit` compares with a model. They may be the same object."""

    written: Scorer  # the model's rules as they are written down, with no network
    horn: Scorer  # the plain Horn rules, as `rules` lists them
    horn_rule_count: int


class Predictor(Scorer):
    """A learned model without its graph. It is immutable, needs no torch, and can be pickled."""

    # The files that a user may edit. A change to any other file marks the model as damaged.
    editable_files: ClassVar[tuple[str, ...]] = ()
    # Whether a fact has one score whichever end is asked for, and that score is log-odds up to a constant.
    same_from_both_ends: ClassVar[bool] = False
    # What the model holds besides its Horn rules. An export of those rules prints this after "Left out:".
    not_exported: ClassVar[str] = HOW_RULES_COMBINE

    # Scoring. `Scorer.ranks` may be overridden too, if ranks are cheaper to compute than scores.

    @abstractmethod
    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Yield the scores of all entities for each query, in order. Higher is better.

        `graph` has the model's relations, but its entities may be new. A query must be scored as if the graph lacked
        its `hidden` facts. `nsrules.graph.scores.from_rows` makes `Scores` from one dense row per query.
        """

    def score_answers(self, graph: Graph, queries: Queries) -> Scored:
        """Return the score of each query's answer. Override this if that is cheaper than scoring all entities."""
        rows, starts = queries.alike()
        scores, evidence = at_answers(
            graph, self.score(graph, queries[rows[starts[:-1]]]), queries.answers[rows], starts
        )
        scored = Scored(np.empty(len(queries)), np.empty(len(queries)))
        scored.score[rows] = scores
        scored.evidence[rows] = evidence
        return scored

    def bounds_from_other_end(self, graph: Graph, queries: Queries, scores: np.ndarray) -> Bounds | None:
        """Bound the facts' scores when asked from the other end, given their `scores` from this end, or return None.

        No fact is hidden. The reverse query is skipped where the bounds are equal, or rule the fact out.
        """
        return None

    def scores_slowly(self, graph: Graph) -> bool:
        """Return whether scoring all candidates is far slower than scoring one. If so, calibration samples less."""
        return False

    def approximation(self, graph: Graph) -> Self:
        """Return a faster predictor with similar scores, or this one. It only guides calibration's choice of pairs."""
        return self

    def leave_one_out(self) -> Self:
        """Return the predictor that scores a training fact. If rules store counts, it leaves that fact out of them."""
        return self

    def logits(self, values: np.ndarray) -> np.ndarray:
        """Map scores, by an increasing function, to a scale that suits a softmax over a query's candidates."""
        return values

    # Bulk operations. The defaults are built on `score`, and a predictor overrides them only for speed.

    def rank_answers(self, graph: Graph, known: Graph, queries: Queries, job: str | None = None) -> Ranked:
        """Rank each query's answer among the candidates that `known` does not hold, and find the best other one.

        The queries may be in any order. If `job` is given, progress is reported under that name.
        """
        # A predictor that leaves out the asked fact may give other scores for each answer.
        score = self.score_distinct if self.leave_one_out() is self else self.score
        return rank_by_scores(queries, filtered_scores(score, graph, known, queries, job), self.logits)

    def best_tails(self, graph: Graph, known: Graph, wanted: TailRequest) -> Tails:
        """Return the `wanted` facts that `known` lacks and some rule supports in `graph`, the best first."""
        return best_by_scores(self.score, graph, known, wanted)

    def score_above(self, bound: UpperBound, min_log_odds: float, graph: Graph, queries: Queries) -> Iterator[Scores]:
        """Like `score` for queries of one relation, but a fact that cannot reach `min_log_odds` may score lower."""
        return self.score(graph, queries)

    def citations(self, graph: Graph, facts: np.ndarray) -> Iterable[Citation]:
        """For each of the facts [F, 3], which `graph` lacks, give the rule that contributes most and its best path."""
        return (citation_of(graph, self.reasons(graph, Queries.ask(*fact), _PATHS_SEARCHED)) for fact in facts)

    # Explaining.

    def reasons(self, graph: Graph, query: Queries, paths: int) -> Iterator[Contribution]:
        """Yield the parts of one fact's score, by descending absolute value. They add up to the score.

        `query` is a batch of one, which asks for a tail and carries that tail as its answer. Each reason cites at
        most `paths` paths. `horn.HornScorer.contributions` does this for rules that score by their path counts.
        By default there are no reasons, and `explain` shows the whole score as the remainder.
        """
        return iter(())

    def tested_attributes(self) -> list[str]:
        """Name the attributes whose values the rules test, so that a user can be told if new data lacks one."""
        return []

    def concluded_entities(self, new_data: Dataset | None = None) -> list[str]:
        """Name the entities that rules give as answers without needing a fact about them. `new_data` gains them."""
        return []

    # Listing rules.

    @abstractmethod
    def weighted_clauses(self, origin: Origin, relation: int) -> list[tuple[Clause, float]]:
        """Return the Horn rules that conclude `relation`, each with its weight. A negative weight is an exception.

        `nsrules.rules.clauses.chain_clause` makes a clause from a path of relations.
        """

    def counted_rules(self, origin: Origin, relation: int, limit: int | None, sort: str = "share") -> HornRules:
        """Return the `limit` best rules of `relation`, or all for None, counted on the model's graph.

        `sort` is "share" for the rules that matter most to the model, "confidence" or "support".
        """
        return count_rules(origin.data.graph, relation, self.weighted_clauses(origin, relation), limit=limit, sort=sort)

    def list_rules(
        self, origin: Origin, relations: np.ndarray, limit: int | None, sort: str = "share"
    ) -> Iterator[HornRules]:
        """Yield `counted_rules` for each of the `relations`, and report progress."""
        progress = Progress("Listing the rules of relations", len(relations))
        for relation in relations.tolist():
            yield self.counted_rules(origin, relation, limit, sort)
            progress.advance()

    def legend(self) -> str:
        """Explain the columns of the listed rules other than support and confidence. `rules` prints this last."""
        return "weight      what the rule adds to a score. More paths add more, so low confidence can still matter"

    def patterns(self, origin: Origin, relation: int, limit: int | None) -> list[Result]:
        """Return at most `limit` of the model's own rules for `relation`, where those are richer than Horn rules."""
        raise InputError(f"Only signed-drum has patterns; this model is {origin.settings['method']}.")

    def anyburl_lines(self, origin: Origin, relations: np.ndarray, limit: int | None) -> Iterator[str]:
        """Write at most `limit` rules for each of the `relations` as the lines of an AnyBURL rule file."""
        rules = self._all_rules(origin, relations, limit)
        untested = [(rule.clause, rule.exception) for rule in rules if rule.clause]
        named = [clause for clause, exception in untested if not (exception or origin.data.graph.stay in clause.body)]
        others = counted(len(untested) - len(named), "exception or linked rule", "exceptions and linked rules")
        if len(untested) < len(rules):
            others += f", and {counted(len(rules) - len(untested), 'rule')} with tests,"
        log.warning("AnyBURL's format holds counts alone: the learned weights, any prior and %s are left out", others)
        counted_clauses = with_counts(origin.data.graph, named)
        return rule_lines(counted_clauses, origin.data.entities, origin.data.relations)

    def export(self, origin: Origin, language: str, relations: np.ndarray, limit: int | None) -> str:
        """Write at most `limit` rules for each of the `relations` in a query `language`, such as "sparql"."""
        if language not in FORMATS:
            raise InputError(f"Rules are exported as {', '.join(FORMATS)} or sql; got {language!r}.")
        identity = bool(origin.settings.get("identity", True))
        rules = self._all_rules(origin, relations, limit)
        return export_rules(origin.data.graph, rules, language, identity, self.not_exported)

    def sql(self, origin: Origin, relations: np.ndarray, curve_of: Callable[[int], Curve]) -> str:
        """Write the whole model of the `relations` as one SQL query. `curve_of` gives a relation's calibration."""
        raise InputError(f"This model's rules are exported as {', '.join(FORMATS)}; got 'sql'. SQL is for plain-rules.")

    def _all_rules(self, origin: Origin, relations: np.ndarray, limit: int | None) -> HornRules:
        listed = self.list_rules(origin, relations, limit)
        return HornRules(rule for rules in listed for rule in rules if rule.kind != "prior")

    # Size, and what `audit` replays.

    def size(self, origin: Origin) -> ModelSize:
        """Count the model's rules and numbers. By default these are the listed rules, with one weight each."""
        rules = sum(len(self.weighted_clauses(origin, relation)) for relation in origin.relations.tolist())
        return ModelSize(rules, numbers=rules)

    def replay(self, origin: Origin) -> Replay:
        """Return the scorers that `audit` ranks with. By default, both are the model as read back from its files."""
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

    def precompute(self, origin: Origin) -> None:
        """Compute any cached results that `to_files` stores, so that later commands need not. `save` calls this."""

    def on_changed_data(self, data: Dataset) -> Self:
        """Return this predictor for its own data after an update, which may have changed the facts and entities' ids.

        The relations are the same. A predictor that holds entities' ids or counts of the graph overrides this.
        """
        return self

    # Options that are chosen when a model is opened.

    def with_aggregation(self, aggregation: str) -> Self:
        """Return this predictor with another aggregation of its rules: max, noisy-or or noisy-or-N."""
        raise InputError("This model combines its rules in one way only, so it takes no aggregation.")
