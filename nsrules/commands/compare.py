"""The `compare` command: several methods on the same split and budget, with two baselines that learn no rules."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nsrules.data import Dataset, load_data
from nsrules.data.dataset import with_extra_facts
from nsrules.errors import InputError
from nsrules.evaluation import HITS, Ranks, Scorer, fixed_sample, rank_facts
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.graph.scores import Scores, Unreached, from_rows, zero_elsewhere
from nsrules.learners.running import run_method
from nsrules.methods import METHODS
from nsrules.predictors.base import Origin
from nsrules.settings import Settings, integer_parser, with_config
from nsrules.training.training_data import TrainingData, prepare
from nsrules.util.display import Result, Results, table
from nsrules.util.progress import log

_DEFAULT_SECONDS = 30  # the default time limit per run
_RESAMPLES = 2000
_MAX_TUNING_FACTS = 2000
_SHARED_SETTINGS = ("seconds", "epochs", "steps", "seed", "relation")


@dataclass(frozen=True, repr=False)
class ContenderResult(Result):
    """The test metrics of one method, config file or baseline."""

    name: str
    method: str
    mrr: float  # the mean over seeds, like the other metrics
    mrr_spread: float  # the standard deviation over seeds
    mrr_by_seed: list[float]
    mrr_optimistic: float
    mrr_pessimistic: float
    hits: dict[str, float]
    rules: float
    seconds: float
    not_distinguishable_from: list[str]  # by a paired bootstrap over the test facts, at 95%

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), **self.hits}

    def __str__(self) -> str:
        return str(MethodComparison([self]))


class MethodComparison(Results[ContenderResult]):
    """The results of all contenders, by descending MRR."""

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
class _RandomBaseline(Scorer):
    """The baseline that gives random scores."""

    rng: np.random.Generator

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        rows = (self.rng.random(len(graph.entities)) for _ in range(len(queries)))
        return from_rows(rows, zero_elsewhere(graph, self))


@dataclass(frozen=True)
class _FrequencyBaseline(Scorer):
    """The baseline that ranks entities by how often they are an answer of the query's relation."""

    linked: int  # the source's neighbours are ranked first if 1, last if −1, and like other entities if 0

    def score(self, graph: Graph, queries: Queries) -> Iterator[Scores]:
        @lru_cache(1)
        def by_frequency(relation: int) -> Unreached:
            counts = graph.degrees(np.arange(len(graph.entities)), graph.inverse(relation))
            return Unreached(counts.astype(float))

        bonus = float(self.linked * len(graph.keys))  # larger than any count, since this is the number of edges
        for source, relation in zip(queries.sources.tolist(), queries.relations.tolist(), strict=True):
            neighbours = np.unique(graph.targets[graph.starts[source] : graph.starts[source + 1]])
            yield Scores.of(neighbours, np.full(len(neighbours), bonus), by_frequency(relation))


class _SeedResult(NamedTuple):
    """The result of one contender with one seed."""

    ranks: Ranks
    rules: int = 0
    seconds: float = 0.0


class _Contender(NamedTuple):
    name: str
    method: str
    runs: list[_SeedResult]


def _checked_settings(
    methods: Sequence[str], configs: Sequence[str | os.PathLike[str]], common: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return each contender's settings by its name. All are validated before any is run."""
    if not methods and not configs:
        methods = list(METHODS)
    by_name = {method: {"method": method} for method in methods}
    for path in configs:
        by_name[str(path)] = with_config(Path(path), {})
    for name, settings in by_name.items():
        for key in _SHARED_SETTINGS:
            if settings.pop(key, None):
                log.warning("Ignoring the setting %s in %s: every contender gets the same", key, name)
        settings.update(common)
        Settings.parse(settings)
    return by_name


def _learn_and_rank(data: TrainingData, settings: Settings, test: np.ndarray) -> _SeedResult:
    outcome = run_method(data, settings, measure=False)
    if outcome.record["interrupted"]:
        raise KeyboardInterrupt
    dataset = data.dataset
    origin = Origin(dataset, data.relations, outcome.settings, outcome.record["hides_every_link"])
    ranks = rank_facts(outcome.predictor, dataset.train_graph, dataset.known, test)
    return _SeedResult(ranks, outcome.predictor.size(origin).rules, outcome.record["seconds"])


def _baselines(dataset: Dataset, valid: np.ndarray, test: np.ndarray, seeds: range) -> list[_Contender]:
    """Rank the test facts with both baselines, using the variant of `_FrequencyBaseline` that validates best."""

    def ranks(scorer: Scorer, facts: np.ndarray) -> Ranks:
        return rank_facts(scorer, dataset.train_graph, dataset.known, facts)

    tuning = fixed_sample(valid, _MAX_TUNING_FACTS)
    variants = [_FrequencyBaseline(linked) for linked in (0, 1, -1)]
    no_rules = max(variants, key=lambda scorer: ranks(scorer, tuning).reciprocal().sum())
    at_random = [_SeedResult(ranks(_RandomBaseline(np.random.default_rng(seed)), test)) for seed in seeds]
    return [
        _Contender("no rules", "no-rules", [_SeedResult(ranks(no_rules, test))]),
        _Contender("random", "random", at_random),
    ]


def _indistinguishable(contenders: list[_Contender]) -> np.ndarray:
    """Return [C, C] whether the 95% paired bootstrap interval of two contenders' difference in MRR contains 0."""
    by_fact = np.array(
        [np.mean([run.ranks.reciprocal_by_fact() for run in contender.runs], axis=0) for contender in contenders]
    )
    fact_count = by_fact.shape[1]
    rng = np.random.default_rng(0)
    mrrs = np.empty((_RESAMPLES, len(contenders)))
    for resample in range(_RESAMPLES):
        mrrs[resample] = by_fact[:, rng.integers(fact_count, size=fact_count)].mean(axis=1)
    low, high = np.quantile(mrrs[:, :, None] - mrrs[:, None, :], [0.025, 0.975], axis=0)
    return (low <= 0) & (high >= 0)


def _entry(contender: _Contender, not_distinguishable_from: list[str]) -> ContenderResult:
    runs = contender.runs
    by_seed = np.array([run.ranks.reciprocal().mean() for run in runs])
    pooled = Ranks.joined([run.ranks for run in runs])
    return ContenderResult(
        name=contender.name,
        method=contender.method,
        mrr=float(by_seed.mean()),
        mrr_spread=float(by_seed.std(ddof=1)) if len(by_seed) > 1 else 0.0,
        mrr_by_seed=by_seed.tolist(),
        mrr_optimistic=pooled.optimistic_mrr(),
        mrr_pessimistic=pooled.pessimistic_mrr(),
        hits={f"hits@{k}": float(pooled.hits(k).mean()) for k in HITS},
        rules=float(np.mean([run.rules for run in runs])),
        seconds=float(np.mean([run.seconds for run in runs])),
        not_distinguishable_from=not_distinguishable_from,
    )


def _comparison(contenders: list[_Contender]) -> MethodComparison:
    entries = []
    for contender, alike in zip(contenders, _indistinguishable(contenders), strict=True):
        others = [contenders[i].name for i in np.flatnonzero(alike) if contenders[i] is not contender]
        entries.append(_entry(contender, others))
    return MethodComparison(sorted(entries, key=lambda entry: -entry.mrr))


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
) -> MethodComparison:
    """Learn from `data` with each of the `methods` and config files, by default every method, and rank the test facts.

    Each contender runs once for each of `seeds` seeds, for `seconds` (30 by default) or else for `epochs`.
    `relation` and `threads` are as for `learn`.
    """
    if seconds is not None and epochs is not None:
        raise InputError("Give one budget: seconds or epochs.")
    try:
        seed_list = range(integer_parser(1)(seeds))
    except ValueError as error:
        raise InputError(f"seeds must be {error}, got {seeds!r}.") from error
    if seconds is None and epochs is None:
        seconds = _DEFAULT_SECONDS
    if isinstance(methods, str):
        methods = [methods]
    common = {"seconds": seconds, "epochs": epochs, "relation": relation, "threads": threads}
    settings_by_name = _checked_settings(methods, configs, common)

    extra_facts = [fact for settings in settings_by_name.values() for fact in Settings.parse(settings).extra_fact]
    if extra_facts:
        log.info("Every contender gets the same graph, with the extra facts of all configs")
    prepared = prepare(with_extra_facts(load_data(data), extra_facts), Settings.parse({"relation": relation}).relation)
    valid = prepared.dataset.held_out("valid", prepared.relations)
    test = prepared.dataset.held_out("test", prepared.relations)
    if not len(test):
        raise InputError("There are no test facts to compare on. Add a test split, or use a larger graph.")

    contenders = []
    for name, settings in settings_by_name.items():
        runs = []
        for seed in seed_list:
            log.info("%s, seed %d", name, seed)
            chosen = Settings.parse({**settings, "seed": seed})
            runs.append(_learn_and_rank(prepared.excluding(chosen.exclude), chosen, test))
        contenders.append(_Contender(name, Settings.parse(settings).method, runs))
    return _comparison(contenders + _baselines(prepared.dataset, valid, test, seed_list))
