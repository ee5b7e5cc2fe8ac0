"""Converting a `SignedDrum` module to a rulebook.

`to_rulebook` takes a pruned module, as `learn` trains it, and rounds its weights. `whole_rulebook` takes any module and
keeps its scores exactly: nothing is pruned or rounded, so the rulebook may be large.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nsrules.errors import InputError
from nsrules.graph import Graph
from nsrules.graph.paths import operator_columns
from nsrules.graph.queries import NONE
from nsrules.learners.signed_drum.pruning import PrunedTable
from nsrules.learners.signed_drum.rulebook import Rulebook, sorted_rules
from nsrules.learners.signed_drum.sections import RulebookSection
from nsrules.neural.base import evaluating, row_blocks
from nsrules.neural.signed_drum import SignedDrum, Weights
from nsrules.predictors.chains import ChainRule, Step
from nsrules.util import memory

_MIN_WEIGHT = 0.02  # the L1 penalty drives the weight of a useless rule below this
_MIN_PRIOR_WEIGHT = 0.01
_MIN_LOG_FACTOR = 0.1  # of a condition
_BYTES_PER_NUMBER = 200  # in the rulebook's dicts, and in the text of its file


class _NamedEntries(NamedTuple):
    """The named entries of a pruned table, on the CPU. All are [Q, ..., n], with the alive entries first."""

    positions: Tensor
    values: Tensor
    alive: Tensor


class _ChainLists(NamedTuple):
    """The chains of all query relations as nested lists, whose single elements are faster to read than a tensor's."""

    operators: list  # [Q][J][T][n], or NONE
    named: list  # [Q][J][T][n] the weights of those operators
    stay: list  # [Q][J][T]
    other: list  # [Q][J][T]
    gains: list  # [Q][J]


@torch.no_grad()
def to_rulebook(model: SignedDrum, trained: np.ndarray, excluded: tuple[int, ...] = ()) -> Rulebook:
    """Convert a pruned `model` to a rulebook, with sections for the `trained` query relations.

    The graph had no edges of the `excluded` relations, so their weights are untrained and are omitted.
    """
    model.check_can_be_saved()
    steps, prior = model.controller, model.prior
    if not isinstance(steps, PrunedTable) or steps.rest is None or not isinstance(prior, PrunedTable):
        raise InputError("Only a signed DRUM that has been pruned can be written as a rulebook.")
    features = model.features(np.arange(len(model.asked)))  # [Q, 2n]; the first half are the operators
    features = np.where(np.isin(features % model.relations, excluded), NONE, features)
    chains = _chains(steps, steps.rest, model.log_gain, features)
    conditions = _conditions(model, features)
    priors = _priors(prior, features)
    rule_weights = _rounded(model.weight)
    itself = _rounded(model.itself)

    def step(row: int, chain: int, t: int) -> Step:
        return Step(
            named=_by_id(chains.operators[row][chain][t], chains.named[row][chain][t]),
            stay=chains.stay[row][chain][t],
            other=chains.other[row][chain][t],
            conditions=conditions.get((row, chain, t), {}),
        )

    sections = {}
    for row in np.flatnonzero(np.isin(model.asked, trained)).tolist():
        rules = []
        for chain, weight in enumerate(rule_weights[row]):
            if abs(weight) >= _MIN_WEIGHT:
                rule_steps = tuple(step(row, chain, t) for t in range(model.shape.length))
                rules.append(ChainRule(weight, chains.gains[row][chain], rule_steps))
        sections[int(model.asked[row])] = RulebookSection(sorted_rules(rules), priors[row], itself[row])
    return Rulebook(sections, model.damping, model.no_return, model.widest)


def _chains(table: PrunedTable, wildcard: Tensor, log_gain: Tensor, features: np.ndarray) -> _ChainLists:
    """Scale each step so that its largest weight is 1, and fold the softmax's denominators into the gain."""
    entries = _alive_entries(table, skip=1)  # the first entry is *stay*
    stay_logits = table.named[..., :1].double().cpu()
    other_logits = wildcard.double().cpu()
    named_logits = entries.values.where(entries.alive, other_logits)
    logits = torch.cat([stay_logits, other_logits, named_logits], dim=-1)  # [Q, J, T, 2 + n]
    weights = (logits - logits.amax(-1, keepdim=True)).exp()
    stay, other, named = weights[..., 0], weights[..., 1], weights[..., 2:]

    unlisted_columns = table.width - weights.shape[-1]  # each has the wildcard's weight
    denominators = weights.sum(-1) + other * unlisted_columns  # [Q, J, T]
    gains = log_gain.double().cpu().exp() / denominators.prod(-1)

    positions = entries.positions.flatten(1).numpy()
    operators = np.take_along_axis(features, positions, axis=1).reshape(entries.positions.shape)
    operators = np.where(entries.alive.numpy(), operators, NONE)
    return _ChainLists(operators.tolist(), _rounded(named), _rounded(stay), _rounded(other), _rounded(gains))


def _priors(table: PrunedTable, features: np.ndarray) -> list[dict[int, float]]:
    """Return for each query relation the weights of its prior, by feature."""
    entries = _alive_entries(table)
    is_used = entries.alive & (entries.values.abs() >= _MIN_PRIOR_WEIGHT)
    terms = np.take_along_axis(features, entries.positions.numpy(), axis=1)
    terms = np.where(is_used.numpy(), terms, NONE)
    return [_by_id(ids, weights) for ids, weights in zip(terms.tolist(), _rounded(entries.values), strict=True)]


def _conditions(model: SignedDrum, features: np.ndarray) -> dict[tuple[int, int, int], dict[int, float]]:
    """Return for each (row, chain, step) that has conditions their factors, by operator."""
    if not isinstance(model.conditions, PrunedTable):
        return {}
    entries = _alive_entries(model.conditions)
    is_used = entries.alive & (entries.values.abs() >= _MIN_LOG_FACTOR)
    cells = is_used.nonzero().tolist()
    positions = entries.positions[is_used].tolist()
    factors = _rounded(entries.values[is_used].exp())

    conditions: dict[tuple[int, int, int], dict[int, float]] = defaultdict(dict)
    for (row, chain, _), position, factor in zip(cells, positions, factors, strict=True):
        step, column = divmod(position, model.named)
        operator = int(features[row, column])
        if operator != NONE:
            conditions[row, chain, step][operator] = factor
    return conditions


def _alive_entries(table: PrunedTable, skip: int = 0) -> _NamedEntries:
    """Return a table's named entries after the first `skip`, trimmed to the row with the most alive entries."""
    alive = table.alive[..., skip:]
    max_alive = int(alive.sum(-1).max())
    order = alive.int().argsort(dim=-1, descending=True, stable=True)[..., :max_alive]
    return _NamedEntries(
        positions=table.kept[..., skip:].gather(-1, order).cpu(),
        values=table.named[..., skip:].double().gather(-1, order).cpu(),
        alive=alive.gather(-1, order).cpu(),
    )


def _by_id(ids: list[int], weights: list[float]) -> dict[int, float]:
    return {id_: weight for id_, weight in zip(ids, weights, strict=True) if id_ != NONE}


def _rounded(numbers: Tensor) -> list:
    """Round to four significant digits, and return nested lists."""
    rounded = [float(f"{number:.4g}") for number in numbers.flatten().tolist()]
    return np.reshape(rounded, numbers.shape).tolist()


def whole_rulebook(model: SignedDrum, graph: Graph) -> Rulebook:
    """Convert any `model` to a rulebook with all its weights. The `graph` has the model's relations."""
    model.check_can_be_saved()
    shape = model.shape
    numbers = shape.queries * shape.rank * shape.length * shape.operators
    memory.require(_BYTES_PER_NUMBER * numbers, f"A rulebook of {numbers:,} numbers")

    sections = {}
    for rows in row_blocks(model):
        with evaluating(model):
            arrays = [weights.cpu().numpy() for weights in model.weights(rows)]
        for place, row in enumerate(rows.tolist()):
            columns = np.arange(graph.operator_count)
            if model.vocabulary is not None:
                (columns,) = operator_columns(graph, model.vocabulary[[row]])
            of_row = dict(zip(Weights._fields, (array[place] for array in arrays), strict=True))
            sections[int(model.asked[row])] = _section(columns, **of_row)
    return Rulebook(sections, float(model.damping), bool(model.no_return), model.widest or None)


def _section(
    columns: np.ndarray,
    attention: np.ndarray,
    gain: np.ndarray,
    weight: np.ndarray,
    conditions: np.ndarray,
    prior: np.ndarray,
    itself: np.ndarray,
) -> RulebookSection:
    """Make the section of one row of `Weights`. `columns` [K] gives each operator's column in them."""
    # As in any rulebook, a step's largest weight is 1, and the gain compensates.
    strongest = attention.max(axis=-1)  # [J, T]
    choices = _decimals(attention[..., columns] / strongest[..., None])  # [J, T, K]
    gains = _decimals(gain * strongest.prod(axis=-1))
    factors = np.ones_like(choices[..., :-1])
    if conditions.size:
        factors = _decimals(np.exp(conditions[..., columns[:-1]]))

    rules = []
    for chain, rule_weight in enumerate(_decimals(weight).tolist()):
        steps = tuple(map(_step, choices[chain], factors[chain]))
        rules.append(ChainRule(rule_weight, float(gains[chain]), steps))
    terms = _decimals(prior[:, columns[:-1]]).ravel()
    return RulebookSection(sorted_rules(rules), _other_than(0.0, terms), float(_decimals(itself)))


def _step(choices: np.ndarray, factors: np.ndarray) -> Step:
    """Make a step whose wildcard is the most frequent weight, which keeps it short if the model has a vocabulary."""
    moves = choices[:-1]
    distinct, counts = np.unique(moves, return_counts=True)
    wildcard = float(distinct[counts.argmax()])
    return Step(_other_than(wildcard, moves), float(choices[-1]), wildcard, conditions=_other_than(1.0, factors))


def _other_than(default: float, values: np.ndarray) -> dict[int, float]:
    (positions,) = np.nonzero(values != default)
    return dict(zip(positions.tolist(), values[positions].tolist(), strict=True))


def _decimals(values: np.ndarray) -> np.ndarray:
    """Return, in float64, the shortest decimals that round-trip to these values: at most 9 digits for float32."""
    return np.asarray(values).astype(str).astype(float)
