"""From a pruned signed DRUM to the rulebook that is saved."""

import numpy as np
import torch

from nsrules.neural.signed_drum import SignedDrum
from nsrules.predictors.rulebook.rulebook import Rulebook, in_order
from nsrules.predictors.rulebook.sections import Rule, Section, Step
from nsrules.training.signed_drum.pruning import PrunedTable

# The penalty on weights leaves a rule that earns nothing within this of zero.
_LEAST_WEIGHT = 0.02
_LEAST_PRIOR = 0.01
_LEAST_CONDITION = 0.1  # the log of its factor


def _rounded(numbers: torch.Tensor) -> list:
    """To four digits, as nested lists."""
    digits = [float(f"{number:.4g}") for number in numbers.flatten().tolist()]
    return np.reshape(digits, numbers.shape).tolist()


def _alive(table: PrunedTable, skip: int = 0) -> tuple[torch.Tensor, ...]:
    """Positions, values and aliveness of a table's names past the first `skip`, without all-dead columns."""
    alive = table.alive[..., skip:]
    order = alive.int().argsort(dim=-1, descending=True, stable=True)[..., : int(alive.sum(-1).max())]
    return tuple(part[..., skip:].gather(-1, order).cpu() for part in (table.kept, table.named.double(), table.alive))


def _conditions(model: SignedDrum, operators: np.ndarray) -> dict[tuple[int, int, int], dict[int, float]]:
    """By (row, chain, step), the factor for each operator. `operators` [Q, ...] are those of each row's columns."""
    found: dict[tuple[int, int, int], dict[int, float]] = {}
    if isinstance(model.conditions, PrunedTable):
        positions, values, alive = _alive(model.conditions)
        alive &= values.abs() >= _LEAST_CONDITION
        cells = zip(alive.nonzero().tolist(), positions[alive].tolist(), _rounded(values[alive].exp()), strict=True)
        for (row, chain, _), position, factor in cells:
            step, column = divmod(position, model.named)
            found.setdefault((row, chain, step), {})[int(operators[row, column])] = factor
    return found


@torch.no_grad()
def to_rulebook(model: SignedDrum, trained: np.ndarray) -> Rulebook:
    """Sections for the `trained` query relations."""
    model.check_can_be_saved()
    steps, prior = model.controller, model.prior
    assert isinstance(steps, PrunedTable) and isinstance(prior, PrunedTable) and steps.rest is not None
    features = model.features(np.arange(len(model.asked)))  # [Q, 2n]; the first half are the operators

    columns, logits, alive = _alive(steps, skip=1)
    stay, other = steps.named[..., :1].double().cpu(), steps.rest.double().cpu()
    logits = torch.cat([stay, other, logits.where(alive, other)], dim=-1)  # [Q, J, T, 2 + n]
    # Each step is scaled so that its strongest choice is 1, and the gain takes up the softmax's denominators.
    weights = (logits - logits.amax(-1, keepdim=True)).exp()
    denominators = weights.sum(-1) + weights[..., 1] * (steps.width - weights.shape[-1])
    gains = _rounded(model.log_gain.double().cpu().exp() / denominators.prod(-1))
    operators = np.take_along_axis(features, columns.flatten(1).numpy(), axis=1).reshape(columns.shape)
    step_weights, step_operators = _rounded(weights), np.where(alive.numpy(), operators, -1).tolist()

    positions, values, in_use = _alive(prior)
    in_use &= values.abs() >= _LEAST_PRIOR
    terms = np.where(in_use.numpy(), np.take_along_axis(features, positions.numpy(), axis=1), -1).tolist()
    term_weights, rule_weights, itself = _rounded(values), _rounded(model.weight), _rounded(model.itself)

    def by_position(positions: list[int], weights: list[float]) -> dict[int, float]:
        return {position: weight for position, weight in zip(positions, weights, strict=True) if position >= 0}

    conditions, sections = _conditions(model, features), {}

    def rule(row: int, j: int) -> Rule:
        steps = (
            Step(by_position(names, w[2:]), w[0], w[1], conditions.get((row, j, t), {}))
            for t, (names, w) in enumerate(zip(step_operators[row][j], step_weights[row][j], strict=True))
        )
        return Rule(rule_weights[row][j], gains[row][j], tuple(steps))

    for row in np.flatnonzero(np.isin(model.asked, trained)).tolist():
        rules = in_order(rule(row, j) for j, weight in enumerate(rule_weights[row]) if abs(weight) >= _LEAST_WEIGHT)
        sections[int(model.asked[row])] = Section(rules, by_position(terms[row], term_weights[row]), itself[row])
    return Rulebook(sections, model.damping, model.no_return, model.widest)
