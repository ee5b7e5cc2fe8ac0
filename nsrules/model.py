"""A learned model as users hold it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nsrules import storage
from nsrules.commands.audit import Audit, audit
from nsrules.commands.calibration import Calibration
from nsrules.commands.complete import NewFact, NewFacts, complete
from nsrules.commands.context import Context
from nsrules.commands.explain import Explanation, explain
from nsrules.commands.new_facts_file import write_new_facts
from nsrules.commands.predict import Prediction, predict, question, read_questions
from nsrules.commands.score import Judgements, doubt, judge, read_facts
from nsrules.data import Dataset, load_data
from nsrules.errors import InputError
from nsrules.evaluation import Metrics, evaluate
from nsrules.predictors.base import Origin
from nsrules.rules.exports import FORMATS, export_facts
from nsrules.rules.listing import HornRules
from nsrules.settings import Settings, whole
from nsrules.util.display import Result, Results, counted
from nsrules.util.progress import log

Top = int | Literal["all"]
Relations = str | Sequence[str] | None


def top_limit(top: Top | None, name: str = "top") -> int | None:
    try:
        return None if top in ("all", None) else whole(1)(top)
    except ValueError as error:
        raise InputError(f"{name} must be all or {error}, got {top!r}.") from error


def _language(name: str) -> str:
    if name not in FORMATS:
        raise InputError(f"Rules and facts are exported as {', '.join(FORMATS)}; got {name!r}.")
    return name


class Model:
    """Made by `nsrules.learn` and `nsrules.load`. Entities and relations go by name, or by an unambiguous label.

    Where a method takes `data`, that graph stands in for the model's own: its entities may all be new.
    """

    def __init__(self, contents: storage.Contents) -> None:
        self.contents = contents
        hides_every_link = contents.record.get("hides_every_link", False)
        self._origin = Origin(contents.data, contents.learned, contents.settings, hides_every_link)
        self._calibration = Calibration(self._context(), contents.calibration)

    @property
    def method(self) -> str:
        return self.settings["method"]

    @property
    def settings(self) -> dict[str, Any]:
        """As they were resolved. Passed to `learn` with the same data, they replay the run."""
        return self.contents.settings

    @property
    def record(self) -> dict[str, Any]:
        """The run's figures and metrics: what `nsrules learn --json` prints."""
        return self.contents.record

    def __repr__(self) -> str:
        graph = self.contents.data.graph
        relations, facts = counted(len(self.contents.learned), "relation"), counted(graph.fact_count, "fact")
        return f"<nsrules.Model: {self.method} for {relations}, over {facts}>"

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Write the model folder, and return where it is.

        Without `force`, only an untouched model or an empty folder is replaced. The result of an interrupted run
        replaces nothing at all: if `path` is taken, it goes to PATH.interrupted.
        """
        self._calibration.fit_all()  # so that answering need not
        return storage.save(self.contents, path, force=force)

    def _context(self, data: Any = None) -> Context:
        own = self.contents.data
        dataset = own if data is None else load_data(data).under_relations(own.relations).with_fallback_labels(own)
        return Context(self.contents.predictor, dataset, self.contents.learned)

    def _held_out(self, split: str, data: Any) -> tuple[Dataset, np.ndarray]:
        if split not in ("valid", "test"):
            raise InputError(f"split must be valid or test, got {split!r}.")
        learned, dataset = self.contents.learned, self._context(data).data
        if data is not None and not len(getattr(dataset, split)):
            dataset = dataset.with_held_out(learned)
        facts = dataset.held_out(split, learned)
        if data is not None:
            seen = self.contents.data.trains_on(dataset, facts)
            if seen.any():
                log.warning("Not measuring on %s that the model trained on", counted(seen.sum(), f"{split} fact"))
            facts = facts[~seen]
        if not len(facts):
            raise InputError(
                f"There are no {split} facts to measure on. Name a folder of splits, or a larger graph, as data."
            )
        return dataset, facts

    def evaluate(self, split: str = "test", data: Any = None) -> Metrics:
        """Filtered ranking of every fact in the split, against all entities and in both directions."""
        dataset, facts = self._held_out(split, data)
        return evaluate(self.contents.predictor, dataset.train_graph, dataset.known, facts)

    def rules_by_relation(self, relation: Relations = None, top: Top = 6) -> Iterator[HornRules]:
        """As `rules`, one relation at a time."""
        return filter(
            None, self.contents.predictor.list_rules(self._origin, self._context().relations(relation), top_limit(top))
        )

    def anyburl_lines(self, relation: Relations = None, top: Top = "all") -> Iterator[str]:
        """The Horn rules as the lines of an AnyBURL rule file. What that format cannot hold is reported."""
        return self.contents.predictor.anyburl_lines(self._origin, self._context().relations(relation), top_limit(top))

    def export_rules(self, language: str, relation: Relations = None, top: Top = "all") -> str:
        """The Horn rules in prolog, sparql or cypher, under a comment that says what is left out."""
        return self.contents.predictor.export(
            self._origin, language, self._context().relations(relation), top_limit(top)
        )

    def export_facts(self, language: str) -> Iterator[str]:
        """The lines of the graph, in the form that those rules read."""
        return export_facts(self.contents.data.graph, _language(language))

    def rule_count(self) -> int:
        return self.contents.predictor.size(self._origin).rules

    def weight_legend(self) -> str:
        """Say what the `weight` of this model's rules means."""
        return self.contents.predictor.weight_legend()

    def rules(self, relation: Relations = None, top: Top = 6) -> HornRules:
        """Each relation's strongest plain Horn rules, then its exceptions, counted on the graph."""
        return HornRules(rule for rules in self.rules_by_relation(relation, top) for rule in rules)

    def patterns(self, relation: Relations = None, top: Top = "all") -> Results[Result]:
        """The rulebook's own rules, of which the Horn rules are the plain reading."""
        found: Results[Result] = Results()
        for chosen in self._context().relations(relation).tolist():
            found += self.contents.predictor.patterns(self._origin, chosen, top_limit(top))
        return found

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        top: Top = 10,
        include_known: bool = False,
        data: Any = None,
    ) -> Prediction:
        """Given two of head, relation and tail, rank the third. Facts that the graph holds are left out."""
        context = self._context(data)
        return next(
            predict(
                context, self._calibration, [question(context, head, relation, tail)], top_limit(top), include_known
            )
        )

    def predict_each(
        self, queries: Any, *, top: Top = 10, include_known: bool = False, data: Any = None, **reading: Any
    ) -> Iterator[Prediction]:
        """Answer a file or rows of triples, each with one "?", in their order. `reading` is as for `load_data`."""
        context = self._context(data)
        return predict(
            context, self._calibration, read_questions(context, queries, reading), top_limit(top), include_known
        )

    def explain(
        self, head: str, relation: str, tail: str, *, top: Top | None = None, paths: int = 3, data: Any = None
    ) -> Explanation:
        """The reasons for the tail's score. By default, enough of them to leave a remainder within 5% of it."""
        context = self._context(data)
        fact = context.fact(head, relation, tail)
        return explain(context, fact, top_limit(top), top_limit(paths, "paths") or 1000, whole=top == "all")

    def score(self, triples: Any = None, *, relation: Relations = None, data: Any = None, **reading: Any) -> Judgements:
        """Judge a file or rows of triples in their order; or, given none, the graph's own facts by doubt."""
        context = self._context(data)
        if triples is None:
            return doubt(context, self._calibration, context.relations(relation))
        if relation:
            raise InputError("Name either triples to score or relations of the graph, not both.")
        return judge(context, self._calibration, read_facts(context, triples, reading))

    def _new_facts(
        self, context: Context, relation: Relations, top: Top | None, least: float | None, heads: int | None
    ) -> Iterator[NewFact]:
        if least is not None and not 0 <= least <= 1:
            raise InputError(f"min_probability lies between 0 and 1, got {least}.")
        limit = top_limit(top if top is not None else 1000 if least is None else "all")
        return complete(
            context, self._calibration, context.relations(relation), limit, least, top_limit(heads, "heads")
        )

    def complete(
        self,
        relation: Relations = None,
        *,
        top: Top | None = None,
        min_probability: float | None = None,
        heads: int | None = None,
        data: Any = None,
    ) -> NewFacts:
        """The most plausible facts that no split holds: 1,000, or all that reach `min_probability`.

        `heads` asks only a sample of that many heads for each relation.
        """
        return NewFacts(self._new_facts(self._context(data), relation, top, min_probability, heads))

    def complete_to(
        self,
        out: str | os.PathLike[str],
        relation: Relations = None,
        *,
        top: Top | None = None,
        min_probability: float | None = None,
        heads: int | None = None,
        data: Any = None,
        force: bool = False,
    ) -> tuple[int, NewFacts]:
        """Stream those facts to a file in the format that its name ends in. Returns their number and the first few.

        Without `force`, only an earlier result that nobody has changed is replaced.
        """
        context = self._context(data)
        facts = self._new_facts(context, relation, top, min_probability, heads)
        return write_new_facts(facts, out, bool(context.data.entities.labels or context.data.relations.labels), force)

    def reliability(self) -> list[dict[str, float]]:
        """For the top ten answers to test queries, in ten bins: their number, mean probability and share true."""
        return self._calibration.reliability()

    def audit(self, split: str = "test", data: Any = None) -> Audit:
        """Replay the rules with no network, and set their ranking beside the model's."""
        dataset, facts = self._held_out(split, data)
        return audit(self.contents.predictor, self._origin, dataset, split, facts)


def load(path: str | os.PathLike[str], *, data: Any = None, aggregation: str | None = None) -> Model:
    """Open a model folder, or an AnyBURL rule file with the `data` to apply it to. No code in either is run.

    `aggregation` sets how mined rules combine: max, noisy-or, or noisy-or-N for the N best.
    """
    if Path(path).expanduser().is_file():
        contents = storage.load_rule_file(Path(path).expanduser(), data)
    elif data is not None:
        raise InputError("Only a rule file is opened with data. Give a model's methods their data instead.")
    else:
        contents = storage.load(path)
    if aggregation is not None:
        Settings.parse({"method": contents.settings["method"], "aggregation": aggregation})
        predictor = contents.predictor.with_aggregation(aggregation)
        settings = {**contents.settings, "aggregation": aggregation}
        contents = replace(contents, predictor=predictor, settings=settings, calibration={}, edited=True)
    return Model(contents)
