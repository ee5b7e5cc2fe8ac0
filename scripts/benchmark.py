"""The figures of docs/benchmarks.md. NSRULES_DATA names the folder of public sets. Run nothing else meanwhile.

python scripts/benchmark.py quality configs/drum.yaml family umls kinship
python scripts/benchmark.py speed wn18rr --length 3
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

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


def speed(options: argparse.Namespace) -> None:
    """Each row runs in a process of its own, so that its peak memory is its own."""
    data, baseline = Path(os.environ["NSRULES_DATA"], options.graph), None
    jobs = {"baseline": (baseline_speed,), "drum, bilstm": (drum_speed, "bilstm"), "drum, table": (drum_speed, "table")}
    for name, (job, *extra) in jobs.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rate, peak = pool.submit(with_peak_memory, job, data, options.length, *extra).result()
        baseline = baseline or rate
        print(f"{name:14}{rate:9,.0f} queries/s{rate / baseline:8,.0f}×{peak:7.2f} GB", flush=True)


def quality(options: argparse.Namespace) -> None:
    """A JSON line a run. A graph with a twin named NAME_ind is learned on the first and tested on the second."""
    for name in options.graphs:
        data = Path(os.environ["NSRULES_DATA"], name)
        unseen = data.with_name(f"{data.name}_ind")
        for seed in options.seeds:
            model = nsrules.learn(
                data, config=options.config, seconds=options.seconds, length=options.length, seed=seed
            )
            if options.save:
                model.save(Path(options.save, f"{data.name}-{model.method}-{seed}"))
            test = model.record["test"]
            if unseen.exists() or test["sampled_from"]:
                test = model.evaluate(data=unseen if unseen.exists() else None).to_dict()
            figures = {"mrr": test["mrr"], "hits@10": test["hits@10"], "seconds": model.record["seconds"]}
            chosen = {
                key: value for key, value in model.settings.items() if key in ("length", "rank", "damping", "decay")
            }
            line = {"graph": name, "method": model.method, "seed": seed, **{k: round(v, 4) for k, v in figures.items()}}
            print(json.dumps({**line, **chosen}), flush=True)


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
    options = parser.parse_args()
    if "NSRULES_DATA" not in os.environ:
        parser.exit(message="Skipped: NSRULES_DATA does not name a folder of the public data sets.\n")
    options.run(options)


if __name__ == "__main__":
    main()
