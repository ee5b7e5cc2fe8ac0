"""Find a relation's highest-scoring new facts under plain rules, exactly, by branch and bound.

A fact has the same score from both ends, so queries start from the end that has fewer entities. Each of those *sources*
has an upper bound on the scores of its facts. Sources are queried in descending order of their bounds, until no
remaining bound reaches the *floor*: the score that a fact needs to be among the best found so far.

A rule with many wildcard steps reaches most of the graph, and is expensive to walk. So sources are screened first: only
the cheap rules are walked, and the expensive ones are replaced by their upper bounds.
"""

from collections.abc import Iterator

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.scores import finite
from nsrules.kernels.bodies.family_batch import FamilyArrays, Priors, new_batch
from nsrules.kernels.bodies.family_scores import list_best
from nsrules.kernels.bodies.whole_graph import mass_upper_bounds
from nsrules.learners.plain_rules.scoring import PlainScorer, prior_sums
from nsrules.predictors.tails import RunningBest, TailRequest, Tails
from nsrules.util.progress import Progress

_INITIAL_BATCH_SIZE = 64  # sources queried before the first check against the floor; the number then doubles
_MAX_BATCH_SIZE = 4096
_EXPENSIVE_WILDCARD_STEPS = 4
_ROUNDING = 1e-9  # tolerance by which a computed score may exceed its upper bound


class _SourceSearch:
    """Queries S sources for one end of a relation's facts. A source is identified by its index, called its *row*."""

    def __init__(
        self, scorer: PlainScorer, known: Graph, asked: int, sources: np.ndarray, candidates: np.ndarray
    ) -> None:
        """`asked` is the query relation. Only `candidates` can be answers, and facts in `known` are skipped."""
        self.scorer = scorer
        self.graph = scorer.graph
        self.known = known
        self.directed = scorer.directed(asked)
        self.queries = Queries.ask(sources, asked)
        self.is_candidate = np.zeros(len(self.graph.entities), bool)
        self.is_candidate[candidates] = True

        wildcard_steps = np.array([premise.body.count(self.graph.stay) for premise in self.directed.premises])
        self.is_expensive = wildcard_steps >= _EXPENSIVE_WILDCARD_STEPS  # [M]
        self.constants = self.directed.constants.tables(self.queries)
        self.expensive_sums = self._sum_bounds(self.is_expensive)
        self.best_priors = self._best_priors(candidates)

    def _sum_bounds(self, counted: np.ndarray) -> np.ndarray:
        """Return [S, G] an upper bound on each family's sum over the `counted` rules [M]. It is 0 for exceptions."""
        families = self.directed.families
        sums = np.zeros((len(self.queries), len(families.weights)))
        for m in np.flatnonzero(counted):
            if families.weights[families.of_rule[m]] > 0:
                masses = mass_upper_bounds(self.graph, self.directed.premises[m].body)[self.queries.sources]
                sums[:, families.of_rule[m]] += families.gains[m] * masses
        return finite(sums)

    def _best_priors(self, candidates: np.ndarray) -> np.ndarray:
        """Return [S] the highest sum of prior terms that a fact of each source can have."""
        sources = self.queries.sources
        of_sources = prior_sums(self.graph, self.directed.of_sources).values[sources]
        of_candidates = prior_sums(self.graph, self.directed.of_candidates).values
        of_itself = of_candidates[sources] + self.directed.rules.itself
        return of_sources + np.maximum(of_candidates[candidates].max(initial=-np.inf), of_itself)

    def _constant_bounds(self) -> np.ndarray:
        """Return [S] an upper bound on the summed weights of the rules with constants, at any candidate."""
        from_sources, to_candidates = self.constants.from_sources, self.constants.to_candidates
        highest = np.zeros(len(self.constants.steps))  # by test
        np.maximum.at(highest, to_candidates.rows, to_candidates.values * self.is_candidate[to_candidates.columns])
        amounts = from_sources.values.clip(min=0) * highest[from_sources.columns]
        return np.bincount(from_sources.rows, amounts, len(self.graph.entities))[self.queries.sources]

    def _evidence(self, sums: np.ndarray) -> np.ndarray:
        return np.log1p(sums) @ self.directed.families.weights * (1 + _ROUNDING)

    def upper_bounds(self) -> np.ndarray:
        """Return [S] an upper bound on the scores of each source's facts, or −∞ if no rule can support any of them."""
        evidence = self._evidence(self.expensive_sums + self._sum_bounds(~self.is_expensive)) + self._constant_bounds()
        return np.where(evidence > 0, evidence + self.best_priors + _ROUNDING, -np.inf)

    def _priors(self, queries: Queries) -> Priors:
        """Return the queries' prior terms, with −∞ for each entity that is not a candidate."""
        priors = self.scorer.priors(self.directed, queries)
        priors.of_ends[~self.is_candidate[queries.sources]] = -np.inf
        return priors._replace(of_entities=np.where(self.is_candidate, priors.of_entities, -np.inf))

    def screened(self, rows: np.ndarray, floor: float) -> np.ndarray:
        """Return the rows that may have a fact with a score of at least `floor`."""
        if not self.is_expensive.any():
            return rows
        from_expensive = self._evidence(self.expensive_sums[rows]) + _ROUNDING
        may_reach = from_expensive + self.best_priors[rows] >= floor  # even without the cheap rules
        (undecided,) = (~may_reach).nonzero()
        queries = self.queries[rows[undecided]]

        # If F is the expensive rules' part of a sum, log(1 + F + rest) = log(1 + F) + log(1 + rest / (1 + F)).
        scales = 1 / (1 + self.expensive_sums[rows[undecided]])
        priors = self._priors(queries)
        priors = priors._replace(of_sources=priors.of_sources + from_expensive[undecided])
        (walked,) = (~self.is_expensive).nonzero()
        premises = [self.directed.premises[m] for m in walked]
        families = self.directed.families
        families = FamilyArrays(families.of_rule[walked], families.gains[walked], families.weights)
        batch = new_batch(
            self.graph, queries, premises, families, priors, self.scorer.hub_limit, self.known, scales, self.constants
        )
        for listing in list_best(self.graph, batch, np.ones(len(queries)), floor):
            may_reach[undecided[listing.queries]] = np.diff(listing.starts) > 0
        return rows[may_reach]

    def best_facts(self, rows: np.ndarray, limit: int, floor: float) -> Iterator[Tails]:
        """Yield the `limit` best facts of each row, including ties, among those that score at least `floor`."""
        queries = self.queries[rows]
        directed = self.directed
        priors = self._priors(queries)
        batch = new_batch(
            self.graph,
            queries,
            directed.premises,
            directed.families,
            priors,
            self.scorer.hub_limit,
            self.known,
            constants=self.constants,
        )
        for listing in list_best(self.graph, batch, np.full(len(rows), limit), floor):
            sources = queries.sources[listing.queries].repeat(np.diff(listing.starts))
            if queries.relations[0] < len(self.graph.relations):
                yield Tails(sources, listing.entities, finite(listing.scores))
            else:
                yield Tails(listing.entities, sources, finite(listing.scores))


def best_tails(scorer: PlainScorer, known: Graph, wanted: TailRequest) -> Tails:
    """Return the `wanted` facts that are not in `known`, by descending score."""
    graph = scorer.graph
    if len(wanted.tails) < len(wanted.heads):
        search = _SourceSearch(scorer, known, graph.inverse(wanted.relation), wanted.tails, wanted.heads)
    else:
        search = _SourceSearch(scorer, known, wanted.relation, wanted.heads, wanted.tails)
    limit = min(len(graph.entities), (wanted.top or len(graph.entities)) + 1)  # + 1, as a self-loop may be dropped

    upper_bounds = search.upper_bounds()
    remaining = np.argsort(-upper_bounds, kind="stable")[: np.count_nonzero(upper_bounds > -np.inf)]
    best = RunningBest(wanted)
    batch_size = _INITIAL_BATCH_SIZE
    progress = Progress(f"Completing {graph.relations.shown(wanted.relation)}", len(remaining))
    while len(remaining) and upper_bounds[remaining[0]] >= best.floor:
        rows = np.sort(remaining[:batch_size])  # entities with close ids are often close in the graph, and share a walk
        remaining = remaining[batch_size:]
        promising = search.screened(rows[upper_bounds[rows] >= best.floor], best.floor)
        for found in search.best_facts(promising, limit, best.floor):
            best.add(found)
            if best.has_too_many:
                return best.result()
        progress.advance(len(rows))
        batch_size = min(2 * batch_size, _MAX_BATCH_SIZE)
    progress.advance(len(remaining))
    return best.result()
