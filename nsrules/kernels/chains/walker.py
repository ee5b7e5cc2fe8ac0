"""The launcher of the chain kernels. It takes and returns NumPy arrays, and checks every index before a kernel runs."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.negative_samples import NegativeSamples
from nsrules.graph.paths import Paths
from nsrules.graph.profiles import profiles_of, sampled_groups
from nsrules.graph.queries import NONE, Queries
from nsrules.kernels.chains import mass, path_sampling, signed, walk_size
from nsrules.kernels.chains.conditions import Conditions
from nsrules.kernels.chains.evidence import ChainWeights
from nsrules.kernels.chains.mass import MassWeights
from nsrules.kernels.chains.scratch import WalkScratch
from nsrules.kernels.chains.softmax import PriorWeights
from nsrules.kernels.chains.subgraph import WalkBatch
from nsrules.kernels.chains.workspace import Workspace
from nsrules.kernels.runtime.checks import require_ids, require_shape
from nsrules.kernels.runtime.compiling import kernel, unsigned
from nsrules.kernels.runtime.lanes import LANES, from_lanes, to_lanes
from nsrules.kernels.runtime.walkable import kernel_queries, require_answers
from nsrules.util.parallel import use_threads

_MAX_ENTITIES_PER_LAUNCH = 2**19  # per thread; bounds the memory of the scores that are not yet consumed
_MAX_EDGES_MEASURED = 30_000_000  # a sample of walks with this many edges is large enough

_KernelResults = list[tuple[int, np.ndarray, np.ndarray]]  # (query, entities, scores)


class MeanWalkSize(NamedTuple):
    """The mean size of a batch's walks."""

    edges: float  # visited, over all steps
    entities: float
    reaches_answer: float  # the fraction of the walks that reach their answer

    @property
    def work(self) -> float:
        """The cost of the walk, in edge visits. Scoring an entity costs about three."""
        return self.edges + 3 * self.entities


class SignedWeights(NamedTuple):
    """Signed DRUM's weights for U relations."""

    attention: np.ndarray  # [U, J, T, V]
    gain: np.ndarray  # [U, J]
    weight: np.ndarray  # [U, J]
    conditions: np.ndarray  # [U, J, T, V − 1], or [U, J, 0, V − 1] for none
    prior: np.ndarray  # [U, 2, V − 1]
    itself: np.ndarray  # [U]


class ReachedScores(NamedTuple):
    """The entities that one query's walk reaches, starting with its source, and their scores."""

    entities: np.ndarray
    scores: np.ndarray


class QueryGradients(NamedTuple):
    """Per-query gradients of one weight, in the kernels' layout. `Walker.weighted_sum` reduces them."""

    values: np.ndarray
    shape: tuple[int, ...]  # of the weight


class Walker:
    """Runs the models on a batch of queries. Weights are given for U relations, with J chains each.

    `places` [B] gives the index of each query's relation among the U, by default 0. Attention [U, J, T, V] has one
    column per operator, unless `vocabularies` [U, V − 2] list the operators that have their own column; all other
    operators then share one. Signed DRUM's conditions are supported only in the forward pass.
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
        self._cuts_hubs = bool(paths.widest)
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

        self._batch = WalkBatch(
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

    def mass_scores(self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool) -> Iterator[ReachedScores]:
        """Yield DRUM's scores per query or, given `memory` [U, J, T + 1, T + 1], Neural-LP's. They are computed lazily.

        With `normalize`, each chain's state is divided by its total after each step.
        """
        reached, _ = self._iter_mass_scores(attention, memory, normalize)
        return reached

    def mass_normalizers(self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool) -> np.ndarray:
        """Return [B, J, T] the factor by which `mass_scores` scales each chain's state after each step."""
        reached, scales = self._iter_mass_scores(attention, memory, normalize)
        list(reached)  # consuming the iterator fills the scales
        return from_lanes(scales, attention.shape[1])

    def mass_losses(
        self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool
    ) -> tuple[np.ndarray, list[QueryGradients]]:
        """Return the losses [B], −log(the answer's score), and their gradients for the attention and any memory."""
        require_answers(self._batch.queries)
        weights = self._mass_weights(attention, memory)
        losses = np.empty(self.count, attention.dtype)
        gradients = MassWeights(*map(self._gradient_buffer, weights))
        no_g_scores = np.empty((0, 0), attention.dtype)
        self._run(mass.find_gradients, attention, weights, bool(normalize), no_g_scores, losses, gradients)
        return losses, _with_shapes(gradients, [attention, memory])

    def mass_gradients(
        self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool, g_scores: np.ndarray
    ) -> list[QueryGradients]:
        """Backpropagate `g_scores` [B, N] to the attention and any memory."""
        weights = self._mass_weights(attention, memory)
        g_scores = self._upstream(g_scores, attention.dtype)
        gradients = MassWeights(*map(self._gradient_buffer, weights))
        no_losses = np.empty(0, attention.dtype)
        self._run(mass.find_gradients, attention, weights, bool(normalize), g_scores, no_losses, gradients)
        return _with_shapes(gradients, [attention, memory])

    def signed_evidence(self, weights: Sequence[np.ndarray]) -> Iterator[ReachedScores]:
        """Yield signed DRUM's scores without the prior, per query and lazily. The weights are `SignedWeights`."""
        given = SignedWeights(*weights)
        chains = self._chains(given)
        conditions = self._conditions(given.attention, given.conditions)
        if conditions is None and self._workspace.fills_the_graph(self._batch.length):
            return self._iter_scores(signed.dense_evidence, given.attention, chains)
        return self._iter_scores(signed.forward_evidence, given.attention, chains, conditions)

    def signed_evidence_at(self, weights: Sequence[np.ndarray], starts: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return `signed_evidence` at the `targets`. Those of query b are targets[starts[b] : starts[b + 1]].

        The rules must have no conditions, and the paths must not be cut at hubs.
        """
        given = SignedWeights(*weights)
        if given.conditions.size or self._cuts_hubs:
            raise ValueError("Expected a last hop that can be found backwards.")
        require_shape("starts", starts, (self.count + 1,))
        require_ids("starts", starts, 0, len(targets) + 1)
        require_ids("targets", targets, 0, len(self.graph.entities))
        evidence = np.zeros(len(targets), given.attention.dtype)
        self._run(signed.target_evidence, given.attention, self._chains(given), starts, targets, evidence, copies=2)
        return evidence

    def signed_gradients(self, weights: Sequence[np.ndarray], g_evidence: np.ndarray) -> list[QueryGradients]:
        """Backpropagate `g_evidence` [B, N] to the attention, gain and weight of the `SignedWeights`."""
        given = SignedWeights(*weights)
        _require_no_conditions(given)
        chains = self._chains(given)
        g_evidence = self._upstream(g_evidence, given.attention.dtype)
        g_chains = ChainWeights(*map(self._gradient_buffer, chains))
        self._run(signed.find_gradients, given.attention, chains, g_evidence, g_chains)
        return _with_shapes(g_chains, [given.attention, given.gain, given.weight])

    def signed_losses(
        self, weights: Sequence[np.ndarray], group_count: int | None, samples: NegativeSamples | None
    ) -> tuple[np.ndarray, list[QueryGradients]]:
        """Return signed DRUM's losses [B], and their gradients for each of the `SignedWeights`.

        Given negative `samples`, the softmax runs over those. Otherwise it runs over all entities, and the unreached
        ones are estimated from `group_count` sampled groups, or summed exactly if that is None.
        """
        require_answers(self._batch.queries)
        given = SignedWeights(*weights)
        _require_no_conditions(given)
        chains = self._chains(given)
        prior = self._prior(given)
        losses = signed.Losses(
            values=np.empty(self.count, given.attention.dtype),
            g_chains=ChainWeights(*map(self._gradient_buffer, chains)),
            g_prior=PriorWeights(*map(self._gradient_buffer, prior)),
        )
        model = chains, prior, profiles_of(self.graph)
        if samples is None:
            self._run(
                signed.full_softmax_losses, given.attention, *model, sampled_groups(self.graph, group_count), losses
            )
        else:
            self._check_samples(samples)
            # An entity or an edge can appear three times: in the subgraph, for a negative sample, and for the source or
            # the answer.
            self._run(signed.sampled_softmax_losses, given.attention, *model, samples, losses, copies=3)
        g_conditions = self._gradient_buffer(given.conditions)  # empty, like the conditions
        return losses.values, _with_shapes([*losses.g_chains, g_conditions, *losses.g_prior], given)

    def weighted_sum(self, gradients: QueryGradients, factors: np.ndarray) -> np.ndarray:
        """Return Σ factors[b] × query b's gradient, in the weight's shape. The sum is in query order, so repeatable."""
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
        """Return each chain's mass [B, Y, J] at `targets` [B, Y], and sampled paths [B, Y, J, draws, T, 2] to them.

        Attention and conditions are as in `SignedWeights`. Each step of a path is a pair: its column (NONE for *stay*)
        and the entity that it reaches. Where the mass is 0, the paths are undefined.
        """
        targets = np.array(targets, np.int64, order="C")
        require_shape("targets", targets, (self.count, targets.shape[-1]))
        require_ids("targets", targets, 0, len(self.graph.entities))
        chain_count = attention.shape[1]
        uniform = rng.random((*targets.shape, chain_count, draws, self._batch.length))
        masses = np.zeros((*targets.shape, chain_count))
        paths = np.empty((*uniform.shape, 2), np.int64)

        lanes = self._attention(attention)
        kernel_conditions = self._conditions(attention, conditions)
        pulls_last_hop = kernel_conditions is None and not self._cuts_hubs
        request = path_sampling.PathSamples(targets, pulls_last_hop, uniform, masses, paths)

        def walk(counter: np.ndarray, scratch: WalkScratch) -> None:
            path_sampling.draw(counter, scratch, self._batch, lanes, kernel_conditions, request)

        # It holds one block of chains at a time. The targets may all be one entity, whose edges are listed for each.
        self._workspace.run(walk, self._batch, attention.dtype, copies=1 + pulls_last_hop * targets.shape[1])
        return masses, paths

    def size(self) -> MeanWalkSize:
        """Return the mean size of the walks, or of the first few if they are huge. Every query needs an answer."""
        require_answers(self._batch.queries)
        sizes = np.zeros(self.count, walk_size.SIZE)

        def walk(counter: np.ndarray, scratch: WalkScratch) -> None:
            walk_size.measure(counter, scratch, self._batch, sizes, _MAX_EDGES_MEASURED)

        with use_threads(1):  # so that the same walks are measured each time
            self._workspace.run(walk, self._batch, np.dtype(np.float32))
        measured = sizes[sizes["entities"] > 0]
        return MeanWalkSize(**{name: float(measured[name].mean()) for name in MeanWalkSize._fields})

    def _run(self, walk: Callable, attention: np.ndarray, *arguments: object, copies: int = 1, first: int = 0) -> list:
        """Call `walk(counter, scratch, batch, *arguments)` on each thread. `attention` gives the dtype and the rank."""

        def on_a_thread(counter: np.ndarray, scratch: WalkScratch) -> object:
            return walk(counter, scratch, self._batch, *arguments)

        return self._workspace.run(on_a_thread, self._batch, attention.dtype, attention.shape[1], copies, first)

    def _iter_scores(
        self, walk: Callable[..., _KernelResults], attention: np.ndarray, *arguments: object
    ) -> Iterator[ReachedScores]:
        """Yield a forward kernel's results in query order, launching it again whenever they have been consumed."""
        done = 0
        while done < self.count:
            by_thread = self._run(walk, attention, *arguments, _MAX_ENTITIES_PER_LAUNCH, first=done)
            found = {b: ReachedScores(entities, scores) for results in by_thread for b, entities, scores in results}
            for b in range(done, done + len(found)):
                yield found[b]
            done += len(found)

    def _iter_mass_scores(
        self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool
    ) -> tuple[Iterator[ReachedScores], np.ndarray]:
        """Return an iterator over the scores, and the scales [B, C, T, LANES], which are filled as it is consumed."""
        weights = self._mass_weights(attention, memory)
        scales = np.ones((self.count, weights.attention.shape[1], self._batch.length, LANES), attention.dtype)
        return self._iter_scores(mass.forward_scores, attention, weights, bool(normalize), scales), scales

    def _attention(self, attention: np.ndarray) -> np.ndarray:
        expected = self._batch.length, self._columns
        if attention.shape[2:] != expected or len(attention) < self._rows_needed:
            raise ValueError(f"Expected attention over (steps, operators) = {expected}, got shape {attention.shape}.")
        return to_lanes(attention)

    def _mass_weights(self, attention: np.ndarray, memory: np.ndarray | None) -> MassWeights:
        lanes = self._attention(attention)
        if memory is None:
            return MassWeights(lanes, np.empty((*lanes.shape[:2], 0, 0, LANES), lanes.dtype))
        state_count = self._batch.length + 1
        require_shape("memory", memory, (*attention.shape[:2], state_count, state_count))
        return MassWeights(lanes, to_lanes(memory))

    def _chains(self, weights: SignedWeights) -> ChainWeights:
        require_shape("gains", weights.gain, weights.attention.shape[:2])
        require_shape("weights", weights.weight, weights.attention.shape[:2])
        return ChainWeights(self._attention(weights.attention), to_lanes(weights.gain), to_lanes(weights.weight))

    def _conditions(self, attention: np.ndarray, conditions: np.ndarray) -> Conditions | None:
        """Return None if the conditions are empty, so that the kernel is compiled without them."""
        steps = self._batch.length if conditions.shape[2] else 0
        require_shape("conditions", conditions, (*attention.shape[:2], steps, self._columns - 1))
        return Conditions(profiles_of(self.graph), to_lanes(conditions)) if conditions.size else None

    def _prior(self, weights: SignedWeights) -> PriorWeights:
        rows = len(weights.attention)
        require_shape("a prior", weights.prior, (rows, 2, self._columns - 1))
        require_shape("weights for the source itself", weights.itself, (rows,))
        return PriorWeights(np.ascontiguousarray(weights.prior), np.ascontiguousarray(weights.itself))

    def _check_samples(self, samples: NegativeSamples) -> None:
        if self._cuts_hubs:
            raise ValueError("Expected either negative samples or paths that are cut at hubs, got both.")
        require_shape("negative samples", samples.entities, (self.count, samples.entities.shape[-1]))
        require_shape("counts of negative samples", samples.counts, samples.entities.shape)
        require_ids("negative samples", samples.entities, 0, len(self.graph.entities))

    def _upstream(self, gradients: np.ndarray, precision: np.dtype) -> np.ndarray:
        require_shape("gradients", gradients, (self.count, len(self.graph.entities)))
        return np.array(gradients, precision, order="C")

    def _gradient_buffer(self, weight: np.ndarray) -> np.ndarray:
        return np.empty((self.count, *weight.shape[1:]), weight.dtype)


def _require_no_conditions(weights: SignedWeights) -> None:
    if weights.conditions.size:
        raise ValueError(f"Expected no conditions in a backward pass, got shape {weights.conditions.shape}.")


def _with_shapes(by_query: Sequence[np.ndarray], weights: Sequence[np.ndarray | None]) -> list[QueryGradients]:
    """Pair each array of gradients with the shape of its weight, skipping the weights that are None."""
    pairs = zip(by_query, weights, strict=True)
    return [QueryGradients(values, weight.shape) for values, weight in pairs if weight is not None]


@kernel
def _add_rows(places: np.ndarray, factors: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    """Add factors[b] · rows[b] to sums[places[b]], in the order of b."""
    for b in range(len(rows)):
        row = rows[b]
        total = sums[places[b]]
        factor = factors[b]
        for i in range(unsigned(len(row))):
            total[i] += factor * row[i]
