"""From a pruned signed DRUM to the rulebook that is saved."""

import numpy as np
import torch

from nsrules.neural.pruning import PrunedTable
from nsrules.neural.signed_drum import SignedDrum
from nsrules.rules.rulebook import Rule, Rulebook, Section, Step

# The penalty on weights leaves a rule that earns nothing within this of zero.
_LEAST_WEIGHT = 0.02
_LEAST_PRIOR = 0.01


def _short(number: float) -> float:
    return float(f"{number:.4g}")


def _rule(weight: float, log_gain: float, kept: np.ndarray, alive: np.ndarray, logits: np.ndarray, width: int) -> Rule:
    """kept and alive are [T, n], with *stay* first; logits [T, n + 1] end in the wildcard's."""
    steps = []
    for operators, named, step in zip(kept, alive, logits, strict=True):
        # Each step is scaled so that its strongest choice is 1, and the gain takes up the difference.
        weights = np.exp(step - step[np.r_[named, True]].max())
        log_gain -= np.log(weights[:-1][named].sum() + weights[-1] * (width - named.sum()))
        names = {
            int(k): _short(w)
            for k, w, is_named in zip(operators[1:], weights[1:-1], named[1:], strict=True)
            if is_named
        }
        steps.append(Step(names, stay=_short(weights[0]), other=_short(weights[-1])))
    return Rule(_short(weight), _short(np.exp(log_gain)), tuple(steps))


@torch.no_grad()
def to_rulebook(model: SignedDrum, trained: np.ndarray) -> Rulebook:
    """Sections for the `trained` query relations, with rules before exceptions and the heaviest first."""
    steps, prior = model.controller, model.prior
    assert isinstance(steps, PrunedTable) and isinstance(prior, PrunedTable) and steps.rest is not None
    kept, alive, terms, alive_terms = (t.cpu().numpy() for t in (steps.kept, steps.alive, prior.kept, prior.alive))
    weight, log_gain, logits, term_weights, itself = (
        tensor.double().cpu().numpy()
        for tensor in (
            model.weight,
            model.log_gain,
            torch.cat([steps.named, steps.rest], -1),
            prior.named,
            model.itself,
        )
    )
    sections = {}
    for row in np.flatnonzero(np.isin(model.asked, trained)):
        chains = [
            j for j in np.lexsort([-np.abs(weight[row]), weight[row] < 0]) if abs(weight[row, j]) >= _LEAST_WEIGHT
        ]
        rules = tuple(
            _rule(weight[row, j], log_gain[row, j], kept[row, j], alive[row, j], logits[row, j], steps.width)
            for j in chains
        )
        named = alive_terms[row] & (np.abs(term_weights[row]) >= _LEAST_PRIOR)
        features = dict(zip(terms[row, named].tolist(), map(_short, term_weights[row, named]), strict=True))
        sections[int(model.asked[row])] = Section(rules, features, _short(itself[row]))
    return Rulebook(sections, model.damping, model.no_return)
