"""The launcher of the differentiable models' kernels. It takes and returns plain arrays, and checks every index."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.negative_samples import NegativeSamples
from nsrules.graph.paths import Paths
from nsrules.graph.profiles import profiles_of, sampled_groups
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.chains import drawing, mass, measuring, signed
from nsrules.kernels.chains.conditions import Conditions
from nsrules.kernels.chains.evidence import Chains
from nsrules.kernels.chains.mass import MassWeights
from nsrules.kernels.chains.scratch import Scratch
from nsrules.kernels.chains.softmax import Prior
from nsrules.kernels.chains.threads import Workspace
from nsrules.kernels.chains.unfolding import Batch
from nsrules.kernels.runtime.checks import require_ids, require_shape
from nsrules.kernels.runtime.compiling import kernel, unsigned
from nsrules.kernels.runtime.lanes import LANES, from_lanes, to_lanes
from nsrules.kernels.runtime.walkable import kernel_queries, require_answers
from nsrules.util.parallel import use_threads

_LISTED_AT_ONCE = 2**19  # entities, by one thread
_EDGES_MEASURED = 30_000_000  # after so many, a sample of walks is large enough

_Listed = list[tuple[int, np.ndarray, np.ndarray]]  # (query, entities, scores)


class Size(NamedTuple):
    """The size of the mean walk."""

    edges: float  # visited, over all steps
    entities: float
    reaches_answer: float  # the share of the walks that do

    @property
    def work(self) -> float:
        """The cost of the walk in edges. Scoring an entity costs about as much as three."""
        return self.edges + 3 * self.entities


class SignedWeights(NamedTuple):
    """Signed DRUM's weights for U relations."""

    attention: np.ndarray  # [U, J, T, V]
    gain: np.ndarray  # [U, J]
    weight: np.ndarray  # [U, J]
    conditions: np.ndarray  # [U, J, T, V − 1], or [U, J, 0, V − 1] for none
    prior: np.ndarray  # [U, 2, V − 1]
    itself: np.ndarray  # [U]


class Reached(NamedTuple):
    """The entities that one query's walk lists, its source first, and their scores."""

    entities: np.ndarray
    scores: np.ndarray


class QueryGradients(NamedTuple):
    """Each query's gradient by one weight, in the kernels' own layout. `Walker.add_up` reads it."""

    values: np.ndarray
    shape: tuple[int, ...]  # of the weight


class Walker:
    """Walks a batch of queries along some `paths`. Weights have a row for each of U relations, and J chains.

    `places` [B] gives each query's row, by default the first. Attention [U, J, T, V] has a column for each operator,
    unless `vocabularies` [U, V − 2] name the operators with a column of their own; the others then share one.
    """

    def __init__(
        self,
        graph: Graph,
        queries: Queries,
        paths: Paths,
        places: np.ndarray | None = None,
        vocabularies: np.ndarray | None = None,
    ) -> None:
        self.graph = graph
        self.count = len(queries)
        self._is_cut = bool(paths.widest)
        self._workspace = Workspace.of(graph, paths)

        places = np.zeros(self.count, np.int64) if places is None else np.array(places, np.int64)
        require_shape("places", places, (self.count,))
        self._rows_needed = int(places.max(initial=-1)) + 1
        if vocabularies is None:
            named = np.empty((self._rows_needed, 0), np.int64)
            self._columns = graph.operator_count
        else:
            named = np.array(vocabularies, np.int64, order="C")
            require_ids("operators in a vocabulary", named, NONE, graph.stay)
            self._columns = named.shape[1] + 2
        require_ids("places", places, 0, len(named))

        self._batch = Batch(
            graph=self._workspace.layout,
            edges=self._workspace.edges,
            queries=kernel_queries(graph, queries, paths.no_return, paths.widest),
            places=places,
            vocabularies=named,
            has_vocabularies=vocabularies is not None,
            stay_column=self._columns - 1,
            length=paths.length,
            damping=float(paths.damping),
        )

    def mass_scores(self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool) -> Iterator[Reached]:
        """List DRUM's scores or, with a `memory` [U, J, T + 1, T + 1], Neural-LP's, a few queries at a time.

        With `normalize`, each chain's state is divided by its total after each step.
        """
        listing, _ = self._list_mass(attention, memory, normalize)
        return listing

    def mass_normalizers(self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool) -> np.ndarray:
        """Return [B, J, T] the factor by which `mass_scores` scales each chain's state after each step."""
        listing, scales = self._list_mass(attention, memory, normalize)
        list(listing)  # walking the queries fills the scales
        return from_lanes(scales, attention.shape[1])

    def mass_losses(
        self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool
    ) -> tuple[np.ndarray, list[QueryGradients]]:
        """Return [B] −log(the answer's score), and its gradients by the attention and by any memory."""
        require_answers(self._batch.queries)
        weights = self._mass_weights(attention, memory)
        losses = np.empty(self.count, attention.dtype)
        gradients = MassWeights(*map(self._row_for_each_query, weights))
        no_g_scores = np.empty((0, 0), attention.dtype)
        self._run(mass.find_gradients, attention, weights, bool(normalize), no_g_scores, losses, gradients)
        return losses, _paired(gradients, [attention, memory])

    def mass_gradients(
        self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool, g_scores: np.ndarray
    ) -> list[QueryGradients]:
        """Take the gradients by the scores, g_scores [B, N], back to the attention and to any memory."""
        weights = self._mass_weights(attention, memory)
        g_scores = self._upstream(g_scores, attention.dtype)
        gradients = MassWeights(*map(self._row_for_each_query, weights))
        no_losses = np.empty(0, attention.dtype)
        self._run(mass.find_gradients, attention, weights, bool(normalize), g_scores, no_losses, gradients)
        return _paired(gradients, [attention, memory])

    def signed_evidence(self, weights: Sequence[np.ndarray]) -> Iterator[Reached]:
        """List signed DRUM's scores without the prior, a few queries at a time. The weights are `SignedWeights`."""
        given = SignedWeights(*weights)
        chains = self._chains(given)
        conditions = self._conditions(given.attention, given.conditions)
        return self._listing(signed.list_evidence, given.attention, chains, conditions)

    def signed_gradients(self, weights: Sequence[np.ndarray], g_evidence: np.ndarray) -> list[QueryGradients]:
        """Take the gradients by the evidence, g_evidence [B, N], back to the first three of the `SignedWeights`."""
        given = SignedWeights(*weights)
        _require_no_conditions(given)
        chains = self._chains(given)
        g_evidence = self._upstream(g_evidence, given.attention.dtype)
        g_chains = Chains(*map(self._row_for_each_query, chains))
        self._run(signed.find_gradients, given.attention, chains, g_evidence, g_chains)
        return _paired(g_chains, [given.attention, given.gain, given.weight])

    def signed_losses(
        self, weights: Sequence[np.ndarray], sample: int | None, rivals: NegativeSamples | None
    ) -> tuple[np.ndarray, list[QueryGradients]]:
        """Return signed DRUM's losses [B], and their gradients by each of the `SignedWeights`.

        The softmax runs over the `rivals`, if there are any. Otherwise it runs over all entities, and `sample` groups
        stand for those out of reach; with None, all groups do.
        """
        require_answers(self._batch.queries)
        given = SignedWeights(*weights)
        _require_no_conditions(given)
        chains = self._chains(given)
        prior = self._prior(given)
        losses = signed.Losses(
            values=np.empty(self.count, given.attention.dtype),
            g_chains=Chains(*map(self._row_for_each_query, chains)),
            g_prior=Prior(*map(self._row_for_each_query, prior)),
        )
        model = chains, prior, profiles_of(self.graph)
        if rivals is None:
            self._run(signed.losses_against_all, given.attention, *model, sampled_groups(self.graph, sample), losses)
        else:
            self._check_rivals(rivals)
            # An entity or an edge can be listed on the way out, as a rival, and as the source or the answer.
            self._run(signed.sampled_softmax_losses, given.attention, *model, rivals, losses, copies=3)
        g_conditions = self._row_for_each_query(given.conditions)  # empty, like the conditions
        return losses.values, _paired([*losses.g_chains, g_conditions, *losses.g_prior], given)

    def add_up(self, gradients: QueryGradients, factors: np.ndarray) -> np.ndarray:
        """Return Σ factors[b] × query b's gradient, in the shape of the weight. Threads do not change the order."""
        require_shape("factors", factors, (self.count,))
        by_query, shape = gradients
        sums = np.zeros((shape[0], *by_query.shape[1:]), by_query.dtype)
        if sums.size and self.count:
            factors = np.array(factors, sums.dtype)
            _add_rows(self._batch.places, factors, by_query.reshape(self.count, -1), sums.reshape(len(sums), -1))
        if sums.ndim == len(shape):  # the prior, which has no chains
            return sums
        return from_lanes(sums, shape[1])

    def draw(
        self, attention: np.ndarray, conditions: np.ndarray, targets: np.ndarray, draws: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each chain's mass [B, Y, J] at the `targets` [B, Y], and paths [B, Y, J, draws, T, 2] that carry it.

        Attention and conditions are as in `SignedWeights`. A step of a path is its column, or NONE for a stay, and the
        entity that it arrives at. Where the mass is 0, the paths mean nothing.
        """
        targets = np.array(targets, np.int64, order="C")
        require_shape("targets", targets, (self.count, targets.shape[-1]))
        require_ids("targets", targets, 0, len(self.graph.entities))
        chain_count = attention.shape[1]
        uniform = rng.random((*targets.shape, chain_count, draws, self._batch.length))
        masses = np.zeros((*targets.shape, chain_count))
        paths = np.empty((*uniform.shape, 2), np.int64)

        lanes = self._attention(attention)
        own_conditions = self._conditions(attention, conditions)
        wanted = drawing.Draws(targets, uniform, masses, paths)

        def walk(counter: np.ndarray, scratch: Scratch) -> None:
            drawing.draw(counter, scratch, self._batch, lanes, own_conditions, wanted)

        self._workspace.run(walk, self._batch, attention.dtype)  # it holds one block of chains at a time
        return masses, paths

    def size(self) -> Size:
        """Measure the walks, which must all have an answer. Where they are huge, the first few stand for all."""
        require_answers(self._batch.queries)
        sizes = np.zeros(self.count, measuring.SIZE)

        def walk(counter: np.ndarray, scratch: Scratch) -> None:
            measuring.measure(counter, scratch, self._batch, sizes, _EDGES_MEASURED)

        with use_threads(1):  # so that the same ones are measured each time
            self._workspace.run(walk, self._batch, np.dtype(np.float32))
        measured = sizes[sizes["entities"] > 0]
        return Size(**{name: float(measured[name].mean()) for name in Size._fields})

    def _run(self, walk: Callable, attention: np.ndarray, *arguments: object, copies: int = 1, first: int = 0) -> list:
        """Call `walk(counter, scratch, batch, *arguments)` on each thread. The attention gives the size of the work."""

        def on_a_thread(counter: np.ndarray, scratch: Scratch) -> object:
            return walk(counter, scratch, self._batch, *arguments)

        return self._workspace.run(on_a_thread, self._batch, attention.dtype, attention.shape[1], copies, first)

    def _listing(self, walk: Callable[..., _Listed], attention: np.ndarray, *arguments: object) -> Iterator[Reached]:
        """Yield what a listing kernel finds, in the order of the queries. It is run again whenever that is used up."""
        done = 0
        while done < self.count:
            by_thread = self._run(walk, attention, *arguments, _LISTED_AT_ONCE, first=done)
            found = {b: Reached(entities, scores) for listed in by_thread for b, entities, scores in listed}
            for b in range(done, done + len(found)):
                yield found[b]
            done += len(found)

    def _list_mass(
        self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool
    ) -> tuple[Iterator[Reached], np.ndarray]:
        """Return the listing of the scores, and the scales [B, C, T, LANES] that are filled as it is read."""
        weights = self._mass_weights(attention, memory)
        scales = np.ones((self.count, weights.attention.shape[1], self._batch.length, LANES), attention.dtype)
        return self._listing(mass.list_scores, attention, weights, bool(normalize), scales), scales

    def _attention(self, attention: np.ndarray) -> np.ndarray:
        expected = self._batch.length, self._columns
        if attention.shape[2:] != expected or len(attention) < self._rows_needed:
            raise ValueError(f"Expected attention over (steps, operators) = {expected}, got shape {attention.shape}.")
        return to_lanes(attention)

    def _mass_weights(self, attention: np.ndarray, memory: np.ndarray | None) -> MassWeights:
        state_count = self._batch.length + 1
        shape = (*attention.shape[:2], state_count, state_count)
        if memory is None:  # each step recalls the latest state alone
            memory = np.broadcast_to(np.eye(state_count, dtype=attention.dtype), shape)
        require_shape("memory", memory, shape)
        return MassWeights(self._attention(attention), to_lanes(memory))

    def _chains(self, weights: SignedWeights) -> Chains:
        require_shape("gains", weights.gain, weights.attention.shape[:2])
        require_shape("weights", weights.weight, weights.attention.shape[:2])
        return Chains(self._attention(weights.attention), to_lanes(weights.gain), to_lanes(weights.weight))

    def _conditions(self, attention: np.ndarray, conditions: np.ndarray) -> Conditions | None:
        """Return None if the conditions are empty, so that the kernel is compiled without them."""
        steps = self._batch.length if conditions.shape[2] else 0
        require_shape("conditions", conditions, (*attention.shape[:2], steps, self._columns - 1))
        return Conditions(profiles_of(self.graph), to_lanes(conditions)) if conditions.size else None

    def _prior(self, weights: SignedWeights) -> Prior:
        rows = len(weights.attention)
        require_shape("a prior", weights.prior, (rows, 2, self._columns - 1))
        require_shape("weights for the source itself", weights.itself, (rows,))
        return Prior(np.ascontiguousarray(weights.prior), np.ascontiguousarray(weights.itself))

    def _check_rivals(self, rivals: NegativeSamples) -> None:
        if self._is_cut:
            raise ValueError("Expected either rivals or paths that are cut at wide segments, got both.")
        require_shape("rivals", rivals.entities, (self.count, rivals.entities.shape[-1]))
        require_shape("counts of rivals", rivals.counts, rivals.entities.shape)
        require_ids("rivals", rivals.entities, 0, len(self.graph.entities))

    def _upstream(self, gradients: np.ndarray, precision: np.dtype) -> np.ndarray:
        require_shape("gradients", gradients, (self.count, len(self.graph.entities)))
        return np.array(gradients, precision, order="C")

    def _row_for_each_query(self, weight: np.ndarray) -> np.ndarray:
        return np.empty((self.count, *weight.shape[1:]), weight.dtype)


def _require_no_conditions(weights: SignedWeights) -> None:
    if weights.conditions.size:
        raise ValueError(f"Expected no conditions in a backward pass, got shape {weights.conditions.shape}.")


def _paired(by_query: Sequence[np.ndarray], weights: Sequence[np.ndarray | None]) -> list[QueryGradients]:
    """Give each array of gradients the shape of its weight, and leave out those of the weights that are None."""
    pairs = zip(by_query, weights, strict=True)
    return [QueryGradients(values, weight.shape) for values, weight in pairs if weight is not None]


@kernel
def _add_rows(places: np.ndarray, factors: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    """Add factors[b] · rows[b] to sums[places[b]], for one b after another."""
    for b in range(len(rows)):
        row = rows[b]
        total = sums[places[b]]
        factor = factors[b]
        for i in range(unsigned(len(row))):
            total[i] += factor * row[i]
