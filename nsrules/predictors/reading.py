"""Each kind of model as plain Horn rules."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from nsrules.data import Dataset
from nsrules.kernels.clauses import CONSTANT, END, HEAD
from nsrules.predictors.attention import Attention
from nsrules.predictors.horn import Weighted, read_off
from nsrules.predictors.mined import MinedRules
from nsrules.predictors.reasoner import Reasoner
from nsrules.predictors.rulebook.distil import distil
from nsrules.predictors.rulebook.rulebook import Rulebook
from nsrules.predictors.scorers import Learned
from nsrules.rules.anyburl_file import rule_lines
from nsrules.rules.clauses import Clause, chain_clause
from nsrules.rules.listing import HornRules, count_rules
from nsrules.util.display import counted
from nsrules.util.progress import Progress, log


@dataclass(eq=False)
class Reading:
    scorer: Learned
    data: Dataset
    hides_every_link: bool
    _chains: dict[int, list[Weighted]] = field(default_factory=dict)

    def chains(self, relations: np.ndarray) -> Iterator[tuple[int, list[Weighted]]]:
        """A model's chain rules, read off the training graph so that held-out facts can measure them."""
        scorer, graph, progress = self.scorer, self.data.train_graph, Progress("Reading off relations", len(relations))
        for relation in relations.tolist():
            if relation not in self._chains:
                if isinstance(scorer, Rulebook):
                    self._chains[relation] = distil(scorer, graph, relation, self.hides_every_link)
                elif isinstance(scorer, Attention):
                    self._chains[relation] = read_off(scorer, graph, relation)
                elif isinstance(scorer, Reasoner):
                    self._chains[relation] = list(scorer.rules.get(relation, ()))
            yield relation, self._chains[relation]
            progress.advance()

    def _mined(self, scorer: MinedRules, relation: int, limit: int | None) -> np.ndarray:
        """The positions of a relation's rules, by the strength that their own counts give them."""
        own = np.flatnonzero(scorer.rows[:, HEAD] % len(self.data.relations) == relation)
        strength = scorer.confidences[own] * scorer.correct[own] ** 2 / np.maximum(scorer.predictions[own], 1)
        return own[np.argsort(-strength, kind="stable")[:limit]]

    def listed(self, relations: np.ndarray, limit: int | None) -> Iterator[HornRules]:
        """Each relation's strongest rules, counted on the graph."""
        scorer, graph = self.scorer, self.data.graph
        if not isinstance(scorer, MinedRules):
            for relation, rules in self.chains(relations):
                weighted = [(chain_clause(relation, rule.body), rule.weight) for rule in rules]
                yield count_rules(graph, relation, weighted).strongest(limit)
            return
        progress = Progress("Counting relations", len(relations))
        for relation in relations.tolist():
            chosen = self._mined(scorer, relation, limit and 20 * limit)  # sampled counts misjudge strength
            constants = scorer.rows[chosen][:, [CONSTANT, END]]
            chosen = chosen[(constants < len(graph.entities)).all(axis=1)]  # a file's constants may be absent
            found = zip(
                map(Clause.from_row, scorer.rows[chosen].tolist()), scorer.confidences[chosen].tolist(), strict=True
            )
            yield count_rules(graph, relation, list(found), scorer.identity).strongest(limit)
            progress.advance()

    def count(self, relations: np.ndarray) -> int:
        """How many rules the model holds; for DRUM and Neural-LP, how many are read off."""
        if isinstance(self.scorer, MinedRules):
            return len(self.scorer.rows)
        if isinstance(self.scorer, Rulebook):
            return self.scorer.rule_count()
        return sum(
            bool(rule.tail_weight) + bool(rule.head_weight) for _, rules in self.chains(relations) for rule in rules
        )

    def anyburl_lines(self, relations: np.ndarray, limit: int | None) -> Iterator[str]:
        scorer = self.scorer
        if isinstance(scorer, MinedRules):
            chosen = np.concatenate([self._mined(scorer, relation, limit) for relation in relations])
            columns = (
                map(Clause.from_row, scorer.rows[chosen].tolist()),
                scorer.predictions[chosen].tolist(),
                scorer.correct[chosen].tolist(),
            )
            return rule_lines(zip(*columns, strict=True), scorer.entities, self.data.relations)
        rules = [rule for some in self.listed(relations, limit) for rule in some]
        exceptions = counted(sum(rule.exception for rule in rules), "exception")
        log.warning(
            "AnyBURL's format holds counts alone: the learned weights, any prior and %s are left out", exceptions
        )
        figures = ((rule.clause, rule.predictions, rule.support) for rule in rules if not rule.exception)
        return rule_lines(figures, self.data.entities, self.data.relations)
