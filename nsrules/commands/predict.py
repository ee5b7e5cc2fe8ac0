"""The `predict` command: ranking tails, heads, or the relations between two entities."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nsrules.commands.class_probabilities import class_probabilities
from nsrules.commands.labels import with_labels
from nsrules.data.candidate_lists import AllowedAnswers
from nsrules.data.loading import read_located_triples
from nsrules.errors import InputError
from nsrules.graph.queries import NONE, Queries
from nsrules.predictors.context import Context
from nsrules.predictors.reasons import Fact
from nsrules.probability.calibration import Calibration
from nsrules.probability.logistic import log_sigmoid, sigmoid
from nsrules.util.display import Result, Results, counted, format_probability, printable, table
from nsrules.util.progress import Progress, log

_MAX_BATCH_SIZE = 1024
_MAX_ANSWERS_PER_BATCH = 2**19  # queries × answers per query
_KNOWN_ANSWERS_NAMED = 3  # in a prediction's heading
_UNLIKELY = 0.05  # if every answer is less probable than this, the output says so
_NOTHING_LEFT = "There is no answer: every candidate is stated, known to be false, impossible, or not on your list."
Row = tuple[str | None, str | None, str | None]  # head, relation and tail; None marks the position to predict

_ROWS_WITH_SUGGESTIONS = 100  # limited because each suggestion compares a name with all entities' names


class Question(NamedTuple):
    """The ids of a triple, with NONE in the position to predict. Unlike `Queries`, it can ask for a relation."""

    head: int
    relation: int
    tail: int


@dataclass(frozen=True, repr=False)
class Answer(Result):
    """One candidate for the position to predict."""

    entity: str  # or the relation, if that is what the query asks for
    score: float
    probability: float  # of the completed triple
    rank: int  # among the candidates that are neither stated nor known to be false; tied answers share one
    supported: bool  # whether the net evidence of the rules is positive
    known: str | None  # "graph", "valid" or "test" if the data holds the fact
    label: str
    class_probability: float | None = None  # if the relation sorts its heads into classes; a head's add up to 1

    def __str__(self) -> str:
        return f"{self.label} ({self.score:.4g})"


@dataclass(frozen=True, repr=False)
class Prediction(Result):
    """A query, with None in the position to predict, and its answers, the best first."""

    head: str | None
    relation: str | None
    tail: str | None
    answers: list[Answer]
    shown: str = field(repr=False)
    advice: Sequence[str] = field(default=(), repr=False)  # sentences that are printed under the answers
    error: str | None = field(default=None, repr=False)  # why the query could not be answered, in `predict_each`
    labels: Row = field(default=(None, None, None), repr=False)  # of the head, relation and tail

    def to_dict(self) -> dict[str, Any]:
        figures = super().to_dict()
        if self.error is not None:
            figures["error"] = self.error
        return figures

    def rows(self) -> list[dict[str, Any]]:
        """Return each answer as a whole triple. The column `asks` names the position that the answer fills."""
        query = {"head": self.head, "relation": self.relation, "tail": self.tail}
        (asks,) = (part for part, name in query.items() if name is None)
        row = with_labels(query, self.labels) | {"asks": asks}
        if self.error is not None:
            return [row | {"error": self.error}]
        return [
            row | {asks: answer.entity, f"{asks}_label": answer.label} | answer.to_dict() for answer in self.answers
        ]

    def __str__(self) -> str:
        if self.error is not None:
            return self.shown
        # After a few classes, the list would only go on with arbitrary entities.
        listed = [answer for answer in self.answers if answer.class_probability != 0 or answer.supported]
        listed = listed or self.answers
        columns = {
            "rank": [str(answer.rank) for answer in listed],
            "score": [f"{answer.score:.4g}" for answer in listed],
            "class probability": [format_probability(answer.class_probability) for answer in listed],
            "probability": [format_probability(answer.probability) for answer in listed],
            "answer": [answer.label for answer in listed],
            "": [_notes(answer) for answer in listed],
        }
        if all(answer.class_probability is None for answer in listed):
            del columns["class probability"]
        align = ">" * (len(columns) - 2) + "<<"
        answers = table(list(columns), zip(*columns.values(), strict=True), align, indent="  ")
        return "\n".join([self.shown, answers, *self.advice])


class Predictions(Iterator[Prediction]):
    """An iterator of the predictions for many queries. They are computed as they are needed, and are not kept."""

    def __init__(self, answer_all: Callable[[], Iterator[Prediction]]) -> None:
        self._answer_all = answer_all
        self._remaining = answer_all()

    def __next__(self) -> Prediction:
        return next(self._remaining)

    def to_pandas(self) -> Any:
        """Return the answers to all queries as one DataFrame, however far the iterator has advanced."""
        return Results(self._answer_all()).to_pandas()


def _notes(answer: Answer) -> str:
    notes = []
    if answer.known == "graph":
        notes.append("in the graph, and ranked with itself hidden")
    elif answer.known:
        notes.append(f"in the {answer.known} split")
    if not answer.supported:
        notes.append("no rule speaks for it")
    return "; ".join(notes)


@dataclass(frozen=True, repr=False)
class Unanswered(Result):
    """An input row with an unknown name. It is reported in place of its result, and does not stop the other rows."""

    head: str | None
    relation: str | None
    tail: str | None
    error: str

    def __str__(self) -> str:
        head, relation, tail = ("?" if name is None else name for name in (self.head, self.relation, self.tail))
        return printable(f"{relation}({head}, {tail}) is not answered. {self.error}")


def look_up(context: Context, rows: Sequence[tuple[str, Row]]) -> list[Fact | Unanswered]:
    """Return each row's ids, or an `Unanswered`, and warn if there are any of those. `rows` are (location, row)."""
    found: list[Fact | Unanswered] = []
    failures: list[str] = []
    for location, (head, relation, tail) in rows:
        try:
            found.append(context.ids(head, relation, tail, suggests=len(failures) < _ROWS_WITH_SUGGESTIONS))
        except InputError as error:
            found.append(Unanswered(head, relation, tail, str(error)))
            failures.append(f"{location}: {error}")
    if failures:
        share = f"{len(failures):,} of {counted(len(rows), 'row')}"
        log.warning("Cannot answer %s. The first: %s", share, printable(failures[0]))
    return found


def question(context: Context, head: str | None, relation: str | None, tail: str | None) -> Question:
    """Look up the two given names of a query. The third must be None."""
    if [head, relation, tail].count(None) != 1:
        raise InputError("A query gives two of head, relation and tail, and asks for the third.")
    return Question(*context.ids(head, relation, tail))


def read_questions(context: Context, source: Any, reading: dict[str, Any]) -> list[Question | Unanswered]:
    """Read a file or rows of triples with one "?" each. A row with an unknown name is kept as `Unanswered`."""
    rows: list[tuple[str, Row]] = []
    for location, triple in read_located_triples(source, reading):
        if triple.count("?") != 1:
            raise InputError(f"{location}: write ? for exactly one of head, relation and tail.")
        head, relation, tail = (None if name == "?" else name for name in triple)
        rows.append((location, (head, relation, tail)))
    return [row if isinstance(row, Unanswered) else Question(*row) for row in look_up(context, rows)]


class _RankedAnswers(NamedTuple):
    """The answers to one question, the best first."""

    ids: np.ndarray  # of entities, or of relations
    scores: np.ndarray
    evidence: np.ndarray
    ranks: np.ndarray


def predict(
    context: Context,
    calibration: Calibration,
    questions: Sequence[Question | Unanswered],
    top: int | None,
    include_known: bool,
    allowed: AllowedAnswers | None = None,
) -> Iterator[Prediction]:
    """Yield the `top` answers to each question, in the questions' order.

    With `include_known`, facts that are in the graph are answers too, each scored with itself hidden. A triple that
    is known to be false never is. If `allowed` is given, only those answers are returned and ranked against.
    """
    entities = None if allowed is None else allowed.entities
    relations = context.learned if allowed is None else np.intersect1d(context.learned, allowed.relations)
    answers_each = top or len(context.graph.entities)
    size = int(np.clip(_MAX_ANSWERS_PER_BATCH // answers_each, 1, _MAX_BATCH_SIZE))
    progress = Progress("Answering queries", len(questions))
    for first in range(0, len(questions), size):
        batch = questions[first : first + size]
        for_entities = [asked for asked in batch if isinstance(asked, Question) and asked.relation != NONE]
        entity_answers = _best_entities(context, for_entities, top, include_known, entities)
        with_log_odds = zip(entity_answers, _log_odds(context, calibration, for_entities, entity_answers), strict=True)
        questions_asked = [asked for asked in batch if isinstance(asked, Question)]
        answered = [
            _best_relations(context, calibration, asked, top, include_known, relations)
            if asked.relation == NONE
            else next(with_log_odds)
            for asked in questions_asked
        ]
        predictions = _predictions(context, questions_asked, answered)
        for asked in batch:
            if isinstance(asked, Unanswered):
                yield Prediction(asked.head, asked.relation, asked.tail, [], str(asked), error=asked.error)
            else:
                yield next(predictions)
        progress.advance(len(batch))


def _as_queries(context: Context, questions: Sequence[Question]) -> Queries:
    """Turn questions for a head or a tail into queries whose source is the given entity."""
    heads, relations, tails = np.array(questions, np.int64).reshape(-1, 3).T
    asks_head = heads == NONE
    sources = np.where(asks_head, tails, heads)
    return Queries.ask(sources, np.where(asks_head, context.graph.inverse(relations), relations))


def _best_entities(
    context: Context, questions: Sequence[Question], top: int | None, include_known: bool, allowed: np.ndarray | None
) -> list[_RankedAnswers]:
    queries = _as_queries(context, questions)
    if include_known:
        known_rows, known_answers = queries.other_answers(context.stated)
    else:
        known_rows = known_answers = np.empty(0, np.int64)
    if allowed is not None:
        is_allowed = np.isin(known_answers, allowed)
        known_rows = known_rows[is_allowed]
        known_answers = known_answers[is_allowed]
    known_queries = Queries.ask(queries.sources[known_rows], queries.relations[known_rows], known_answers)
    if allowed is None:
        all_known = context.rank_answers(known_queries, "Judging known facts")
    else:
        all_known = context.rank_among(allowed, known_queries, "Judging known facts")

    found = {}
    for row, scores in context.open_answers(queries, allowed):
        new, new_ranks = scores.best(top)
        own = slice(known_rows.searchsorted(row), known_rows.searchsorted(row + 1))
        known = all_known.take(own)
        entities = np.concatenate([new.entities, known_answers[own]])
        values = np.concatenate([new.values, known.score])
        evidence = np.concatenate([new.evidence, known.evidence])
        # Hiding a known fact changes all scores of its query. So its rank places it in the list, and not its score.
        ranks = np.concatenate([new_ranks, known.rank])
        is_new = np.arange(len(entities)) < len(new.entities)  # a known fact has beaten the new one of its rank
        best = np.lexsort([entities, -values, is_new, ranks])[:top]
        found[row] = _RankedAnswers(entities[best], values[best], evidence[best], ranks[best])
    return [found[row] for row in range(len(queries))]


def _log_odds(
    context: Context, calibration: Calibration, questions: Sequence[Question], found: list[_RankedAnswers]
) -> list[np.ndarray]:
    """Return the log-odds of each question's answers. All are computed in one batch, to share the reverse queries."""
    if not questions:
        return []
    sizes = [len(answers.ids) for answers in found]
    asked = _as_queries(context, questions)[np.repeat(np.arange(len(questions)), sizes)]
    answered = Queries.ask(asked.sources, asked.relations, np.concatenate([answers.ids for answers in found]))
    scores = np.concatenate([answers.scores for answers in found])
    log_odds = calibration.log_odds_of_answers(context, answered, scores)
    return np.split(log_odds, np.cumsum(sizes)[:-1])


def _best_relations(
    context: Context, calibration: Calibration, asked: Question, top: int | None, include_known: bool, tried: np.ndarray
) -> tuple[_RankedAnswers, np.ndarray]:
    """Score each of the `tried` relations between the two entities. Return the best, with their log-odds.

    Raw scores of different relations are not comparable, so the log-probability is used as the score.
    """
    facts = np.tile(asked, (len(tried), 1))
    facts[:, 1] = tried
    is_answer = ~context.settled.holds(facts) & ~context.is_impossible(facts)
    if include_known:
        is_answer |= context.stated.holds(facts)
    facts = facts[is_answer]
    ends = context.score_facts(facts)
    log_odds = calibration.log_odds(context, facts, ends)
    scores = log_sigmoid(log_odds)
    relations = facts[:, 1]
    best = np.lexsort([relations, -scores])[:top]
    rising = -scores[best]
    ranks = 1 + rising.searchsorted(rising)
    return _RankedAnswers(relations[best], scores[best], ends.evidence()[best], ranks), log_odds[best]


def _heading(context: Context, asked: Question) -> str:
    """Format the question, with some of the answers that are already in the graph."""
    entities, relations = context.data.entities, context.data.relations
    head = "?" if asked.head == NONE else entities.shown(asked.head)
    tail = "?" if asked.tail == NONE else entities.shown(asked.tail)
    if asked.relation == NONE:
        return f"?({head}, {tail})"
    heading = f"{relations.shown(asked.relation)}({head}, {tail})"
    _, known = _as_queries(context, [asked]).other_answers(context.stated)
    if not len(known):
        return heading
    names = [entities.shown(entity) for entity in known[:_KNOWN_ANSWERS_NAMED]]
    if len(known) > len(names):
        names.append("…")
    return f"{heading}; the graph already has {', '.join(names)}"


def _advice(context: Context, asked: Question, best_probability: float) -> list[str]:
    """Return notes if no answer is likely, or if the given entity seems to belong on the relation's other side."""
    if best_probability >= 0.5:  # there is a likely answer, so the entity's side is no problem
        return []
    at_this_end, at_other_end = _facts_on_each_side(context, asked)
    advice = []
    if best_probability < _UNLIKELY:
        answer = "further answer" if at_this_end else "answer"
        advice.append(f"No {answer} is likely: none of these reaches a probability of {_UNLIKELY}.")
    if at_other_end and not at_this_end:
        advice.append(_other_side_note(context, asked, at_other_end))
    return advice


def _facts_on_each_side(context: Context, asked: Question) -> tuple[int, int]:
    """Count the relation's facts that have the given entity on the given side, and those that have it on the other."""
    if asked.relation == NONE:
        return 0, 0
    graph = context.stated
    entity = asked.tail if asked.head == NONE else asked.head
    as_head, as_tail = graph.degrees(entity, np.array([asked.relation, graph.inverse(asked.relation)])).tolist()
    return (as_tail, as_head) if asked.head == NONE else (as_head, as_tail)


def _other_side_note(context: Context, asked: Question, fact_count: int) -> str:
    """Suggest the reverse question. The given entity is on the other side of `fact_count` facts of the relation."""
    relation = context.data.relations.shown(asked.relation)
    if asked.head == NONE:
        entity = context.data.entities.shown(asked.tail)
        given, other, reverse = "tail", "head", f"{relation}({entity}, ?)"
    else:
        entity = context.data.entities.shown(asked.head)
        given, other, reverse = "head", "tail", f"{relation}(?, {entity})"
    finding = f"{entity} is never the {given} of {relation}, but is its {other} in {counted(fact_count, 'fact')}."
    return f"{finding} For {reverse}, give it as --{other}."


def _completed(asked: Question, ids: np.ndarray) -> np.ndarray:
    """Return [F, 3] the triple that the question forms with each of its answers."""
    facts = np.tile(asked, (len(ids), 1))
    facts[:, asked.index(NONE)] = ids
    return facts


def _predictions(
    context: Context, questions: Sequence[Question], answered: Sequence[tuple[_RankedAnswers, np.ndarray]]
) -> Iterator[Prediction]:
    """Yield a prediction for each question, given its answers and their log-odds."""
    facts = [_completed(asked, found.ids) for asked, (found, _) in zip(questions, answered, strict=True)]
    of_classes = np.split(class_probabilities(context, np.concatenate(facts)), np.cumsum(list(map(len, facts)))[:-1])
    for asked, (found, log_odds), own in zip(questions, answered, of_classes, strict=True):
        yield _prediction(context, asked, found, sigmoid(log_odds).tolist(), own.tolist())


def _prediction(
    context: Context, asked: Question, found: _RankedAnswers, probabilities: list[float], of_classes: list[float]
) -> Prediction:
    data = context.data
    names = data.relations if asked.relation == NONE else data.entities
    facts = _completed(asked, found.ids)
    holders = data.holders(facts)
    scores = found.scores.tolist()
    ranks = found.ranks.tolist()
    supported = (found.evidence > 0).tolist()
    answers = [
        Answer(
            entity=names[answer],
            score=scores[i],
            probability=probabilities[i],
            rank=ranks[i],
            supported=supported[i],
            known=holders[i],
            label=names.shown(answer),
            class_probability=None if math.isnan(of_classes[i]) else of_classes[i],
        )
        for i, answer in enumerate(found.ids.tolist())
    ]
    return Prediction(
        head=None if asked.head == NONE else data.entities[asked.head],
        relation=None if asked.relation == NONE else data.relations[asked.relation],
        tail=None if asked.tail == NONE else data.entities[asked.tail],
        answers=answers,
        shown=_heading(context, asked),
        advice=_advice(context, asked, max(probabilities)) if probabilities else [_NOTHING_LEFT],
        labels=(
            None if asked.head == NONE else data.entities.shown(asked.head),
            None if asked.relation == NONE else data.relations.shown(asked.relation),
            None if asked.tail == NONE else data.entities.shown(asked.tail),
        ),
    )
