"""From any signed DRUM to the rulebook with the same scores. Nothing is pruned or rounded, so it may be large."""

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.paths import operator_columns
from nsrules.learners.signed_drum.rulebook import Rulebook, in_order
from nsrules.learners.signed_drum.sections import Section
from nsrules.neural.base import evaluating, row_blocks
from nsrules.neural.signed_drum import SignedDrum, Weights
from nsrules.predictors.chains import Rule, Step
from nsrules.util import memory

_BYTES_PER_NUMBER = 200  # in the rulebook's dicts, and in the text of its file


def whole_rulebook(model: SignedDrum, graph: Graph) -> Rulebook:
    """Write down every weight of the `model`, which is for the relations of this `graph`."""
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
) -> Section:
    """Make the section of one row of `Weights`. `columns` [K] gives each operator's column in them."""
    # As in any rulebook, a step's strongest choice is 1, and the gain makes up for that.
    strongest = attention.max(axis=-1)  # [J, T]
    choices = _decimals(attention[..., columns] / strongest[..., None])  # [J, T, K]
    gains = _decimals(gain * strongest.prod(axis=-1))
    factors = np.ones_like(choices[..., :-1])
    if conditions.size:
        factors = _decimals(np.exp(conditions[..., columns[:-1]]))

    rules = []
    for chain, rule_weight in enumerate(_decimals(weight).tolist()):
        steps = tuple(map(_step, choices[chain], factors[chain]))
        rules.append(Rule(rule_weight, float(gains[chain]), steps))
    terms = _decimals(prior[:, columns[:-1]]).ravel()
    return Section(in_order(rules), _other_than(0.0, terms), float(_decimals(itself)))


def _step(choices: np.ndarray, factors: np.ndarray) -> Step:
    """The commonest weight becomes the wildcard, which keeps a step short if the model has a vocabulary."""
    moves = choices[:-1]
    distinct, counts = np.unique(moves, return_counts=True)
    wildcard = float(distinct[counts.argmax()])
    return Step(_other_than(wildcard, moves), float(choices[-1]), wildcard, conditions=_other_than(1.0, factors))


def _other_than(usual: float, values: np.ndarray) -> dict[int, float]:
    (positions,) = np.nonzero(values != usual)
    return dict(zip(positions.tolist(), values[positions].tolist(), strict=True))


def _decimals(values: np.ndarray) -> np.ndarray:
    """Return in float64 the shortest decimals that stand for these values, which for float32 have at most 9 digits."""
    return np.asarray(values).astype(str).astype(float)
