"""The two worked cases on the academic graph: one rule for Neural-LP, and two that rank 1 cannot hold apart.

Both learn a relation that has queries but no edges. Training is the plain setting in which the floor holds: logit
tables, no normalisation, the summed loss, and full-batch gradient descent.
"""

import math
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import torch

from nsrules.data import academic
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.methods import METHODS
from nsrules.neural.base import MassModel
from nsrules.rules.clauses import chain_clause
from nsrules.settings import Settings, given_or
from nsrules.training.attention import AttentionFit, Plan, to_attention
from nsrules.training.device import device_for
from nsrules.util.display import Result, table
from nsrules.util.progress import Progress

RANK_1_FLOOR = 4 * math.log(4)
_GRAND_ADVISORS = [("alice", "carol"), ("bob", "erin")]
CASES = {
    "grandAdvisor": _GRAND_ADVISORS,
    "acadLine": _GRAND_ADVISORS + [(student, advisor) for advisor, student in _GRAND_ADVISORS],
}
_MOST_RULES_NEEDED = 2  # by any case, so that a higher rank shows nothing more
_RULES_READ = 16
_FAINT = 0.01  # rules and scores below this are not shown


class WeightedRule(TypedDict):
    rule: str
    weight: float


class ScoredQuery(TypedDict):
    head: str
    expected: str
    scores: dict[str, float]


@dataclass(frozen=True, repr=False)
class WorkedCase(Result):
    """What a model has learned of a case."""

    case: str
    method: str
    backend: str
    device: str
    rank: int
    loss: float
    floor: float | None  # the least loss of rank 1, where that is known
    rules: list[WeightedRule]
    answers: list[ScoredQuery]

    def __str__(self) -> str:
        heading = f"{self.case}: {self.method} at rank {self.rank}, on {self.device} ({self.backend})\n"
        heading += f"loss {self.loss:.4f}"
        if self.floor is not None:
            heading += f"   (the rank-1 floor is 4 ln 4 = {self.floor:.4f})"
        rule_rows = [[f"{rule['weight']:.3f}", rule["rule"]] for rule in self.rules]
        answer_rows = []
        for query in self.answers:
            scores = "  ".join(f"{entity} {score:.2f}" for entity, score in query["scores"].items())
            answer_rows.append([query["head"], query["expected"], scores])
        rules = table(["weight", "rule"], rule_rows, "><")
        answers = table(["query", "expected", "scores"], answer_rows, "<<<")
        return "\n\n".join([heading, rules, answers])


def case_queries(graph: Graph, case: str) -> Queries:
    """Make the queries of a `case`, whose relation takes the first id past the graph's operators."""
    sources = graph.entities.encode([head for head, _ in CASES[case]])
    answers = graph.entities.encode([tail for _, tail in CASES[case]])
    return Queries.ask(sources, graph.operator_count, answers)


def run_case(case: str, settings: Settings) -> WorkedCase:
    """Train DRUM or Neural-LP, whichever the `settings` name, on a `case`."""
    for name in ("relation", "seconds", "steps", "batch_size"):
        if getattr(settings, name):
            raise InputError(f"The {case} case has no use for the setting {name}. Leave it out, or name --data.")
    device = device_for(settings)
    fit: AttentionFit = METHODS[settings.method].fit()
    plan = _plain_plan(fit, settings)

    torch.set_num_threads(given_or(settings.threads, 1))  # on tensors this small, more threads only wait for each other
    graph = academic().train_graph
    queries = case_queries(graph, case)
    model = fit.build(plan, len(graph.relations), device.backend, queries.relations).to(device.name, torch.float64)
    epochs = given_or(settings.epochs, 3000 if plan.controller == "table" else 500)
    loss = _train(model, graph, queries, plan, epochs)

    has_floor = case == "acadLine" and not plan.normalize and plan.length == 2
    return WorkedCase(
        case=case,
        method=settings.method,
        backend=device.backend,
        device=device.name,
        rank=plan.rank,
        loss=loss,
        floor=RANK_1_FLOOR if has_floor else None,
        rules=_rules(model, graph, queries, case),
        answers=_answers(model, graph, queries),
    )


def _plain_plan(fit: AttentionFit, settings: Settings) -> Plan:
    settings = settings.filled(controller="table", normalize=False, stay=True, rank=min(fit.rank, _MOST_RULES_NEEDED))
    learning_rate = 0.5 if settings.controller == "table" else 0.001
    return fit.plan(settings.filled(learning_rate=learning_rate))


def _train(model: MassModel, graph: Graph, queries: Queries, plan: Plan, epochs: int) -> float:
    """Train on all queries at once, and return their summed loss. A table needs no more than gradient descent."""
    optimizer_class = torch.optim.SGD if plan.controller == "table" else torch.optim.Adam
    optimizer = optimizer_class(model.parameters(), plan.learning_rate)
    walk = model.begin(graph, queries)
    progress = Progress("Epochs", epochs)
    for _ in range(epochs):
        optimizer.zero_grad()
        model.loss_of(walk).sum().backward()
        optimizer.step()
        progress.advance()
    model.eval()
    with torch.no_grad():
        return model.loss_of(walk).sum().item()


def _rules(model: MassModel, graph: Graph, queries: Queries, case: str) -> list[WeightedRule]:
    weights = to_attention(model).strongest_bodies(graph, graph.operator_count, _RULES_READ, queries.sources)
    return [
        WeightedRule(rule=chain_clause(0, body).text(graph.entities, graph.relations, head=case), weight=weight)
        for body, weight in weights.items()
        if weight >= _FAINT
    ]


@torch.no_grad()
def _answers(model: MassModel, graph: Graph, queries: Queries) -> list[ScoredQuery]:
    names = graph.entities
    all_scores = model(graph, queries).cpu().numpy()  # [B, N]
    answers = []
    for source, answer, scores in zip(queries.sources, queries.answers, all_scores, strict=True):
        shown = {names[entity]: float(scores[entity]) for entity in np.argsort(-scores) if scores[entity] >= _FAINT}
        answers.append(ScoredQuery(head=names[source], expected=names[answer], scores=shown))
    return answers
