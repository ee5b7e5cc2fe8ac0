"""The two worked cases on the academic graph: one rule for Neural-LP, and two that rank 1 cannot hold apart.

Both learn a relation that has queries but no edges. Training is the plain setting in which the floor holds: logit
tables, no normalisation, the summed loss, and full-batch gradient descent.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from nsrules.backends.choice import choose_backend, choose_device
from nsrules.data import academic
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.rules.clauses import chain_clause
from nsrules.settings import Settings
from nsrules.training import attention as fit_mass
from nsrules.util.display import Result, table
from nsrules.util.progress import Progress

RANK_1_FLOOR = 4 * math.log(4)
_DOWN = [("alice", "carol"), ("bob", "erin")]
CASES = {"grandAdvisor": _DOWN, "acadLine": _DOWN + [pair[::-1] for pair in _DOWN]}
_FAINT = 0.01


def case_queries(graph: Graph, case: str) -> Queries:
    """The case's relation takes the first id past the graph's operators."""
    sources, answers = (graph.entities.encode(names) for names in zip(*CASES[case], strict=True))
    return Queries.ask(sources, graph.operator_count, answers)


@dataclass(frozen=True, repr=False)
class Exhibit(Result):
    case: str
    method: str
    backend: str
    device: str
    rank: int
    loss: float
    floor: float | None  # of rank 1 without normalisation
    rules: list[dict]  # rule, weight
    answers: list[dict]  # head, expected, scores

    def __str__(self) -> str:
        floor = "" if self.floor is None else f"   (the rank-1 floor is 4 ln 4 = {self.floor:.4f})"
        answers = (
            [row["head"], row["expected"], "  ".join(f"{name} {score:.2f}" for name, score in row["scores"].items())]
            for row in self.answers
        )
        return "\n\n".join(
            [
                f"{self.case}: {self.method} at rank {self.rank}, on {self.device} ({self.backend})\n"
                f"loss {self.loss:.4f}{floor}",
                table(["weight", "rule"], ([f"{rule['weight']:.3f}", rule["rule"]] for rule in self.rules), "><"),
                table(["query", "expected", "scores"], answers, "<<<"),
            ]
        )


def run_case(case: str, settings: Settings) -> Exhibit:
    for name in ("relation", "seconds", "steps", "batch_size"):
        if getattr(settings, name):
            raise InputError(f"The {case} case has no use for the setting {name}. Leave it out, or name --data.")
    device = choose_device(settings.device)
    backend = choose_backend(settings.backend, device)
    settings = settings.filled(
        controller="table", normalize=False, stay=True, rank=2 if settings.method == "drum" else 1
    )
    plain = settings.controller == "table"  # a network needs Adam
    settings = settings.filled(length=2, epochs=3000 if plain else 500, learning_rate=0.5 if plain else 0.001)
    assert settings.epochs and settings.rank and settings.learning_rate

    torch.set_num_threads(settings.threads or 1)  # on tensors this small, more threads only wait for each other
    graph = academic().train_graph
    queries = case_queries(graph, case)
    model = fit_mass.build(settings, len(graph.relations), backend, queries.relations).to(device, torch.float64)
    optimizer = (torch.optim.SGD if plain else torch.optim.Adam)(model.parameters(), settings.learning_rate)
    walk, progress = model.begin(graph, queries), Progress("Epochs", settings.epochs)
    for _ in range(settings.epochs):
        optimizer.zero_grad()
        model.loss_of(walk).sum().backward()
        optimizer.step()
        progress.advance()

    with torch.no_grad():
        loss, scores = model.eval().loss_of(walk).sum().item(), model(graph, queries).cpu().numpy()
    bodies = fit_mass.to_attention(model).strongest_bodies(graph, graph.operator_count, 16, queries.sources)
    answers = [
        {
            "head": head,
            "expected": tail,
            "scores": {graph.entities[e]: float(row[e]) for e in np.argsort(-row) if row[e] >= _FAINT},
        }
        for (head, tail), row in zip(CASES[case], scores, strict=True)
    ]
    rules = [
        {"rule": chain_clause(0, body).text(graph.entities, graph.relations, head=case), "weight": weight}
        for body, weight in bodies.items()
        if weight >= _FAINT
    ]
    floor = RANK_1_FLOOR if case == "acadLine" and not settings.normalize and settings.length == 2 else None
    return Exhibit(case, settings.method, backend, device.type, settings.rank, loss, floor, rules, answers)
