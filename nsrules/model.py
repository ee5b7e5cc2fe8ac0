"""`Model`, the public interface to a learned model, and `load`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nsrules import storage
from nsrules.commands.audit import Audit, audit
from nsrules.commands.complete import NewFact, NewFacts, complete, scope_of
from nsrules.commands.evaluate import (
    cross_validated,
    trains_on,
    with_classification,
    with_evaluation_table,
    without_added_facts,
)
from nsrules.commands.explain import Explanation, explain
from nsrules.commands.new_facts_file import SUFFIXES, write_new_facts
from nsrules.commands.predict import Prediction, Predictions, predict, question, read_questions
from nsrules.commands.score import Judgements, doubt, judge, read_facts
from nsrules.commands.update.apply import UpdateRequest, texts_of_rules, update
from nsrules.commands.update.reminders import Reminders
from nsrules.commands.update.summary import Update
from nsrules.data import Dataset, load_data
from nsrules.data.attributes.preparation import with_fallback_values
from nsrules.data.candidate_lists import allowed_answers
from nsrules.errors import InputError
from nsrules.evaluation import Metrics, RankingProtocol, evaluate
from nsrules.graph import Graph
from nsrules.learners.plain_rules.sql.attributes import unambiguous_rows
from nsrules.learners.plain_rules.sql.tables import table_statements
from nsrules.predictors.base import Origin
from nsrules.predictors.context import Context
from nsrules.predictors.reasons import Reason
from nsrules.probability.calibration import Calibration
from nsrules.probability.reliability import reliability
from nsrules.rules.exports import FORMATS, export_facts
from nsrules.rules.listing import SORTS, HornRules
from nsrules.settings import Settings, integer_parser
from nsrules.util.display import Result, Results, counted
from nsrules.util.files import check_output_file
from nsrules.util.progress import log

Top = int | Literal["all"]
Relations = str | Sequence[str] | None

_DEFAULT_NEW_FACTS = 1000  # the default `top` of `complete`
# Saving fits the probability calibration, so that inference need not. Relations that do not fit in this estimated
# time are calibrated on first use.
_CALIBRATION_SECONDS = 20.0
_MAX_PATHS = 1000  # the maximum number of paths per reason, even with paths="all"


def top_limit(top: Top | None, name: str = "top") -> int | None:
    """Validate the argument called `name`, which is a count or "all". Return the count, or None for no limit."""
    if top in ("all", None):
        return None
    try:
        return integer_parser(1)(top)
    except ValueError as error:
        raise InputError(f"{name} must be all or {error}, got {top!r}.") from error


def _find_relations(names: Relations, data: Dataset) -> list[int]:
    """Return the ids of one or more relations, which the model need not have learned."""
    if isinstance(names, str):
        names = [names]
    return [data.relations.find(name) for name in names or []]


def _allowed_entities(candidates: Any, data: Dataset) -> np.ndarray | None:
    allowed = allowed_answers(candidates, data)
    if allowed is None:
        return None
    if not len(allowed.entities):
        raise InputError("The candidates are all relations, where entities are needed. Choose those with --relation.")
    return allowed.entities


class Model:
    """A learned model with its graph, made by `nsrules.learn`, `nsrules.load` or `Model.from_module`.

    Entities and relations are given by name or by an unambiguous label. The methods share these parameters:

    - `relation` selects one or more learned relations. Where it is optional, the default is all of them.
    - `top` is the maximum number of results per query or relation, or "all".
    - `data` is a graph to use in place of the model's own, in any form that `load_data` takes. Its entities may all
      be new. `attributes` is a table of their attribute values.
    - `split` is "valid" or "test".
    - `candidates` restricts the answers. It is a list of names or labels, or a file with one per line.
    """

    def __init__(self, contents: storage.Contents) -> None:
        self.contents = contents
        self._predictor = contents.predictor
        hides_every_link = contents.record.get("hides_every_link", False)
        self._origin = Origin(contents.data, contents.learned, contents.settings, hides_every_link)
        self._calibration = Calibration(self._context(), contents.calibration)
        self.changes: Update | None = None  # what `update` did, if it returned this model
        self.reminders = Reminders()

    @classmethod
    def from_module(cls, module: Any, data: Any, *, ignore_fact_weights: bool = False) -> "Model":
        """Make a model from the current weights of a trained `Drum`, `NeuralLP` or `SignedDrum`, in evaluation mode.

        `data` is what the `module` was trained on: a `Graph`, or any form that `load_data` takes. No facts are held out
        of it. A module that overrides the model's equation is rejected. So is one that has been given fact weights,
        unless `ignore_fact_weights` is set.
        """
        from nsrules.learners.from_module import outcome_of  # imports torch, which inference does not need

        dataset = Dataset.of_graph(data) if isinstance(data, Graph) else load_data(data)
        outcome, relations = outcome_of(module, dataset, ignore_fact_weights)
        return cls(storage.Contents(outcome.predictor, dataset, relations, outcome.settings, outcome.record))

    @property
    def method(self) -> str:
        """The name of the method that learned the model."""
        return self.settings["method"]

    @property
    def settings(self) -> dict[str, Any]:
        """The settings with all defaults resolved. Passed to `learn` with the same data, they reproduce the run."""
        return self.contents.settings

    @property
    def record(self) -> dict[str, Any]:
        """The run's statistics and metrics, as `nsrules learn --json` prints them."""
        return self.contents.record

    def __repr__(self) -> str:
        graph = self.contents.data.graph.stated
        relations = counted(len(self.contents.learned), "relation")
        facts = counted(graph.fact_count, "fact")
        return f"<nsrules.Model: {self.method} for {relations}, over {facts}>"

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Write the model folder, and return its path.

        Without `force`, saving replaces only an empty folder, an unedited model, or the edited model that this one was
        loaded from. It never replaces the folder that the model was loaded from if that has changed since. The result
        of an interrupted run replaces nothing: if `path` is taken, it is saved as PATH.interrupted.
        """
        if not self.record.get("interrupted"):
            self._calibration.fit_within(_CALIBRATION_SECONDS)
            self.contents.predictor.precompute(self._origin)
        return storage.save(self.contents, path, force=force)

    def update(
        self,
        *,
        add_facts: Any = None,
        remove_facts: Any = None,
        add_held_out: bool = False,
        add_rule: Any = None,
        remove_rule: Any = None,
        attributes: Any = None,
        names: Any = None,
        **reading: Any,
    ) -> "Model":
        """Return a changed copy of the model, without retraining. The copy's `changes` describe what was done.

        `add_facts` and `remove_facts` take any form that `load_data` does, or a list of paths, and `reading` holds
        keywords of `load_data` for both. `add_held_out` lets predictions use the valid and test facts too. `attributes`
        and `names` add or replace attribute values and labels, in any form that `load_data` takes.

        `add_rule` takes one or more rules as `rules` prints or returns them, and `remove_rule` also takes their ids.
        Both need a plain-rules model, and refit the weights and probabilities of the affected relations.
        """
        request = UpdateRequest(
            add_facts=add_facts,
            remove_facts=remove_facts,
            add_held_out=add_held_out,
            attributes=attributes,
            names=names,
            add_rule=texts_of_rules(add_rule),
            remove_rule=texts_of_rules(remove_rule),
            reading=reading,
        )
        contents, changes = update(self.contents, request)
        updated = Model(contents)
        updated.changes = changes
        return updated

    def _context(self, data: Any = None, attributes: Any = None) -> Context:
        """Pair the predictor with the given `data`, or by default with the model's own."""
        dataset = self.contents.data
        if data is not None:
            given = load_data(data, attributes=attributes, like=dataset)
            given = given.with_entities(self._predictor.concluded_entities(given))
            given = with_fallback_values(given, dataset, self._predictor.tested_attributes())
            dataset = given.under_relations(dataset.relations).with_fallback_labels(dataset)
            dataset = dataset.with_negatives_of(self.contents.data).excluding(self.contents.data.excluded)
        elif attributes is not None:
            raise InputError("attributes goes with data. For the model's own graph, use model.update(attributes=...).")
        return Context(self._predictor, dataset, self.contents.learned, learned_from=self.contents.data)

    def _inference_context(self, data: Any, attributes: Any) -> Context:
        """Return `_context`, and warn if the user has given facts that the predictions will not use."""
        context = self._context(data, attributes)
        if data is None:
            self.reminders.about_own(context.data)
        else:
            self.reminders.about_other(self.contents.data, context.data)
        return context

    def _relation_ids(self, relation: Relations) -> np.ndarray:
        return self._context().relations(relation)

    def _to_evaluate(self, split: str, data: Any, attributes: Any) -> "Model":
        """Return the model to evaluate. Without `data`, it has the table's facts, and lacks those added by updates."""
        if split not in ("valid", "test"):
            raise InputError(f"split must be valid or test, got {split!r}.")
        if data is not None:
            return self
        contents = self.contents if attributes is None else with_evaluation_table(self.contents, attributes, split)
        return Model(without_added_facts(contents))

    def _needs_folds(self, split: str) -> bool:
        """Tell whether the model was fitted to all its labels, and has no facts in the `split` to be measured on."""
        relations = getattr(self.contents.data, split)[:, 1]
        return self.record.get("cross_validated", False) and not np.isin(relations, self.contents.learned).any()

    def _held_out(self, split: str, data: Any, attributes: Any) -> tuple[Dataset, np.ndarray]:
        """Return the dataset to evaluate on, and the facts [F, 3] of its `split` that the model never trained on."""
        learned = self.contents.learned
        dataset = self._context(data, None if data is None else attributes).data
        if data is not None and not len(getattr(dataset, split)):
            dataset = dataset.with_held_out(learned)
        facts = dataset.held_out(split, learned)
        if data is not None:
            seen = trains_on(self.contents, dataset, facts)
            if seen.any():
                log.warning("Not measuring on %s that the model trained on", counted(seen.sum(), f"{split} fact"))
            facts = facts[~seen]
        if not len(facts) and self.record.get("cross_validated"):
            raise InputError(
                f"There are no {split} facts to measure on, since the rules were fitted to all these labels. "
                "Give the classes of other entities with --attributes, or another graph with --data."
            )
        if not len(facts):
            raise InputError(
                f"There are no {split} facts to measure on. Name a folder of splits, or a larger graph, as data. "
                "A rule file needs the folder: make one with `nsrules split`, and take the rules from its training "
                "facts alone, since rules counted on a whole file have seen whatever is held out of it."
            )
        return dataset, facts

    def evaluate(
        self,
        split: str = "test",
        data: Any = None,
        *,
        attributes: Any = None,
        candidates: Any = None,
        side: str = "both",
    ) -> Metrics:
        """Rank the head and the tail of every fact in the split against all entities, with known answers filtered.

        `side="tail"` or `"head"` ranks only that side. With `candidates`, queries whose answer is not a candidate are
        skipped. If the split has negatives, the result also has `auc`, `average_precision` and `accuracy`.

        Without `data`, `attributes` may be a labelled test set: a table with a column of the classes that the model
        predicts. Facts that `update` added are neither used by rules nor filtered. To evaluate on a changed graph, pass
        it as `data`.

        A classifier that was fitted to all its labels has no validation facts, and may have no test facts. For such a
        split, the result is that of cross-validation, which learns the model again for each fold.
        """
        model = self._to_evaluate(split, data, attributes)
        if data is None and model._needs_folds(split):
            allowed = _allowed_entities(candidates, model.contents.data)
            return cross_validated(model.contents, split, RankingProtocol(side, allowed))
        dataset, facts = model._held_out(split, data, attributes)
        protocol = RankingProtocol(side, _allowed_entities(candidates, dataset))
        metrics = evaluate(model._predictor, dataset.train_graph, dataset.known, facts, protocol=protocol)
        negatives = dataset.test_negatives if split == "test" else dataset.negatives
        context = replace(model._context(), data=dataset, training=True)
        return with_classification(metrics, context, model._calibration, facts, negatives)

    def rules(self, relation: Relations = None, top: Top = 6, sort: str = "share") -> HornRules:
        """List each relation's best Horn rules, then its exceptions, with their counts on the graph.

        `sort` is "share" for those that matter most to the model, "confidence" for those that are most often right by
        `typed_confidence`, or "support".
        """
        return HornRules(rule for rules in self.rules_by_relation(relation, top, sort) for rule in rules)

    def rules_by_relation(self, relation: Relations = None, top: Top = 6, sort: str = "share") -> Iterator[HornRules]:
        """Yield what `rules` lists, one relation at a time. Relations without rules are skipped."""
        if sort not in SORTS:
            raise InputError(f"sort must be one of {', '.join(SORTS)}, got {sort!r}.")
        listed = self._predictor.list_rules(self._origin, self._relation_ids(relation), top_limit(top), sort)
        return (rules for rules in listed if rules)

    def patterns(self, relation: Relations = None, top: Top = "all") -> Results[Result]:
        """List signed DRUM's own rules, which its Horn rules only approximate."""
        found: Results[Result] = Results()
        for chosen in self._relation_ids(relation).tolist():
            found += self._predictor.patterns(self._origin, chosen, top_limit(top))
        return found

    def rule_count(self) -> int:
        """Return the number of rules in the model; for DRUM and Neural-LP, the number of extracted rules."""
        return self._predictor.size(self._origin).rules

    def legend(self) -> str:
        """Return the legend for the columns of `rules`, other than support and confidence."""
        return self._predictor.legend()

    def anyburl_lines(self, relation: Relations = None, top: Top = "all") -> Iterator[str]:
        """Yield the Horn rules as the lines of an AnyBURL rule file. Whatever that format cannot express is logged."""
        return self._predictor.anyburl_lines(self._origin, self._relation_ids(relation), top_limit(top))

    def export_rules(self, language: str, relation: Relations = None, top: Top = "all") -> str:
        """Write the Horn rules in the `language` prolog, sparql or cypher, or the whole model in sql."""
        relations = self._relation_ids(relation)
        if language != "sql":
            return self._predictor.export(self._origin, language, relations, top_limit(top))
        if top_limit(top) is not None:
            raise InputError(
                "The SQL query is the whole model, so it takes no top. Learn with --rules for fewer rules."
            )
        return self._predictor.sql(self._origin, relations, self._calibration.curve)

    def export_facts(self, language: str) -> Iterator[str]:
        """Yield the lines of the graph, in the form that the rules exported in that `language` read."""
        if language == "sql":
            return table_statements(self.contents.data.graph.stated)
        if language not in FORMATS:
            raise InputError(f"Facts are exported as {', '.join(FORMATS)} or sql; got {language!r}.")
        return export_facts(self.contents.data.graph.stated, language)

    def attribute_rows(self) -> Iterator[tuple[str, str, str]]:
        """Yield each attribute value as the strings (entity, attribute, value), as the SQL query reads them."""
        return unambiguous_rows(self.contents.data.attributes, self.contents.data.entities)

    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        *,
        top: Top = 10,
        include_known: bool = False,
        candidates: Any = None,
        data: Any = None,
        attributes: Any = None,
    ) -> Prediction:
        """Given two of `head`, `relation` and `tail`, rank the candidates for the third.

        Facts that are already in the graph are left out. With `include_known` they are kept, and each is scored with
        itself hidden from the graph. Triples that are known to be false are always left out. If the relation sorts
        its heads into classes, each answer also has a `class_probability`.
        """
        context = self._inference_context(data, attributes)
        asked = question(context, head, relation, tail)
        allowed = allowed_answers(candidates, context.data)
        (prediction,) = predict(context, self._calibration, [asked], top_limit(top), include_known, allowed)
        return prediction

    def predict_each(
        self,
        queries: Any,
        *,
        top: Top = 10,
        include_known: bool = False,
        candidates: Any = None,
        data: Any = None,
        attributes: Any = None,
        **reading: Any,
    ) -> Predictions:
        """Answer `queries`, a file or rows of triples that each hold one "?", in their order.

        `include_known` is as for `predict`, and `reading` holds keywords of `load_data` for the file. A query with
        an unknown name gets an `error` and no answers. The result is an iterator, which also has `to_pandas`.
        """
        context = self._inference_context(data, attributes)
        questions = read_questions(context, queries, reading)
        allowed = allowed_answers(candidates, context.data)
        answer_all = partial(predict, context, self._calibration, questions, top_limit(top), include_known, allowed)
        return Predictions(answer_all)

    def explain(
        self,
        head: str,
        relation: str,
        tail: str,
        *,
        top: Top | None = None,
        paths: int | None = None,
        via: Relations = None,
        data: Any = None,
        attributes: Any = None,
    ) -> Explanation:
        """Return the `top` reasons for the fact's score as a tail prediction, each with its `paths` strongest paths.

        By default there are enough reasons to explain the score to within 5%, with three paths each, and the
        explanation prints only the main ones. `via` keeps only the rules that name one of those relations.
        """
        context = self._inference_context(data, attributes)
        fact = context.fact(head, relation, tail)
        cited = None if paths is None else top_limit(paths, "paths") or _MAX_PATHS
        through = _find_relations(via, context.data)
        return explain(context, self._calibration, fact, top_limit(top), cited, top == "all", through)

    def reasons(self, head: str, relation: str, tail: str) -> Iterator[Reason]:
        """Yield `explain`'s reasons lazily, the largest first, with one path each."""
        context = self._context()
        for contribution in context.reasons(context.fact(head, relation, tail), paths=1):
            yield contribution.make_reason()

    def score(
        self,
        triples: Any = None,
        *,
        relation: Relations = None,
        top: Top = "all",
        data: Any = None,
        attributes: Any = None,
        **reading: Any,
    ) -> Judgements:
        """Score `triples`, a file or rows, in order. `reading` holds keywords of `load_data` for the file.

        A triple with an unknown name gets a row that holds only its names and an `error`. Without `triples`, score the
        graph's own facts, and return the `top` most doubtful for each verdict.
        """
        context = self._inference_context(data, attributes)
        if triples is None:
            return doubt(context, self._calibration, context.relations(relation), top_limit(top))
        if top_limit(top) is not None:
            raise InputError("top is for the graph's own facts; every triple that is given is scored.")
        if relation:
            raise InputError("Name either triples to score or relations of the graph, not both.")
        return judge(context, self._calibration, read_facts(context, triples, reading))

    def _new_facts(
        self,
        context: Context,
        relation: Relations,
        *,
        top: Top | None = None,
        min_probability: float | None = None,
        per_head: int | None = None,
        per_tail: int | None = None,
        except_: Relations = None,
        heads: int | None = None,
        candidates: Any = None,
        side: str = "tail",
        no_mirrors: bool = False,
    ) -> Iterator[NewFact]:
        if min_probability is not None and not 0 <= min_probability <= 1:
            raise InputError(f"min_probability lies between 0 and 1, got {min_probability}.")
        if top is None and min_probability is None:
            top = _DEFAULT_NEW_FACTS
        relations = np.setdiff1d(context.relations(relation), _find_relations(except_, context.data))
        if not len(relations):
            raise InputError("--except leaves no relation to complete.")
        scope = scope_of(
            context,
            _allowed_entities(candidates, context.data),
            side,
            with_mirrors=not no_mirrors,
            heads=top_limit(heads, "heads"),
            per_head=top_limit(per_head, "per_head"),
            per_tail=top_limit(per_tail, "per_tail"),
        )
        return complete(context, self._calibration, relations, top_limit(top), min_probability, scope)

    def complete(
        self,
        relation: Relations = None,
        *,
        top: Top | None = None,
        min_probability: float | None = None,
        per_head: int | None = None,
        per_tail: int | None = None,
        except_: Relations = None,
        heads: int | None = None,
        candidates: Any = None,
        side: str = "tail",
        no_mirrors: bool = False,
        data: Any = None,
        attributes: Any = None,
    ) -> NewFacts:
        """Return the `top` most probable facts that are in no split.

        The default is 1,000 facts, or all that reach `min_probability` if that is given. A fact is skipped if the list
        already has `per_head` facts with its head, or `per_tail` with its tail. `except_` leaves out one or more
        relations. `heads` limits the search to a sample of that many heads per relation. `candidates` restricts the
        `side` "tail", "head" or "both". `no_mirrors` leaves out facts that only reverse a stated one. Triples known to
        be false are never returned.
        """
        facts = self._new_facts(
            self._inference_context(data, attributes),
            relation,
            top=top,
            min_probability=min_probability,
            per_head=per_head,
            per_tail=per_tail,
            except_=except_,
            heads=heads,
            candidates=candidates,
            side=side,
            no_mirrors=no_mirrors,
        )
        return NewFacts(facts)

    def complete_to(
        self,
        out: str | os.PathLike[str],
        relation: Relations = None,
        *,
        data: Any = None,
        attributes: Any = None,
        force: bool = False,
        **options: Any,
    ) -> tuple[int, NewFacts]:
        """Write the facts of `complete` to `out`, in the format of its suffix. Return their number and the first few.

        The `options` are those of `complete`. Without `force`, an existing file is replaced only if it is an unedited
        earlier result.
        """
        check_output_file(out, SUFFIXES, force)  # before any data is read
        context = self._inference_context(data, attributes)
        facts = self._new_facts(context, relation, **options)
        has_labels = bool(context.data.entities.labels or context.data.relations.labels)
        return write_new_facts(facts, out, has_labels, force)

    def reliability(self) -> list[dict[str, float]]:
        """Return a reliability diagram: each probability bin's estimated size, mean probability and share of facts."""
        return reliability(self._context(), self._calibration)

    def audit(self, split: str = "test", data: Any = None, *, attributes: Any = None) -> Audit:
        """Rank the split with the extracted rules alone, and compare that ranking with the model's."""
        model = self._to_evaluate(split, data, attributes)
        dataset, facts = model._held_out(split, data, attributes)
        return audit(model._predictor, model._origin, dataset, split, facts)


def load(path: str | os.PathLike[str], *, data: Any = None, aggregation: str | None = None) -> Model:
    """Open a model folder, or an AnyBURL rule file with the `data` to apply it to. No code in either is run.

    `aggregation` sets how mined rules combine: max, noisy-or, or noisy-or-N for the N best.
    """
    contents = storage.load(path, data)
    if aggregation is not None:
        Settings.parse({"method": contents.settings["method"], "aggregation": aggregation})
        predictor = contents.predictor.with_aggregation(aggregation)
        settings = {**contents.settings, "aggregation": aggregation}
        contents = replace(contents, predictor=predictor, settings=settings, calibration={}, edited=True)
    return Model(contents)
