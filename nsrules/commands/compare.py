"""Methods side by side, on one split and one budget, beside two controls that learn no rules."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from nsrules.data import Dataset, load_data
from nsrules.errors import InputError
from nsrules.evaluation import HITS, Ranks, Scorer, rank, sample_of
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores, Unreached, from_rows, zero_elsewhere
from nsrules.methods import METHODS
from nsrules.predictors.base import Origin
from nsrules.settings import Settings, whole, with_config
from nsrules.training.running import run_method
from nsrules.training.training_data import prepare
from nsrules.util.display import Result, Results, table
from nsrules.util.progress import log

_RESAMPLES = 2000


@dataclass(frozen=True, repr=False)
class Entry(Result):
    name: str
    method: str
    mrr: float  # the mean over seeds, as are the other figures
    mrr_spread: float  # the standard deviation over seeds
    mrr_by_seed: list[float]
    mrr_optimistic: float
    mrr_pessimistic: float
    hits: dict[str, float]
    rules: float
    seconds: float
    not_distinguishable_from: list[str]  # by a paired bootstrap over the test facts, at 95%

    def to_dict(self) -> dict[str, Any]:
        fields = super().to_dict()
        return {**fields, **fields.pop("hits")} if self.hits else fields

    def __str__(self) -> str:
        return str(Comparison([self]))


class Comparison(Results[Entry]):
    def __str__(self) -> str:
        rows = (
            [
                entry.name,
                f"{entry.mrr:.3f} ± {entry.mrr_spread:.3f}",
                f"{entry.mrr_pessimistic:.3f} to {entry.mrr_optimistic:.3f}",
                *(f"{share:.3f}" for share in entry.hits.values()),
                f"{entry.rules:,.0f}",
                f"{entry.seconds:.1f}",
                ", ".join(entry.not_distinguishable_from),
            ]
            for entry in self
        )
        header = [
            "",
            "test MRR",
            "ties lost, won",
            *(f"hits@{k}" for k in HITS),
            "rules",
            "seconds",
            "cannot be told from",
        ]
        return table(header, rows, "<>>>>>>><")


@dataclass(frozen=True)
class _Random(Scorer):
    rng: np.random.Generator

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        rows = (self.rng.random(len(graph.entities)) for _ in range(len(queries)))
        return from_rows(rows, zero_elsewhere(graph, self))


@dataclass(frozen=True)
class _NoRules(Scorer):
    """Ranks by how often an entity answers the relation. Those linked to the source go first, last or neither."""

    linked: int

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        @lru_cache(1)
        def by_frequency(relation: int) -> Unreached:
            return Unreached(graph.degrees(np.arange(len(graph.entities)), graph.inverse(relation)).astype(float))

        for source, relation in zip(queries.sources.tolist(), queries.relations.tolist(), strict=True):
            linked = np.unique(graph.targets[graph.starts[source] : graph.starts[source + 1]])
            yield Scores.of(linked, np.full(len(linked), float(self.linked * len(graph.keys))), by_frequency(relation))


def _ranks(scorer: Scorer, data: Dataset, facts: np.ndarray) -> Ranks:
    return rank(scorer, data.train_graph, data.known, Queries.from_facts(data.train_graph, facts), "Ranking queries")


def _alike(by_fact: list[np.ndarray]) -> np.ndarray:
    """[entries, entries] whether the 95% bootstrap interval of the difference in MRR holds 0."""
    rng, values = np.random.default_rng(0), np.array(by_fact)
    means = np.array(
        [values[:, rng.integers(values.shape[1], size=values.shape[1])].mean(axis=1) for _ in range(_RESAMPLES)]
    )
    low, high = np.quantile(means[:, :, None] - means[:, None, :], [0.025, 0.975], axis=0)
    return (low <= 0) & (high >= 0)


def _plans(
    methods: Sequence[str], configs: Sequence[str | os.PathLike[str]], common: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each contender's settings, all checked before any is run."""
    if not methods and not configs:
        methods = list(METHODS)
    plans = {method: {"method": method} for method in methods} | {
        str(path): with_config(Path(path), {}) for path in configs
    }
    for name, plan in plans.items():
        for key in ("seconds", "epochs", "steps", "seed", "relation"):  # the comparison sets these for all
            if plan.pop(key, None):
                log.warning("Ignoring the setting %s in %s: every contender gets the same", key, name)
        Settings.parse(plan | common)
    return {name: plan | common for name, plan in plans.items()}


def compare(
    data: Any,
    methods: Sequence[str] = (),
    configs: Sequence[str | os.PathLike[str]] = (),
    *,
    seeds: int = 3,
    seconds: float | None = None,
    epochs: int | None = None,
    relation: str | Sequence[str] | None = None,
    threads: int | None = None,
) -> Comparison:
    """Learn with each method and config file, by default all five methods for 30 s a seed, and rank the test facts."""
    if seconds is not None and epochs is not None:
        raise InputError("Give one budget: seconds or epochs.")
    try:
        seed_list = range(whole(1)(seeds))
    except ValueError as error:
        raise InputError(f"seeds must be {error}, got {seeds!r}.") from error
    budget = {"epochs": epochs} if epochs is not None else {"seconds": 30 if seconds is None else seconds}
    plans = _plans(
        [methods] if isinstance(methods, str) else methods,
        configs,
        {**budget, "relation": relation, "threads": threads},
    )
    prepared = prepare(load_data(data), Settings.parse({"relation": relation}).relation)
    dataset, relations = prepared.dataset, prepared.relations
    valid, test = (dataset.held_out(split, relations) for split in ("valid", "test"))
    if not len(test):
        raise InputError("There are no test facts to compare on. Add a test split, or use a larger graph.")

    runs: dict[str, tuple[str, list[tuple[Ranks, int, float]]]] = {}  # method; for each seed: ranks, rules, seconds
    for name, plan in plans.items():
        runs[name] = Settings.parse(plan).method, []
        for seed in seed_list:
            log.info("%s, seed %d", name, seed)
            outcome = run_method(prepared, Settings.parse({**plan, "seed": seed}), measure=False)
            if outcome.record["interrupted"]:
                raise KeyboardInterrupt
            origin = Origin(dataset, relations, outcome.settings, outcome.record["hides_every_link"])
            rule_count = outcome.predictor.size(origin).rules
            runs[name][1].append((_ranks(outcome.predictor, dataset, test), rule_count, outcome.record["seconds"]))
    tuning = sample_of(valid, 2000)
    control = max(map(_NoRules, (0, 1, -1)), key=lambda scorer: _ranks(scorer, dataset, tuning).reciprocal().sum())
    runs["no rules"] = "no-rules", [(_ranks(control, dataset, test), 0, 0.0)]
    runs["random"] = (
        "random",
        [(_ranks(_Random(np.random.default_rng(seed)), dataset, test), 0, 0.0) for seed in seed_list],
    )

    reciprocals = [np.array([ranks.reciprocal() for ranks, _, _ in some]) for _, some in runs.values()]  # [seeds, 2F]
    alike = _alike([values.reshape(-1, len(test)).mean(axis=0) for values in reciprocals])
    entries = []
    for (name, (method, some)), values, ties in zip(runs.items(), reciprocals, alike, strict=True):
        all_ranks, rule_counts, times = zip(*some, strict=True)
        pooled, by_seed = Ranks(*map(np.concatenate, zip(*all_ranks, strict=True))), values.mean(axis=1)
        entries.append(
            Entry(
                name=name,
                method=method,
                mrr=float(by_seed.mean()),
                mrr_spread=float(by_seed.std(ddof=1)) if len(by_seed) > 1 else 0.0,
                mrr_by_seed=by_seed.tolist(),
                mrr_optimistic=pooled.optimistic_mrr(),
                mrr_pessimistic=pooled.pessimistic_mrr(),
                hits={f"hits@{k}": float(pooled.hits(k).mean()) for k in HITS},
                rules=float(np.mean(rule_counts)),
                seconds=float(np.mean(times)),
                not_distinguishable_from=[
                    other for other, tie in zip(runs, ties, strict=True) if tie and other != name
                ],
            )
        )
    return Comparison(sorted(entries, key=lambda entry: -entry.mrr))
