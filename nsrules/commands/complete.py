"""The `complete` command: the most probable new facts of the whole graph."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nsrules.commands.candidates import MAX_LISTED, TOO_MANY, CompletionScope, ScoredFacts, candidates
from nsrules.commands.labels import labels_of, with_labels
from nsrules.commands.spreading import spread
from nsrules.data.splits.holdout import mirrors
from nsrules.errors import InputError
from nsrules.evaluation import check_side
from nsrules.graph import Graph, Triple
from nsrules.graph.steps import facts_of, largest_relations_first
from nsrules.predictors.context import Context
from nsrules.predictors.reasons import Citation
from nsrules.probability.calibration import Calibration
from nsrules.probability.logistic import sigmoid
from nsrules.util.display import Result, Results, format_probability, table
from nsrules.util.progress import Progress, log

_MIRROR_SHARE = 0.7  # a relation is mirrored if this share of its facts is also stored in reverse
_CITATION_BATCH_SIZE = 2**14  # facts
_ROUNDING = 1e-15  # the rounding error of a probability near 1


@dataclass(frozen=True, repr=False)
class NewFact(Result):
    """A predicted fact that is in no split, with its probability and its evidence."""

    head: str
    relation: str
    tail: str
    probability: float
    score: float
    mirror: bool  # whether the fact only reverses a stated one
    rule: str  # the rule that contributes most, as a Horn clause
    evidence: list[Triple]
    findings: list[Triple]  # what satisfied the rule's tests on that path: (entity, attribute, value) or a fact
    labels: Triple
    shown: tuple[str, str] = field(repr=False)  # the fact and its evidence

    def rows(self) -> list[dict[str, Any]]:
        row = self.to_dict()
        labels = row.pop("labels")
        return [with_labels(row, labels)]

    def __str__(self) -> str:
        return str(NewFacts([self]))


class NewFacts(Results[NewFact]):
    """New facts, which print as one table."""

    def __str__(self) -> str:
        rows = []
        for fact in self:
            text, evidence = fact.shown
            if fact.mirror:
                text += " (mirror)"
            rows.append([format_probability(fact.probability), text, evidence])
        return table(["probability", "new fact", "evidence"], rows, "><<")


def _log_odds_of(probability: float) -> float:
    """Return the lowest log-odds that could round to this probability. They are finite even for a probability of 1."""
    if probability == 0:
        return -math.inf
    return math.log(probability) - math.log(1 - probability + _ROUNDING)


def _most_probable(
    context: Context,
    calibration: Calibration,
    relations: np.ndarray,
    min_probability: float,
    scope: CompletionScope,
    top: int | None,
) -> ScoredFacts:
    """Return the `top` new facts that reach `min_probability`. Only the running top is kept between relations."""
    facts = context.learned_from.graph.stated.facts
    with_facts = relations[np.isin(relations, facts[:, 1])]
    in_order = largest_relations_first(facts, with_facts).tolist()
    calibration.fit_missing(in_order)
    # Relations with a high cap raise the threshold soonest, and it then rules out those with a low cap.
    in_order.sort(key=lambda relation: -calibration.fit(relation).logistic.cap)
    threshold = _log_odds_of(min_probability)
    parts: list[ScoredFacts] = []
    found_count = 0
    progress = Progress("Completing relations", len(in_order))
    for relation in in_order:
        found = candidates(context, calibration, relation, scope, top, threshold)
        found_count += len(found.facts)
        parts.append(found.take(sigmoid(found.log_odds) >= min_probability))
        if top is not None:
            best = ScoredFacts.joined(parts).best(top)
            parts = [best]
            if len(best.facts) == top:
                threshold = float(best.log_odds[-1])
        elif found_count > MAX_LISTED:
            raise InputError(TOO_MANY.format(MAX_LISTED))
        progress.advance()
    return ScoredFacts.joined(parts).best(top)


def reversals(graph: Graph) -> Graph:
    """Return the unstated reverses of stated facts, in relations that are mostly stored in both directions."""

    def collect() -> Graph:
        parts = [np.empty((0, 3), np.int64)]
        for relation, mirror in mirrors(graph, _MIRROR_SHARE):
            heads, _, tails = facts_of(graph, mirror).T
            reversed_facts = np.column_stack([tails, np.full(len(heads), relation), heads])
            parts.append(reversed_facts[~graph.holds(reversed_facts)])
        return Graph(graph.entities, graph.relations, np.concatenate(parts))

    return graph.derived("reversals", collect)


def scope_of(
    context: Context,
    allowed: np.ndarray | None,
    side: str,
    with_mirrors: bool,
    heads: int | None,
    per_head: int | None,
    per_tail: int | None,
) -> CompletionScope:
    """Return the scope of the search: triples that are in no split and are not known to be false.

    If `allowed` is given, only those entities may appear on the given `side`. `heads` is the maximum number of heads to
    query per relation. `per_head` and `per_tail` are the maximum numbers of facts with one head and with one tail.
    """
    check_side(side)
    excluded = context.data.known_false.facts
    if not with_mirrors:
        excluded = np.concatenate([excluded, reversals(context.stated).facts])
    return CompletionScope(
        settled=context.data.known.with_facts(excluded),
        allowed_heads=None if side == "tail" else allowed,
        allowed_tails=None if side == "head" else allowed,
        max_heads=heads,
        per_head=per_head,
        per_tail=per_tail,
    )


def _warn_of_wrong_side(graph: Graph, relations: np.ndarray, scope: CompletionScope) -> None:
    """Warn if the candidates occur only on the other side of the relations, such as drugs as tails of `treats`."""
    heads, _, tails = graph.facts[np.isin(graph.facts[:, 1], relations)].T
    for allowed, end, other_end, own, others in (
        (scope.allowed_tails, "tail", "head", tails, heads),
        (scope.allowed_heads, "head", "tail", heads, tails),
    ):
        if allowed is not None and not np.isin(allowed, own).any() and np.isin(allowed, others).any():
            message = "No candidate is the %s of a fact of these relations, but some are the %s. Try --side %s"
            log.warning(message, end, other_end, other_end)


def _citations(context: Context, facts: np.ndarray) -> Iterator[Citation]:
    """Yield each fact's best rule and path. They are computed lazily, in batches."""
    progress = Progress("Finding evidence", len(facts))
    for first in range(0, len(facts), _CITATION_BATCH_SIZE):
        for citation in context.predictor.citations(context.graph, facts[first : first + _CITATION_BATCH_SIZE]):
            yield citation
            progress.advance()


def complete(
    context: Context,
    calibration: Calibration,
    relations: np.ndarray,
    top: int | None,
    min_probability: float | None,
    scope: CompletionScope,
) -> Iterator[NewFact]:
    """Yield the `top` new facts of the `relations` that reach `min_probability`, the most probable first.

    The evidence for each fact is computed lazily.
    """
    graph = context.graph
    if scope.allowed_heads is not None or scope.allowed_tails is not None:
        _warn_of_wrong_side(context.stated, relations, scope)
    search = partial(_most_probable, context, calibration, relations, min_probability or 0)
    best = spread(search, scope, top) if scope.per_head or scope.per_tail else search(scope, top)
    are_mirrors = reversals(context.stated).holds(best.facts)
    probabilities = sigmoid(best.log_odds).tolist()

    for i, citation in enumerate(_citations(context, best.facts)):
        fact = best.facts[i].tolist()
        head, relation, tail = fact
        evidence = [*map(graph.shown, citation.path), *(finding.shown for finding in citation.findings)]
        shown_evidence = " ∧ ".join(evidence) if citation.peers is None else citation.peers.shown
        yield NewFact(
            head=graph.entities[head],
            relation=graph.relations[relation],
            tail=graph.entities[tail],
            probability=probabilities[i],
            score=float(best.scores[i]),
            mirror=bool(are_mirrors[i]),
            rule=citation.rule,
            evidence=[graph.named(step) for step in citation.path],
            findings=[finding.named for finding in citation.findings],
            labels=labels_of(graph, fact),
            shown=(graph.shown(fact), shown_evidence),
        )
