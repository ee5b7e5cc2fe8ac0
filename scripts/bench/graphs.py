"""Large random graphs with planted rules."""

from pathlib import Path

import numpy as np
import pyarrow.csv

from nsrules.graph import distinct_facts

RELATIONS = 20
FACTS_PER_ENTITY = 5
_RELATIONS_IN_RULES = 5  # the relations r0 to r4


def _facts(heads: np.ndarray, relations: np.ndarray | int, tails: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(heads, relations, tails), axis=1)


def _random_facts(count: int, heavy_tailed: bool) -> np.ndarray:
    rng = np.random.default_rng(0)
    entities = count // FACTS_PER_ENTITY

    def random_pairs(size: int) -> tuple[np.ndarray, np.ndarray]:
        if not heavy_tailed:
            return rng.integers(entities, size=size), rng.integers(entities, size=size)
        heads = entities * rng.random(size) ** 1.5
        tails = entities ** rng.random(size)
        to_the_hub = rng.random(size) < 0.15
        return heads.astype(int), np.where(to_the_hub, 0, tails.astype(int))

    x, z = random_pairs(count // RELATIONS)
    y = (z * 7919 + 1) % entities
    chain_rule = [_facts(x, 0, y), _facts(x, 1, z), _facts(z, 2, y)]
    u, v = random_pairs(count // RELATIONS)
    inverse_rule = [_facts(v, 3, u), _facts(u, 4, v)]

    tenths_of_noise = 9 if heavy_tailed else 8  # more than is needed, because some facts will repeat
    heads, tails = random_pairs(count * tenths_of_noise // 10)
    relations = rng.integers(_RELATIONS_IN_RULES, RELATIONS, size=len(heads))
    relations[tails == 0] = _RELATIONS_IN_RULES
    facts = distinct_facts(np.concatenate([*chain_rule, *inverse_rule, _facts(heads, relations, tails)]))
    return facts[rng.permutation(len(facts))[:count]]


def write_graph(path: Path, count: int, heavy_tailed: bool) -> Path:
    """Write a TSV file of `count` facts, in which r0 is the composition of r1 and r2, and r3 is the inverse of r4.

    If `heavy_tailed`, the k-th entity is a fact's tail with a probability proportional to about 1/k, and the first
    entity is the tail of a tenth of the facts.
    """
    heads, relations, tails = _random_facts(count, heavy_tailed).T
    entity_names = pyarrow.array([f"entity{number}" for number in range(count // FACTS_PER_ENTITY)])
    relation_names = pyarrow.array([f"r{number}" for number in range(RELATIONS)])
    columns = [entity_names.take(heads), relation_names.take(relations), entity_names.take(tails)]
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(pyarrow.table(columns, ["head", "relation", "tail"]), path, options)
    return path
