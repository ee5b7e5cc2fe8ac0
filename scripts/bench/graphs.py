"""Large random graphs with rules to find."""

from pathlib import Path

import numpy as np
import pyarrow.csv

from nsrules.graph import distinct_facts

RELATIONS, FACTS_AN_ENTITY = 20, 5


def write_graph(path: Path, count: int, heavy_tailed: bool) -> Path:
    """A TSV file of `count` facts. r0 follows from r1 and r2 in a row, and r3 from r4 backwards.

    With a heavy tail, the k-th entity is a fact's tail with a chance of about 1/k, and the first holds a tenth of them.
    """
    rng, entities, planted = np.random.default_rng(0), count // FACTS_AN_ENTITY, count // RELATIONS

    def ends(size: int) -> tuple[np.ndarray, np.ndarray]:
        if not heavy_tailed:
            return rng.integers(entities, size=size), rng.integers(entities, size=size)
        heads, tails = entities * rng.random(size) ** 1.5, entities ** rng.random(size)
        return heads.astype(int), np.where(rng.random(size) < 0.15, 0, tails.astype(int))

    (x, z), (u, v), (heads, tails) = ends(planted), ends(planted), ends(count * (9 if heavy_tailed else 8) // 10)
    y = (z * 7919 + 1) % entities
    others = 5 + np.where(tails == 0, 0, rng.integers(RELATIONS - 5, size=len(heads)))
    parts = [(x, 0, y), (x, 1, z), (z, 2, y), (v, 3, u), (u, 4, v), (heads, others, tails)]
    facts = distinct_facts(np.concatenate([np.stack(np.broadcast_arrays(*part), axis=1) for part in parts]))
    columns = facts[rng.permutation(len(facts))[:count]].T
    names = pyarrow.array([f"entity{e}" for e in range(entities)]), pyarrow.array([f"r{r}" for r in range(RELATIONS)])
    table = pyarrow.table([names[i % 2].take(ids) for i, ids in enumerate(columns)], ["head", "relation", "tail"])
    pyarrow.csv.write_csv(
        table, path, pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    )
    return path
