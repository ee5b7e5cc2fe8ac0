"""A relation's best new facts under plain rules, by branch and bound. The result is exact.

A fact scores the same from both ends, so the end that has fewer entities is asked. Each of those *sources* has a
ceiling, which none of its facts can exceed. They are asked from the highest ceiling down, until none is left that
could reach the running best.

Rules of many *linked* steps flood the graph. So sources are first screened: the other rules are walked, while the
flooding ones count at their ceilings.
"""

from collections.abc import Iterator

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.scores import finite
from nsrules.kernels.bodies.family_batch import Families, Priors, new_batch
from nsrules.kernels.bodies.family_scores import list_best
from nsrules.kernels.bodies.upper_bounds import mass_upper_bounds
from nsrules.learners.plain_rules.scoring import Scoring, prior_sums
from nsrules.predictors.tails import RunningBest, Tails, Wanted
from nsrules.util.progress import Progress

_FIRST_SOURCES = 64  # that are asked before the floor is looked at again; then twice as many each time
_MOST_SOURCES = 4096
_LINKED_STEPS_TO_FLOOD = 4
_ROUNDING = 1e-9  # by which a score may exceed its ceiling


class _Sweep:
    """Asks some of S sources for one end of a relation's facts. A source goes by its position, which is its *row*."""

    def __init__(self, scoring: Scoring, known: Graph, asked: int, sources: np.ndarray, candidates: np.ndarray) -> None:
        """`asked` is the query relation. The answers are those of the `candidates` that `known` does not hold."""
        self.scoring = scoring
        self.graph = scoring.graph
        self.known = known
        self.end = scoring.end(asked)
        self.queries = Queries.ask(sources, asked)
        self.is_candidate = np.zeros(len(self.graph.entities), bool)
        self.is_candidate[candidates] = True

        linked_steps = np.array([premise.body.count(self.graph.stay) for premise in self.end.premises])
        self.floods = linked_steps >= _LINKED_STEPS_TO_FLOOD  # [M]
        self.flood_sums = self._highest_sums(self.floods)
        self.best_priors = self._best_priors(candidates)

    def _highest_sums(self, counted: np.ndarray) -> np.ndarray:
        """Return [S, G] the most that the `counted` rules [M] can add to each family's sum. Exceptions get 0."""
        families = self.end.families
        sums = np.zeros((len(self.queries), len(families.weights)))
        for m in np.flatnonzero(counted):
            if families.weights[families.of_rule[m]] > 0:
                masses = mass_upper_bounds(self.graph, self.end.premises[m].body)[self.queries.sources]
                sums[:, families.of_rule[m]] += families.gains[m] * masses
        return finite(sums)

    def _best_priors(self, candidates: np.ndarray) -> np.ndarray:
        """Return [S] the highest sum of prior terms that a fact of each source can have."""
        sources = self.queries.sources
        of_sources = prior_sums(self.graph, self.end.of_sources).values[sources]
        of_candidates = prior_sums(self.graph, self.end.of_candidates).values
        of_itself = of_candidates[sources] + self.end.rules.itself
        return of_sources + np.maximum(of_candidates[candidates].max(initial=-np.inf), of_itself)

    def _evidence(self, sums: np.ndarray) -> np.ndarray:
        return np.log1p(sums) @ self.end.families.weights * (1 + _ROUNDING)

    def ceilings(self) -> np.ndarray:
        """Return [S] a score that none of a source's facts exceeds, or −∞ if no rule can speak for one."""
        evidence = self._evidence(self.flood_sums + self._highest_sums(~self.floods))
        return np.where(evidence > 0, evidence + self.best_priors + _ROUNDING, -np.inf)

    def _priors(self, queries: Queries) -> Priors:
        """Return the queries' prior terms, with −∞ for each entity that is no candidate."""
        priors = self.scoring.priors(self.end, queries)
        priors.of_ends[~self.is_candidate[queries.sources]] = -np.inf
        return priors._replace(of_entities=np.where(self.is_candidate, priors.of_entities, -np.inf))

    def screened(self, rows: np.ndarray, floor: float) -> np.ndarray:
        """Keep the rows that may have a fact which scores at least `floor`."""
        if not self.floods.any():
            return rows
        from_floods = self._evidence(self.flood_sums[rows]) + _ROUNDING
        may_reach = from_floods + self.best_priors[rows] >= floor  # with no other rule
        (doubtful,) = (~may_reach).nonzero()
        queries = self.queries[rows[doubtful]]

        # With F for the flooding rules' part of a sum, log(1 + F + rest) = log(1 + F) + log(1 + rest / (1 + F)).
        scales = 1 / (1 + self.flood_sums[rows[doubtful]])
        priors = self._priors(queries)
        priors = priors._replace(constants=priors.constants + from_floods[doubtful])
        (walked,) = (~self.floods).nonzero()
        premises = [self.end.premises[m] for m in walked]
        families = self.end.families
        families = Families(families.of_rule[walked], families.gains[walked], families.weights)
        batch = new_batch(self.graph, queries, premises, families, priors, self.scoring.widest, self.known, scales)
        for listing in list_best(self.graph, batch, np.ones(len(queries)), floor):
            may_reach[doubtful[listing.queries]] = np.diff(listing.starts) > 0
        return rows[may_reach]

    def best_facts(self, rows: np.ndarray, limit: int, floor: float) -> Iterator[Tails]:
        """Yield the facts of these rows that score at least `floor`. Each gives its `limit` best, and their ties."""
        queries = self.queries[rows]
        end = self.end
        priors = self._priors(queries)
        batch = new_batch(self.graph, queries, end.premises, end.families, priors, self.scoring.widest, self.known)
        for listing in list_best(self.graph, batch, np.full(len(rows), limit), floor):
            sources = queries.sources[listing.queries].repeat(np.diff(listing.starts))
            if queries.relations[0] < len(self.graph.relations):
                yield Tails(sources, listing.entities, finite(listing.scores))
            else:
                yield Tails(listing.entities, sources, finite(listing.scores))


def best_tails(scoring: Scoring, known: Graph, wanted: Wanted) -> Tails:
    """Return the wanted facts that `known` lacks, the best first."""
    graph = scoring.graph
    if len(wanted.tails) < len(wanted.heads):
        sweep = _Sweep(scoring, known, graph.inverse(wanted.relation), wanted.tails, wanted.heads)
    else:
        sweep = _Sweep(scoring, known, wanted.relation, wanted.heads, wanted.tails)
    limit = min(len(graph.entities), (wanted.top or len(graph.entities)) + 1)  # one more, for an unwanted self-loop

    ceilings = sweep.ceilings()
    waiting = np.argsort(-ceilings, kind="stable")[: np.count_nonzero(ceilings > -np.inf)]
    best = RunningBest(wanted)
    count = _FIRST_SOURCES
    progress = Progress(f"Completing {graph.relations.shown(wanted.relation)}", len(waiting))
    while len(waiting) and ceilings[waiting[0]] >= best.floor:
        rows = np.sort(waiting[:count])  # entities with near names are often near in the graph, and share a walk
        waiting = waiting[count:]
        promising = sweep.screened(rows[ceilings[rows] >= best.floor], best.floor)
        for found in sweep.best_facts(promising, limit, best.floor):
            best.add(found)
            if best.has_too_many:
                return best.result()
        progress.advance(len(rows))
        count = min(2 * count, _MOST_SOURCES)
    progress.advance(len(waiting))
    return best.result()
