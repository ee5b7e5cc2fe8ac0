"""Converting a module that a user trained in their own loop to a predictor, which must give the same scores."""

from typing import Any

import numpy as np
import torch

from nsrules.data import Dataset
from nsrules.errors import InputError
from nsrules.evaluation import fixed_sample
from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.learners.drum.training import to_attention
from nsrules.learners.signed_drum.to_rulebook import whole_rulebook
from nsrules.neural import Drum, NeuralLP, SignedDrum
from nsrules.neural.base import ChainModel, evaluating
from nsrules.predictors.base import Predictor
from nsrules.training.fitted import RunResult

_FACTS_COMPARED = 8
_TOLERANCE = 1e-3  # relative to the largest score; the module may compute in float32


def outcome_of(module: Any, data: Dataset, ignore_fact_weights: bool) -> tuple[RunResult, np.ndarray]:
    """Return the outcome of a training run that ended with this `module`, and the relations that it predicts."""
    _check_module(module, ignore_fact_weights)
    graph = data.train_graph
    relations = _learned_relations(module, graph)
    predictor = whole_rulebook(module, graph) if isinstance(module, SignedDrum) else to_attention(module)
    _require_same_scores(module, predictor, graph, relations)

    settings = _settings(module)
    if len(relations) < len(graph.relations):
        settings["relation"] = [graph.relations[relation] for relation in relations]
    if data.excluded:
        settings["exclude"] = list(data.excluded)
    record = {"method": settings["method"], "module": type(module).__name__, "settings": settings}
    return RunResult(predictor, settings, record), relations


def _check_module(module: Any, ignore_fact_weights: bool) -> None:
    if not isinstance(module, Drum | NeuralLP | SignedDrum):
        raise InputError(
            f"A model is made from a Drum, a NeuralLP or a SignedDrum, got {type(module).__name__}. "
            "If that wraps one, as DistributedDataParallel and torch.compile do, pass the module within."
        )
    if module.was_given_fact_weights and not ignore_fact_weights:
        raise InputError(
            f"This {type(module).__name__} has been given fact_weights, but every fact of a saved model weighs 1, so "
            "it would give other scores. Keep the module's state_dict() and the weights, or accept the scores "
            "without them by passing ignore_fact_weights=True."
        )
    if module.anchor.dtype not in (torch.float32, torch.float64):
        raise InputError(f"A model cannot hold weights of type {module.anchor.dtype}. Pass module.float().")
    for name, parameter in module.named_parameters():
        if not parameter.isfinite().all():
            raise InputError(f"The module's {name} is not finite. Train it again with a lower learning rate.")


def _learned_relations(module: ChainModel, graph: Graph) -> np.ndarray:
    """Return the relations that the module was built for. It must predict both heads and tails of each."""
    if len(graph.relations) != module.relations:
        raise InputError(
            f"The module has {module.relations} relations and the data {len(graph.relations)}. "
            "Pass the data that it was trained on."
        )
    if module.asked.max() >= graph.stay:
        raise InputError(
            f"The module answers the query relation {module.asked.max()}, which the data does not name. "
            "Give that relation facts in the data, and ask for it by its id."
        )
    one_way = np.setdiff1d(graph.inverse(module.asked), module.asked)
    if len(one_way):
        name = graph.relations[one_way[0] % module.relations]
        raise InputError(
            f"A model answers for both heads and tails, but the module has only one direction of {name!r}. "
            "List both a relation and graph.inverse(relation) in asked, and train on Queries.from_facts."
        )
    return module.asked[module.asked < module.relations]


def _require_same_scores(module: ChainModel, predictor: Predictor, graph: Graph, relations: np.ndarray) -> None:
    """Compare scores on a few queries. This detects what the class does not show: a hook, or a random controller."""
    facts = graph.stated.facts
    facts = fixed_sample(facts[np.isin(facts[:, 1], relations)], _FACTS_COMPARED)
    if not len(facts):
        raise InputError(
            "The data has no training fact of the module's relations. Pass the data that it was trained on."
        )
    queries = Queries.from_facts(graph, facts).hiding(graph)
    with evaluating(module):
        own = module(graph, queries).cpu().numpy()
    saved = np.array([scores.dense() for scores in predictor.score(graph, queries)])
    if not np.allclose(saved, own, rtol=0, atol=_TOLERANCE * np.abs(own).max()):
        raise InputError(
            f"This {type(module).__name__}'s scores differ by up to {np.abs(saved - own).max():.3g} from those of the "
            "built-in equation with its weights, which is all that a saved model computes. Look for a hook, or a "
            "controller that is random or depends on its batch in evaluation mode. Or keep the module's state_dict()."
        )


def _settings(module: Drum | NeuralLP | SignedDrum) -> dict[str, Any]:
    """Return the settings of `learn` that give a model with this module's architecture."""
    shape = {"length": int(module.shape.length), "rank": int(module.shape.rank)}
    if isinstance(module, SignedDrum):
        paths = {"damping": float(module.damping), "no_return": bool(module.no_return), "widest": module.widest or 0}
        return {"method": "signed-drum", **shape, **paths}
    if isinstance(module, NeuralLP):
        return {"method": "neural-lp", **shape, "normalize": bool(module.normalize), "stay": bool(module.stay)}
    return {"method": "drum", **shape, "normalize": bool(module.normalize)}
