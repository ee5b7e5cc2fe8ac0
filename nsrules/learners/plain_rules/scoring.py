"""Scoring by plain rules: all the candidates of a query, or the scores and the ranks of many answers."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import Ranks
from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import NONE, Queries
from nsrules.graph.scores import Scores, Unreached, finite, kept_prior
from nsrules.graph.steps import end_features, owners_of
from nsrules.kernels.bodies.family_batch import Batch, Families, Priors, new_batch
from nsrules.kernels.bodies.family_ranks import Places, rank_answers
from nsrules.kernels.bodies.family_scores import list_all
from nsrules.kernels.bodies.masses import Targets, masses_at
from nsrules.learners.plain_rules.rules import ENDS, Prior, RelationRules
from nsrules.predictors.base import Scored
from nsrules.predictors.ranked import Ranked
from nsrules.util.progress import Progress

_RANKED_AT_ONCE = 4096  # queries


class End(NamedTuple):
    """A relation's rules, as they are applied when one end of its facts is asked for."""

    rules: RelationRules
    premises: list[Premise]  # from the query's source on
    families: Families
    of_sources: list[Prior]
    of_candidates: list[Prior]


class Scoring(NamedTuple):
    """A model's rules over one graph."""

    graph: Graph
    sections: Mapping[int, RelationRules]  # by relation
    widest: int | None  # the cut at hubs

    def end(self, asked: int) -> End:
        """Return the rules that answer a query relation, which is R + r where the heads of r are asked for."""
        asks_head, relation = divmod(int(asked), len(self.graph.relations))
        rules = self.sections.get(relation, RelationRules())
        members = rules.members()
        families = Families(
            of_rule=np.array([member.family for member in members]),
            gains=np.array([member.gain for member in members]),
            weights=np.array([family.weight for family in rules.families]),
        )
        premises = [premise.reversed(self.graph) if asks_head else premise for premise in rules.premises()]
        return End(rules, premises, families, rules.priors_of(ENDS[not asks_head]), rules.priors_of(ENDS[asks_head]))

    def priors(self, end: End, queries: Queries) -> Priors:
        """Work out the prior terms for queries that all ask for this end."""
        queries.check(self.graph)
        of_ends = _prior_at_ends(self.graph, queries, end.of_candidates)
        of_ends[:, 0] += end.rules.itself
        constants = _prior_at_ends(self.graph, queries, end.of_sources)[:, 0]
        return Priors(prior_sums(self.graph, end.of_candidates).values, finite(of_ends), finite(constants))

    def _batch(self, queries: Queries, known: Graph | None) -> tuple[Batch, Unreached]:
        """Lay out queries that ask for the same end of the same relation. Also return the candidates' priors."""
        end = self.end(queries.relations[0])
        batch = new_batch(
            self.graph, queries, end.premises, end.families, self.priors(end, queries), self.widest, known
        )
        return batch, prior_sums(self.graph, end.of_candidates)

    def scores(self, queries: Queries) -> Iterator[Scores]:
        """Yield the scores of all entities for each query, in order."""
        for rows in _runs(queries.relations, len(queries)):
            batch, unreached = self._batch(queries[rows], known=None)
            constants = batch.priors.constants.tolist()
            for constant, (entities, scores, evidence) in zip(constants, list_all(self.graph, batch), strict=True):
                yield Scores(entities, finite(scores), evidence, unreached.shifted(constant))

    def scores_of_answers(self, queries: Queries) -> Scored:
        """Take the masses at the answers alone, which spares each body's last step to all the other entities."""
        scored = Scored(np.empty(len(queries)), np.empty(len(queries)))
        for asked in np.unique(queries.relations).tolist():
            rows = np.flatnonzero(queries.relations == asked)
            scored.score[rows], scored.evidence[rows] = self._scores_at_one_end(self.end(asked), queries[rows])
        return scored

    def _scores_at_one_end(self, end: End, queries: Queries) -> Scored:
        priors = self.priors(end, queries)
        rows, starts = queries.alike()
        targets = Targets(starts, queries.answers[rows])
        masses = masses_at(self.graph, queries[rows[starts[:-1]]], targets, end.premises, self.widest).at_cells
        evidence = np.empty(len(queries))
        evidence[rows] = end.rules.contributions(masses).sum(axis=1)
        of_answers = np.where(queries.sources == queries.answers, priors.of_ends[:, 0], priors.of_ends[:, 1])
        return Scored(finite(evidence + (of_answers + priors.constants)), evidence)

    def _places(self, known: Graph, queries: Queries, job: str | None, with_rivals: bool) -> Places:
        """Compare each query's answer with the candidates that `known` does not hold."""
        order = np.lexsort([queries.sources, queries.relations])
        progress = Progress(job, len(queries)) if job else None
        places = Places.blank(len(queries))
        for run in _runs(queries.relations[order], _RANKED_AT_ONCE):
            rows = order[run]
            found = rank_answers(self.graph, *self._batch(queries[rows], known), with_rivals)
            for column, values in zip(places, found, strict=True):
                column[rows] = values
            if progress:
                progress.advance(len(rows))
        finite(places.score)
        return places

    def ranks(self, known: Graph, queries: Queries, job: str | None) -> Ranks:
        """Rank each query's answer, with nothing hidden, among the candidates that `known` does not hold."""
        hiding_nothing = Queries.ask(queries.sources, queries.relations, queries.answers)
        places = self._places(known, hiding_nothing, job, with_rivals=False)
        return Ranks(places.better, places.tied, reached=places.evidence != 0)

    def ranked(self, known: Graph, queries: Queries, job: str | None) -> Ranked:
        """Compare each query's answer with the candidates that `known` does not hold, and find the best of those."""
        places = self._places(known, queries, job, with_rivals=True)
        return Ranked(
            score=places.score,
            evidence=places.evidence,
            rank=1 + places.better,
            log_share=places.score - places.log_total,
            rival=np.where(places.rival == NONE, 0, places.rival),
            rival_score=places.rival_score,
            rival_evidence=places.rival_evidence,
            rival_log_share=places.rival_score - places.log_total,
        )


def _runs(relations: np.ndarray, longest: int) -> Iterator[slice]:
    """Cut queries into runs that have one relation, and are at most so long."""
    bounds = [0, *(np.flatnonzero(np.diff(relations)) + 1).tolist(), len(relations)]
    for first, last in pairwise(bounds):
        for start in range(first, last, max(longest, 1)):
            yield slice(start, min(start + longest, last))


def prior_sums(graph: Graph, priors: list[Prior]) -> Unreached:
    """Return the sum of these prior terms for every entity."""

    def add_up() -> np.ndarray:
        values = np.zeros(len(graph.entities))
        for prior in priors:
            entities, degrees = owners_of(graph, prior.feature.step)
            values[entities] += prior.weight * prior.feature.of(degrees)
        return values

    return kept_prior(graph, ("plain rules", *priors), add_up)


def _prior_at_ends(graph: Graph, queries: Queries, priors: list[Prior]) -> np.ndarray:
    """Return [B, 2] the sum of these terms for each query's source and answer, added up as `prior_sums` does."""
    if not queries.hidden.size:
        return prior_sums(graph, priors).values[np.column_stack([queries.sources, queries.answers])]
    features = end_features(graph, queries, [prior.feature for prior in priors])
    total = np.zeros((len(queries), 2))
    for column, prior in enumerate(priors):
        total += prior.weight * features[..., column]
    return total
