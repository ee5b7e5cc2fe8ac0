"""The worked cases of DRUM and Neural-LP: grandAdvisor has one rule, and acadLine two that rank 1 cannot separate.

Both learn a relation that has queries but no edges. Training uses the simple setting in which the rank-1 lower bound on
the loss holds: logit tables, no normalisation, the summed loss, and full-batch gradient descent. Only torch and NumPy
are needed.
"""

import math
from collections.abc import Collection
from functools import partial

import numpy as np
import torch

from nsrules.backends.choice import AnyWalk, choose_backend, choose_device
from nsrules.data import Dataset, academic
from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.paths import Body, replay
from nsrules.graph.queries import Queries
from nsrules.learners.drum.heaviest_bodies import heaviest_bodies
from nsrules.learners.drum.recipes import RECIPES, DrumPlan, attention_arrays
from nsrules.neural.base import MassModel, evaluating
from nsrules.neural.controllers import BUILT_IN
from nsrules.predictors.automaton import Automaton
from nsrules.rules.clauses import chain_clause
from nsrules.settings import Settings, given_or
from nsrules.training.cuda_graph import ReplayedSteps, Step, can_replay
from nsrules.util.progress import Progress
from nsrules.worked_cases.chain_results import Derived, EpochLoss, ScoredQuery, WeightedRule, WorkedCase
from nsrules.worked_cases.hand_gradients import check_hand_gradients

RANK_1_FLOOR = 4 * math.log(4)
_MAX_RANK = 2  # no case needs more rules, so a higher rank shows nothing more
_RULES_EXTRACTED = 16
_NEGLIGIBLE = 0.01  # smaller rule weights and scores are treated as 0


def case_bodies(graph: Graph, case: str) -> list[Body]:
    """Return the rules that define a `case`: two steps down the advising chain, and for acadLine also two steps up."""
    down = graph.relations.find("advises")
    up = int(graph.inverse(down))
    by_case: dict[str, list[Body]] = {"grandAdvisor": [(down, down)], "acadLine": [(down, down), (up, up)]}
    return by_case[case]


def derived_pairs(graph: Graph, bodies: Collection[Body]) -> set[tuple[int, int]]:
    """Return every (head, tail) that one of the `bodies` connects, by following sets of entities without weights."""
    pairs = set()
    for head in range(len(graph.entities)):
        for body in bodies:
            pairs |= {(head, tail) for tail in replay(graph, body, head)}
    return pairs


def case_queries(graph: Graph, case: str) -> Queries:
    """Make the queries of a `case`, whose relation takes the first id past the graph's operators."""
    sources, answers = np.array(sorted(derived_pairs(graph, case_bodies(graph, case)))).T
    return Queries.ask(sources, graph.operator_count, answers)


def run_case(case: str, settings: Settings) -> WorkedCase:
    """Train DRUM or Neural-LP, as the `settings` say, on a `case`. Then extract its rules and apply them."""
    for name in ("relation", "exclude", "extra_fact", "seconds", "steps", "batch_size"):
        if getattr(settings, name):
            raise InputError(f"The {case} case has no use for the setting {name}. Leave it out, or name --data.")
    device = choose_device(settings.device)
    backend = choose_backend(settings.backend, device)
    plan = _plain_plan(settings)

    torch.set_num_threads(given_or(settings.threads, 1))  # more threads do not help with tensors this small
    data = academic()
    graph = data.train_graph
    queries = case_queries(graph, case)
    model = RECIPES[settings.method].build(plan, len(graph.relations), backend, queries.relations)
    model.to(device, torch.float64)
    gradients = check_hand_gradients(model, plan, graph, queries)  # before training drives the gradients to 0
    epochs = given_or(settings.epochs, 3000 if plan.controller == "table" else 500)
    trace = _train(_stepper(model, graph, queries, plan), epochs)

    with evaluating(model):
        loss = model.loss(graph, queries).sum().item()
        scores = model(graph, queries).cpu().numpy()  # [B, N]
    weights = _extracted_bodies(model, graph, queries)
    answers = _answers(graph, queries, scores, weights)
    has_floor = case == "acadLine" and not plan.normalize and plan.length == 2
    return WorkedCase(
        case=case,
        method=settings.method,
        backend=backend,
        device=device.type,
        rank=plan.rank,
        gradients=gradients,
        trace=trace,
        loss=loss,
        floor=RANK_1_FLOOR if has_floor else None,
        rules=_rules(graph, case, weights),
        answers=answers,
        mean_answer_score=float(scores[np.arange(len(queries)), queries.answers].mean()),
        exact_answers=sum(list(query["scores"]) == [query["expected"]] for query in answers),
        exact_replays=sum(query["replayed"] == [query["expected"]] for query in answers),
        transfer=_transfer(data, case, weights),
    )


def _plain_plan(settings: Settings) -> DrumPlan:
    recipe = RECIPES[settings.method]
    rank = min(recipe.rank, _MAX_RANK)
    settings = settings.filled(controller="table", normalize=False, stay=True, rank=rank)
    learning_rate = 0.5 if settings.controller == "table" else 0.001
    return recipe.plan(settings.filled(learning_rate=learning_rate))


def _stepper(model: MassModel, graph: Graph, queries: Queries, plan: DrumPlan) -> Step:
    """Return the function that takes one step on all queries, and returns their summed loss before it."""
    optimizer_class = torch.optim.SGD if plan.controller == "table" else torch.optim.Adam
    optimizer = optimizer_class(model.parameters(), plan.learning_rate, fused=True)
    if not can_replay(model.backend, model.anchor.device) or type(model.controller) not in BUILT_IN.values():
        return partial(_step, model, model.begin(graph, queries), optimizer)
    from nsrules.backends.static_walk import StaticInputs  # imports Triton

    walk = StaticInputs(graph, model.paths, len(queries), 0, model.anchor).load(graph, queries)
    return partial(ReplayedSteps(optimizer).take, partial(_step, model, walk, optimizer))


def _step(model: MassModel, walk: AnyWalk, optimizer: torch.optim.Optimizer) -> torch.Tensor:
    optimizer.zero_grad()
    loss = model.loss_of(walk).sum()
    loss.backward()
    optimizer.step()
    return loss.detach()


def _train(step: Step, epochs: int) -> list[EpochLoss]:
    """Take a step per epoch. Return the loss before epochs 1, 10, 100 and so on, and before the last."""
    traced = {10**power for power in range(len(str(epochs)))} | {epochs}
    progress = Progress("Epochs", epochs)
    trace = []
    for epoch in range(1, epochs + 1):
        loss = step()
        if epoch in traced:
            trace.append(EpochLoss(epoch=epoch, loss=loss.item()))
        progress.advance()
    return trace


def _extracted_bodies(model: MassModel, graph: Graph, queries: Queries) -> dict[Body, float]:
    """Return the bodies whose product of attention weights is not negligible, the largest first."""
    operators, memory = attention_arrays(model)
    automaton = Automaton.of(operators[0], None if memory is None else memory[0])
    weights = heaviest_bodies(automaton, graph, queries.sources, _RULES_EXTRACTED)
    return {body: weight for body, weight in weights.items() if weight >= _NEGLIGIBLE}


def _rules(graph: Graph, case: str, weights: dict[Body, float]) -> list[WeightedRule]:
    return [
        WeightedRule(rule=chain_clause(0, body).text(graph.entities, graph.relations, head=case), weight=weight)
        for body, weight in weights.items()
    ]


def _answers(graph: Graph, queries: Queries, all_scores: np.ndarray, bodies: Collection[Body]) -> list[ScoredQuery]:
    """Return the model's scores for each query, with the entities that the extracted `bodies` reach."""
    names = graph.entities
    pairs = sorted(derived_pairs(graph, bodies))
    answers = []
    for source, answer, scores in zip(queries.sources, queries.answers, all_scores, strict=True):
        shown = {
            names[entity]: float(scores[entity]) for entity in np.argsort(-scores) if scores[entity] >= _NEGLIGIBLE
        }
        replayed = [names[tail] for head, tail in pairs if head == source]
        answers.append(ScoredQuery(head=names[source], expected=names[answer], scores=shown, replayed=replayed))
    return answers


def _transfer(data: Dataset, case: str, bodies: Collection[Body]) -> list[Derived]:
    """List the pairs that the extracted `bodies` derive only after the held-out facts are added to the graph."""
    true_pairs = derived_pairs(data.known, case_bodies(data.known, case))
    new_pairs = derived_pairs(data.known, bodies) - derived_pairs(data.train_graph, bodies)
    names = data.entities
    return [
        Derived(head=names[head], tail=names[tail], true=(head, tail) in true_pairs) for head, tail in sorted(new_pairs)
    ]
