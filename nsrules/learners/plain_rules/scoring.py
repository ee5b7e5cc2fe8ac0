"""Apply plain rules: score all the candidates of a query, or score and rank the answers of many queries."""

from collections.abc import Iterator, Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from nsrules.evaluation import Ranks
from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import NONE, Queries, relation_runs
from nsrules.graph.scores import Scores, Unreached, cached_prior, finite
from nsrules.graph.steps import end_features, step_sources
from nsrules.kernels.bodies.family_batch import FamilyArrays, FamilyBatch, Priors, new_batch
from nsrules.kernels.bodies.family_ranks import AnswerRanks, rank_answers
from nsrules.kernels.bodies.family_scores import list_all
from nsrules.kernels.bodies.hubs import hub_rows, useful_product
from nsrules.kernels.bodies.masses import Targets, masses_at
from nsrules.learners.plain_rules.constants import ConstantIndex
from nsrules.learners.plain_rules.rules import ENDS, PriorTerm, RelationRules
from nsrules.predictors.base import Scored
from nsrules.predictors.ranked import Ranked
from nsrules.util.progress import Progress

_RANKING_BATCH_SIZE = 4096  # queries


class DirectedRules(NamedTuple):
    """A relation's rules, oriented for queries that ask for one end of its facts: the tail, or the head."""

    rules: RelationRules
    premises: list[Premise]  # read from the query's source to its answer
    families: FamilyArrays
    constants: ConstantIndex
    of_sources: list[PriorTerm]
    of_candidates: list[PriorTerm]


class PlainScorer(NamedTuple):
    """A model's rules, bound to one graph."""

    graph: Graph
    sections: Mapping[int, RelationRules]  # by relation
    hub_limit: int | None  # no path passes through an entity by a segment of more edges than this
    scores_training_facts: bool = False  # whether the queries' answers get the held-out weights of rules with constants

    def directed(self, asked: int) -> DirectedRules:
        """Return the rules for the query relation `asked`, which is r for the tails of r and R + r for its heads."""
        asks_head, relation = divmod(int(asked), len(self.graph.relations))
        rules = self.sections.get(relation, RelationRules())
        members = rules.members()
        families = FamilyArrays(
            of_rule=np.array([member.family for member in members]),
            gains=np.array([member.gain for member in members]),
            weights=rules.family_weights,
        )
        premises = [premise.reversed(self.graph) if asks_head else premise for premise in rules.premises()]
        of_sources = rules.priors_of(ENDS[not asks_head])
        of_candidates = rules.priors_of(ENDS[asks_head])
        constants = ConstantIndex.of(self.graph, rules.constants)
        return DirectedRules(rules, premises, families, constants, of_sources, of_candidates)

    def priors(self, directed: DirectedRules, queries: Queries) -> Priors:
        """Compute the prior terms of queries that all have the query relation of the `directed` rules."""
        queries.check(self.graph)
        of_ends = _prior_at_ends(self.graph, queries, directed.of_candidates)
        of_ends[:, 0] += directed.rules.itself
        of_sources = _prior_at_ends(self.graph, queries, directed.of_sources)[:, 0]
        return Priors(prior_sums(self.graph, directed.of_candidates).values, finite(of_ends), finite(of_sources))

    def _batch(self, queries: Queries, known: Graph | None) -> tuple[FamilyBatch, Unreached]:
        """Build the kernels' input for queries of one query relation. Also return the candidates' prior scores."""
        directed = self.directed(queries.relations[0])
        priors = self.priors(directed, queries)
        constants = directed.constants.tables(queries, self.scores_training_facts)
        batch = new_batch(
            self.graph,
            queries,
            directed.premises,
            directed.families,
            priors,
            self.hub_limit,
            known,
            constants=constants,
        )
        return batch, prior_sums(self.graph, directed.of_candidates)

    def scores(self, queries: Queries) -> Iterator[Scores]:
        """Yield the scores of all entities for each query, in order."""
        for rows in relation_runs(queries.relations):
            batch, unreached = self._batch(queries[rows], known=None)
            of_sources = batch.priors.of_sources.tolist()
            for of_source, (entities, scores, evidence) in zip(of_sources, list_all(self.graph, batch), strict=True):
                yield Scores(entities, finite(scores), evidence, unreached.shifted(of_source))

    def scores_of_answers(self, queries: Queries) -> Scored:
        """Score only the answers, which avoids taking each body's last step to all the other entities."""
        scored = Scored(np.empty(len(queries)), np.empty(len(queries)))
        for asked in np.unique(queries.relations).tolist():
            rows = np.flatnonzero(queries.relations == asked)
            scored.score[rows], scored.evidence[rows] = self._score_answers(self.directed(asked), queries[rows])
        return scored

    def _score_answers(self, directed: DirectedRules, queries: Queries) -> Scored:
        priors = self.priors(directed, queries)
        masses = self._masses_from_either_end(directed.premises, queries)
        evidence = (np.log1p(directed.rules.family_sums(masses)) * directed.families.weights).sum(axis=1)
        evidence += directed.constants.sums_at_answers(queries, self.scores_training_facts)
        of_answers = np.where(queries.sources == queries.answers, priors.of_ends[:, 0], priors.of_ends[:, 1])
        return Scored(finite(evidence + (of_answers + priors.of_sources)), evidence)

    def _masses_from_either_end(self, premises: list[Premise], queries: Queries) -> np.ndarray:
        """Return [B, M] the masses at the answers. A premise is walked backwards if only that way has rows of hubs."""
        backwards = [premise.reversed(self.graph) for premise in premises]
        is_reversed = self._have_rows(backwards, queries) & ~self._have_rows(premises, queries)
        masses = np.empty((len(queries), len(premises)))
        masses[:, ~is_reversed] = self._masses(list(compress(premises, ~is_reversed)), queries)
        if is_reversed.any():
            masses[:, is_reversed] = self._masses(list(compress(backwards, is_reversed)), queries.reversed(self.graph))
        return masses

    def _have_rows(self, premises: list[Premise], queries: Queries) -> np.ndarray:
        products = [useful_product(self.graph, premise, self.hub_limit, len(queries)) for premise in premises]
        return np.array([product is not None for product in products], bool)

    def _masses(self, premises: list[Premise], queries: Queries) -> np.ndarray:
        """Return [B, M] the masses at the answers. Queries that differ only in their answers share a walk."""
        rows, starts = queries.alike()
        walked = queries[rows[starts[:-1]]]
        hubs = hub_rows(self.graph, premises, self.hub_limit, len(queries))
        found = masses_at(self.graph, walked, Targets(starts, queries.answers[rows]), premises, self.hub_limit, hubs)
        return found.at_cells[rows.argsort()]

    def _places(self, known: Graph, queries: Queries, job: str | None, with_competitors: bool) -> AnswerRanks:
        """Compare each query's answer with the candidates whose facts are not in `known`."""
        order = np.lexsort([queries.sources, queries.relations])
        progress = Progress(job, len(queries)) if job else None
        places = AnswerRanks.blank(len(queries))
        for run in relation_runs(queries.relations[order], _RANKING_BATCH_SIZE):
            rows = order[run]
            found = rank_answers(self.graph, *self._batch(queries[rows], known), with_competitors)
            for column, values in zip(places, found, strict=True):
                column[rows] = values
            if progress:
                progress.advance(len(rows))
        finite(places.score)
        return places

    def ranks(self, known: Graph, queries: Queries, job: str | None) -> Ranks:
        """Rank each query's answer, with no fact hidden, among the candidates whose facts are not in `known`."""
        hiding_nothing = Queries.ask(queries.sources, queries.relations, queries.answers)
        places = self._places(known, hiding_nothing, job, with_competitors=False)
        return Ranks(places.better, places.tied, reached=places.evidence != 0)

    def ranked(self, known: Graph, queries: Queries, job: str | None) -> Ranked:
        """Rank each query's answer among the candidates not in `known`, and find the best competing answer."""
        places = self._places(known, queries, job, with_competitors=True)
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


def prior_sums(graph: Graph, priors: list[PriorTerm]) -> Unreached:
    """Return the sum of these prior terms for every entity."""

    def add_up() -> np.ndarray:
        values = np.zeros(len(graph.entities))
        for prior in priors:
            entities, degrees = step_sources(graph, prior.feature.step)
            values[entities] += prior.weight * prior.feature.of(degrees)
        return values

    return cached_prior(graph, ("plain rules", *priors), add_up)


def _prior_at_ends(graph: Graph, queries: Queries, priors: list[PriorTerm]) -> np.ndarray:
    """Return [B, 2] the sum of these terms for each query's source and answer, summed in the order of `prior_sums`."""
    if not queries.hidden.size:
        return prior_sums(graph, priors).values[np.column_stack([queries.sources, queries.answers])]
    features = end_features(graph, queries, [prior.feature for prior in priors])
    total = np.zeros((len(queries), 2))
    for column, prior in enumerate(priors):
        total += prior.weight * features[..., column]
    return total
