"""The CPU kernels on plain arrays: their arguments, their scratch and their threads. Answering uses these alone."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import Paths
from nsrules.graph.profiles import profiles_of, sampled_groups
from nsrules.graph.queries import Queries
from nsrules.graph.rivals import Rivals
from nsrules.kernels import drawing as drawing_kernel
from nsrules.kernels import hop as kernels
from nsrules.kernels.hop import UNSEEN, Batch, Hiding, Room
from nsrules.kernels.lanes import LANES
from nsrules.kernels.mass import LIST, LOSS, PULL, walk_mass
from nsrules.kernels.signed import walk_signed
from nsrules.kernels.softmax import Kinds
from nsrules.util.memory import how_many_fit
from nsrules.util.parallel import share_out, thread_count, use_threads

_RECORD = np.dtype([("target", "u4"), ("operator", "u4"), ("value", "f8")], True)
_CHANGE = np.dtype([("kind", "u4"), ("column", "u4"), ("has", "f8"), ("log", "f8")], True)
_NO_RIVALS = Rivals(np.empty((0, 0), np.int64), np.empty((0, 0)))
_LISTED_AT_ONCE = 2**19  # entities, by one thread
_EDGES_MEASURED = 30_000_000  # by one thread, after which a probe is large enough


def _edge(dtype: Any) -> np.dtype:
    return np.dtype([("start", "u4"), ("end", "u4"), ("column", "u4"), ("value", dtype)], True)


def to_lanes(array: np.ndarray) -> np.ndarray:
    """[U, J, ...] as [U, C, ..., LANES], padded with zeros."""
    count, chains, *rest = array.shape
    if chains % LANES:
        array = np.concatenate([array, np.zeros((count, -chains % LANES, *rest), array.dtype)], axis=1)
    blocks = array.reshape(count, array.shape[1] // LANES, LANES, *rest)
    return np.ascontiguousarray(blocks.transpose(0, 1, *range(3, blocks.ndim), 2))


def from_lanes(lanes: np.ndarray, chains: int) -> np.ndarray:
    count, blocks, *rest, _ = lanes.shape
    return lanes.transpose(0, 1, -1, *range(2, lanes.ndim - 1)).reshape(count, blocks * LANES, *rest)[:, :chains]


def kernel_hiding(graph: Graph, queries: Queries, no_return: bool = False, widest: int | None = None) -> Hiding:
    queries.check(graph)
    sources, answers, hidden = map(np.ascontiguousarray, (queries.sources, queries.answers, queries.hidden))
    return Hiding(sources, answers, hidden, len(graph.relations), bool(no_return), min(widest or 2**62, 2**62))


class _Edges:
    """The edges that paths may take, with their values and each thread's scratch."""

    def __init__(self, graph: Graph, damping: float, widest: int | None) -> None:
        self.bounds = np.empty(2 * len(graph.entities) + 1, np.uint32)
        records, arrays = np.empty(len(graph.keys), _RECORD), (graph.starts, graph.operators, graph.targets)
        limit = min(widest or len(records), len(records))
        self.records = records[: kernels.pack(arrays, len(graph.relations), damping, limit, self.bounds, records)]
        self.highest_degree = int(np.diff(self.bounds[::2]).max(initial=0))
        self.threads = threading.local()
        self.fitting: dict[tuple[int, int], int] = {}  # by (bytes a thread, threads wanted)

    @staticmethod
    def of(graph: Graph, paths: Paths) -> "_Edges":
        latest: dict[tuple[float, int | None], _Edges] = graph.derived("edges", dict)
        key = float(paths.damping), paths.widest
        edges = latest.get(key)
        if edges is None:
            latest.clear()  # they are the largest arrays, so one set is kept
            edges = latest[key] = _Edges(graph, *key)
        return edges


class Size(NamedTuple):
    """Of the mean walk."""

    edges: float  # visited, over all steps
    entities: float
    reaches_answer: float

    @property
    def work(self) -> float:
        """In edges: scoring an entity costs about three."""
        return self.edges + 3 * self.entities


class Reached(NamedTuple):
    """The entities that one query's walk lists, its source first, and their scores."""

    entities: np.ndarray
    scores: np.ndarray


class QueryGradients(NamedTuple):
    """Each query's gradient by one weight, in the kernels' own layout. `Walker.add_up` reads it."""

    values: np.ndarray
    shape: tuple[int, ...]  # of the weight


def _gradients(by_query: Sequence[np.ndarray], weights: Sequence[np.ndarray | None]) -> list[QueryGradients]:
    pairs = zip(by_query, weights, strict=True)
    return [QueryGradients(values, weight.shape) for values, weight in pairs if weight is not None]


class Walker:
    """Walks queries through the kernels. Weights come with a row for each of U relations, and chains on axis 1."""

    def __init__(
        self,
        graph: Graph,
        queries: Queries,
        paths: Paths,
        places: np.ndarray | None = None,
        vocabularies: np.ndarray | None = None,
    ) -> None:
        if vocabularies is not None and (vocabularies >= graph.stay).any():
            raise ValueError(f"A vocabulary lists operators below {graph.stay}.")
        self.graph, self.edges, self.count = graph, _Edges.of(graph, paths), len(queries)
        self.copies = 1  # how often a walk may list an entity or an edge
        self.columns = graph.operator_count if vocabularies is None else vocabularies.shape[1] + 2
        self.batch = Batch(
            *(graph.starts, graph.operators, graph.targets, self.edges.bounds, self.edges.records),
            kernel_hiding(graph, queries, paths.no_return),
            np.ascontiguousarray(queries.relations),
            np.zeros(len(queries), np.int64) if places is None else np.ascontiguousarray(places, np.int64),
            np.empty((0, 0), np.int64) if vocabularies is None else np.ascontiguousarray(vocabularies, np.int64),
            paths.length,
            float(paths.damping),
        )

    def _scratch(self, dtype: Any) -> tuple[Room, Kinds]:
        """This thread's. Both precisions share the memory of the edges."""
        own, graph = self.edges.threads.__dict__, self.graph
        if own.get("copies", 0) < self.copies:
            count, own["copies"] = len(graph.entities), self.copies
            entities, of_row, by_kind = np.empty((3, self.copies * count + 3), np.uint32)
            wide = np.empty(self.copies * (len(self.edges.records) + count + 1), _edge(float))
            slots, of_group = np.full((2, count), UNSEEN)
            lookups = np.empty(graph.stay, np.uint32), np.zeros((graph.stay, 2))
            for kind, edges in (("d", wide), ("f", np.frombuffer(wide.data, _edge("f"), len(wide)))):
                own[kind] = Room(slots, entities, edges, *lookups, *np.empty((2, 0), np.int64))
            own["kinds"] = Kinds(of_group, of_row, by_kind, np.empty(2 * graph.stay, _CHANGE))
        room, length = own[np.dtype(dtype).char], self.batch.length
        room.columns[:] = self.columns - 2 if len(self.batch.vocabularies) else np.arange(graph.stay)
        return room._replace(firsts=np.empty(length + 2, np.int64), steps=np.empty((length, 3), np.int64)), own["kinds"]

    def thread_bytes(self, chains: int, itemsize: int) -> int:
        """The most that one thread can need for a walk: its edges, and its states with their gradients."""
        sizes = [1]
        for _ in range(self.batch.length):
            sizes.append(min(len(self.graph.entities), 1 + sizes[-1] * self.edges.highest_degree))
        edges = min(len(self.edges.records), sizes[-2] * self.edges.highest_degree)
        return 24 * edges + 2 * (-(-chains // LANES) + 1) * sum(sizes) * LANES * itemsize

    def _run(self, call: Callable[..., Any], dtype: Any, chains: int = 1, first: int = 0) -> list[Any]:
        """`call(ticket, room, kinds)` on as many threads as the work is worth and the memory can hold."""

        def on_a_thread(ticket: np.ndarray) -> Any:
            try:
                return call(ticket, *self._scratch(dtype))
            except MemoryError:
                self.edges.threads.__dict__.clear()  # the kernel has left it in use
                raise

        needed, graph = self.thread_bytes(chains, np.dtype(dtype).itemsize), self.graph
        if (needed, thread_count()) not in self.edges.fitting:  # asked once: later, the scratch itself is in the way
            advice = "Lower the rank or the length, or cut paths at hubs with the setting widest."
            self.edges.fitting[needed, thread_count()] = how_many_fit(
                thread_count(), needed, "One query's walk", advice
            )
        guess = min(len(graph.keys), (1 + len(graph.keys) // len(graph.entities)) ** self.batch.length)
        with use_threads(self.edges.fitting[needed, thread_count()]):
            return share_out(on_a_thread, (self.count - first) * (200 + 3 * guess), first=first)

    def _checked(self, attention: np.ndarray) -> np.ndarray:
        """The kernels do not check bounds."""
        expected = self.batch.length, self.columns
        if attention.shape[2:] != expected or self.batch.places.max(initial=0) >= len(attention):
            raise ValueError(f"Expected attention over (steps, operators) = {expected}, got shape {attention.shape}.")
        return to_lanes(attention)

    def _for_each_query(self, weights: list[np.ndarray], job: int) -> list[np.ndarray]:
        return [np.empty((self.count * (job != LIST), *array.shape[1:]), array.dtype) for array in weights]

    def _finish(self, call: Callable[..., Any], dtype: Any, chains: int, job: int) -> Iterator[tuple[np.ndarray, ...]]:
        """With LIST, each query's (entities, scores) in order, walked a few at a time as they are taken."""

        def listing() -> Iterator[tuple[np.ndarray, ...]]:
            done = 0
            while done < self.count:
                found = sorted(item for part in self._run(call, dtype, chains, done) for item in part)
                done += len(found)
                yield from (item[1:] for item in found)

        if job != LIST:
            self._run(call, dtype, chains)
        return listing()

    def _mass(
        self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool, job: int, given: Any = None
    ) -> tuple[Iterator[tuple[np.ndarray, ...]], list[np.ndarray]]:
        """The listing, and for each query in lanes: loss, normalisers, and gradients by attention and memory."""
        count, chains, length, _ = attention.shape
        dtype = attention.dtype
        if memory is None:
            memory = np.broadcast_to(np.eye(length + 1, dtype=dtype), (count, chains, length + 1, length + 1))
        if memory.shape != (count, chains, length + 1, length + 1):
            raise ValueError(f"Memory of shape {memory.shape} does not fit attention of shape {attention.shape}.")
        lanes = [self._checked(attention), to_lanes(memory)]
        scales = np.ones((self.count, lanes[0].shape[1], length, LANES), dtype)
        out = [np.empty(self.count, dtype), scales, *self._for_each_query(lanes, job)]
        arguments = (*lanes, normalize), job, _upstream(given, dtype), tuple(out), _LISTED_AT_ONCE
        return self._finish(lambda t, room, _: walk_mass(t, room, self.batch, *arguments), dtype, chains, job), out

    def _signed(
        self,
        weights: list[np.ndarray],
        job: int,
        given: Any = None,
        sample: int | None = 1,
        rivals: Rivals | None = None,
    ) -> tuple[Iterator[tuple[np.ndarray, ...]], list[np.ndarray]]:
        """The listing, and for each query the loss and its gradients by the weights, which are as `walk_signed`'s."""
        attention, *by_chain, prior, itself = weights
        dtype = attention.dtype
        lanes = [self._checked(attention), *map(to_lanes, by_chain), *map(np.ascontiguousarray, (prior, itself))]
        out = [np.empty(self.count, dtype), *self._for_each_query(lanes, job)]
        self.copies = 3 if rivals else 1  # on the way out, on the way back, and as the answer
        entities = profiles_of(self.graph), sampled_groups(self.graph, sample), rivals or _NO_RIVALS
        arguments = self.batch, entities, tuple(lanes), job, _upstream(given, dtype), tuple(out), _LISTED_AT_ONCE
        return self._finish(lambda t, *own: walk_signed(t, own, *arguments), dtype, attention.shape[1], job), out

    def mass_scores(self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool) -> Iterator[Reached]:
        """List DRUM's scores or, with a memory, Neural-LP's."""
        return map(Reached._make, self._mass(attention, memory, normalize, LIST)[0])

    def mass_normalizers(self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool) -> np.ndarray:
        """Return [B, J, T] the factor by which each chain's state is scaled after each step."""
        listing, out = self._mass(attention, memory, normalize, LIST)
        list(listing)
        return from_lanes(out[1], attention.shape[1])

    def mass_losses(
        self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool
    ) -> tuple[np.ndarray, list[QueryGradients]]:
        """Return the losses [B], and their gradients by the attention and by the memory, if there is one."""
        out = self._mass(attention, memory, normalize, LOSS)[1]
        return out[0], _gradients(out[2:], [attention, memory])

    def mass_gradients(
        self, attention: np.ndarray, memory: np.ndarray | None, normalize: bool, g_scores: np.ndarray
    ) -> list[QueryGradients]:
        """Take the gradients [B, N] by the scores back to the attention and to the memory, if there is one."""
        return _gradients(self._mass(attention, memory, normalize, PULL, g_scores)[1][2:], [attention, memory])

    def signed_evidence(self, weights: Sequence[np.ndarray]) -> Iterator[Reached]:
        """List signed DRUM's scores without the prior. Weights are attention, gain, weight, conditions, prior, itself."""
        return map(Reached._make, self._signed(list(weights), LIST)[0])

    def signed_losses(
        self, weights: Sequence[np.ndarray], sample: int | None, rivals: Rivals | None
    ) -> tuple[np.ndarray, list[QueryGradients]]:
        """Return the losses [B], and their gradients by all six weights."""
        out = self._signed(list(weights), LOSS, None, sample, rivals)[1]
        return out[0], _gradients(out[1:], weights)

    def signed_gradients(self, weights: Sequence[np.ndarray], g_evidence: np.ndarray) -> list[QueryGradients]:
        """Take the gradients [B, N] by the evidence back to the first four weights. The prior has no part in it."""
        return _gradients(self._signed(list(weights), PULL, g_evidence)[1][1:5], weights[:4])

    def add_up(self, gradients: QueryGradients, factors: np.ndarray) -> np.ndarray:
        """Return Σ factor × gradient over each relation's queries, in the shape of the weight."""
        by_query, shape = gradients
        sums = np.zeros((shape[0], *by_query.shape[1:]), by_query.dtype)
        if sums.size:
            flat = by_query.reshape(self.count, -1), sums.reshape(shape[0], -1)
            kernels.add_rows(self.batch.places, np.array(factors, sums.dtype), *flat)
        return from_lanes(sums, shape[1]) if sums.ndim > len(shape) else sums

    def draw(
        self, attention: np.ndarray, conditions: np.ndarray, targets: np.ndarray, draws: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each chain's mass at the targets [B, C], and so many paths to each: see `drawing_kernel.draw`."""
        uniform = rng.random((*targets.shape, attention.shape[1], draws, self.batch.length))
        out = np.empty(uniform.shape[:3]), np.empty((*uniform.shape, 2), np.int64)
        chains, targets = (self._checked(attention), to_lanes(conditions)), np.ascontiguousarray(targets, np.int64)
        arguments = self.batch, profiles_of(self.graph), chains, targets, uniform, out
        self._run(lambda ticket, *own: drawing_kernel.draw(ticket, own, *arguments), attention.dtype)
        return out

    def size(self) -> Size:
        """Every query has an answer. Where walks are huge, the first few stand for all."""
        out = np.zeros((self.count, 3), np.int64)
        with use_threads(1):  # so that the same ones are measured each time
            self._run(lambda t, room, _: drawing_kernel.measure(t, room, self.batch, out, _EDGES_MEASURED), np.float32)
        return Size(*out[out[:, 1] > 0].mean(axis=0).tolist())


def _upstream(given: np.ndarray | None, dtype: Any) -> np.ndarray:
    return np.empty((0, 0), dtype) if given is None else np.array(given, dtype, order="C")
