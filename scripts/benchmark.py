"""The figures of docs/benchmarks.md. NSRULES_DATA names the folder of public sets. Run nothing else meanwhile.

python scripts/benchmark.py quality configs/drum.yaml family umls kinship
python scripts/benchmark.py speed wn18rr --length 3
    python scripts/benchmark.py apply MODEL --rules 40000
    python scripts/benchmark.py calibration MODEL
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import nsrules

RANK, BATCH, HIDDEN = 3, 128, 128


class Baseline(nn.Module):
    """DRUM as its paper states it, in plain PyTorch: stock BiLSTMs, one sparse product an operator, dense states."""

    def __init__(self, graph: nsrules.Graph, length: int) -> None:
        super().__init__()
        self.length, self.count = length, len(graph.entities)
        self.matrices = []
        for operator in range(graph.stay):
            chosen = graph.operators == operator
            cells = torch.stack([torch.tensor(graph.targets[chosen]), torch.tensor(graph.sources[chosen])])
            matrix = torch.sparse_coo_tensor(
                cells, torch.ones(cells.shape[1]), (self.count,) * 2, check_invariants=True
            )
            self.matrices.append(matrix.coalesce())
        self.embedding = nn.Embedding(graph.stay, HIDDEN)
        self.lstms = nn.ModuleList(nn.LSTM(HIDDEN, HIDDEN, bidirectional=True) for _ in range(RANK))
        self.output = nn.Linear(2 * HIDDEN, graph.operator_count)

    def forward(self, sources: Tensor, relations: Tensor, answers: Tensor) -> Tensor:
        tokens = self.embedding(relations).expand(self.length, -1, -1)
        scores = torch.zeros(self.count, len(sources))
        for lstm in self.lstms:
            state = nn.functional.one_hot(sources, self.count).T.float().contiguous()  # [N, B]
            for attention in self.output(lstm(tokens)[0]).softmax(-1):
                moved = state * attention[:, -1]
                for k, matrix in enumerate(self.matrices):
                    moved = moved + torch.sparse.mm(matrix, state) * attention[:, k]
                state = moved / moved.sum(0).clamp_min(1e-20)
            scores = scores + state
        return -scores[answers, torch.arange(len(answers))].clamp_min(1e-20).log().mean()


def baseline_speed(data: Path, length: int) -> float:
    graph = nsrules.load_data(data).train_graph
    queries, model = nsrules.Queries.from_facts(graph, graph.facts), Baseline(graph, length)
    optimizer, seconds = torch.optim.Adam(model.parameters(), 0.001), []
    while len(seconds) < 3 or sum(seconds) < 5:
        began, batch = time.monotonic(), queries[torch.randint(len(queries), (BATCH,)).numpy()]
        optimizer.zero_grad()
        model(*map(torch.tensor, (batch.sources, batch.relations, batch.answers))).backward()
        optimizer.step()
        seconds.append(time.monotonic() - began)
    return BATCH / statistics.mean(seconds[1:])  # the first step warms up


def drum_speed(data: Path, length: int, controller: str) -> float:
    settings = {"method": "drum", "rank": RANK, "batch_size": BATCH, "steps": [300], "device": "cpu"}
    record = nsrules.learn(data, length=length, controller=controller, **settings).record
    return record["train_queries"] / record["train_seconds"]


def with_peak_memory(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    return job(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_own_process(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The job's result, and its own peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(with_peak_memory, job, *arguments).result()


def speed(options: argparse.Namespace) -> None:
    data, baseline = Path(os.environ["NSRULES_DATA"], options.graph), None
    jobs = {"baseline": (baseline_speed,), "drum, bilstm": (drum_speed, "bilstm"), "drum, table": (drum_speed, "table")}
    for name, (job, *extra) in jobs.items():
        rate, peak = in_own_process(job, data, options.length, *extra)
        baseline = baseline or rate
        print(f"{name:14}{rate:9,.0f} queries/s{rate / baseline:8,.0f}×{peak:7.2f} GB", flush=True)


def one_run(data: Path, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    settings = {"config": options.config, "seconds": options.seconds, "length": options.length, "seed": seed}
    model, unseen = nsrules.learn(data, measure=False, **settings), data.with_name(f"{data.name}_ind")
    metrics = model.evaluate(data=unseen if unseen.exists() else None)
    if options.save:
        model.save(Path(options.save, f"{data.name}-{model.method}-{seed}"))
    line = {"graph": data.name, "method": model.method, "seed": seed, "mrr": round(metrics.mrr, 4)}
    line |= {"seconds": round(model.record["seconds"], 1), "length": model.settings["length"]}
    if model.method not in ("drum", "neural-lp"):
        line["rules"] = model.rule_count()
    if model.method == "rnnlogic":
        line["valid_mrr_by_em_rounds"] = {
            e["rounds"]: round(e["valid_mrr"], 4) for e in model.record["history"] if "rounds" in e
        }
    return line


def quality(options: argparse.Namespace) -> None:
    """A JSON line a run. A graph with a twin named NAME_ind is learned on the first and tested on the second."""
    for name in options.graphs:
        for seed in options.seeds:
            line, peak = in_own_process(one_run, Path(os.environ["NSRULES_DATA"], name), seed, options)
            print(json.dumps({**line, "peak_gb": round(peak, 2)}), flush=True)


def apply(options: argparse.Namespace) -> None:
    """Export a random choice of a mined model's rules; time reading them, and ranking the test split thrice."""
    model = nsrules.load(options.model)
    lines = list(model.anyburl_lines())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rules.txt")
        path.write_text("\n".join(random.Random(0).sample(lines, min(options.rules, len(lines)))), encoding="utf-8")
        began = time.monotonic()
        applied = nsrules.load(path, data=model.contents.data)
    print(f"reading {applied.rule_count():,} rules: {time.monotonic() - began:.1f} s")
    for _ in range(3):
        began, queries = time.monotonic(), applied.evaluate().queries
        print(f"ranking {queries:,} queries: {time.monotonic() - began:.1f} s")


def calibration_error(chances: list[float], true: list[bool]) -> float:
    bins = np.minimum(np.multiply(chances, 10), 9).astype(int)
    return float(np.abs(np.bincount(bins, np.subtract(chances, true))).sum() / len(bins))


def calibration(options: argparse.Namespace) -> None:
    """Over ten bins: `predict`'s top ten for all test queries, and `score` on the test facts and any negatives."""
    model = nsrules.load(options.model)
    data = model.contents.data
    facts = list(map(data.known.named, data.test))
    queries = sorted({query for h, r, t in facts for query in [(h, r, "?"), ("?", r, t)]})
    answers = [answer for found in model.predict_each(queries) for answer in found.answers]
    for name, true in [("test facts", {"test"}), ("test and validation facts", {"test", "valid"})]:
        error = calibration_error([a.probability for a in answers], [a.known in true for a in answers])
        print(f"predict, with {name} as true: error {error:.4f}")
    if options.negatives:
        chances = [judgement.probability for judgement in (*model.score(facts), *model.score(options.negatives))]
        true = [index < len(facts) for index in range(len(chances))]
        accuracy = np.mean(np.greater(chances, 0.5) == true)
        print(f"score: error {calibration_error(chances, true):.4f}, accuracy {accuracy:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("speed", help="DRUM's training beside the baseline")
    timing.add_argument("graph")
    timing.add_argument("--length", type=int, default=2)
    timing.set_defaults(run=speed)
    ranking = commands.add_parser("quality", help="test MRR over the whole test split")
    ranking.add_argument("config")
    ranking.add_argument("graphs", nargs="+")
    ranking.add_argument("--seeds", type=int, nargs="+", default=[0])
    ranking.add_argument("--seconds", type=float)
    ranking.add_argument("--length", type=int)
    ranking.add_argument("--save", metavar="FOLDER", help="keep the models")
    ranking.set_defaults(run=quality)
    applying = commands.add_parser("apply", help="time ranking with a file of mined rules")
    applying.add_argument("model")
    applying.add_argument("--rules", type=int, default=40_000)
    applying.set_defaults(run=apply)
    calibrating = commands.add_parser("calibration", help="calibration error on the test split")
    calibrating.add_argument("model")
    calibrating.add_argument("--negatives", metavar="FILE", help="test facts checked to be false")
    calibrating.set_defaults(run=calibration)
    options = parser.parse_args()
    if options.run in (speed, quality) and "NSRULES_DATA" not in os.environ:
        parser.exit(message="Skipped: NSRULES_DATA does not name a folder of the public data sets.\n")
    options.run(options)


if __name__ == "__main__":
    main()
