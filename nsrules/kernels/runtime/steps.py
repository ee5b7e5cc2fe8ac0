"""The steps of a rule body, as integers.

A step below 2R is an operator. Step 2R is the wildcard step, `linked`, which follows every edge. The kernels
represent an empty body by the single step 2R + 1, *anywhere*, which leads to every entity without using an edge.
"""

from nsrules.kernels.runtime.compiling import inlined, signed
from nsrules.kernels.runtime.layout import KernelGraph, inverse, segment_edges


@inlined
def is_linked(step: int, relation_count: int) -> bool:
    """Tell whether a step is the wildcard step."""
    return step == 2 * relation_count


@inlined
def is_anywhere(step: int, relation_count: int) -> bool:
    """Tell whether a step stands for the empty body."""
    return step == 2 * relation_count + 1


@inlined
def inverse_step(step: int, relation_count: int) -> int:
    """Return the step that follows the same facts in the opposite direction. The wildcard step is its own inverse."""
    if is_linked(step, relation_count):
        return signed(step)
    return inverse(step, relation_count)


@inlined
def step_edges(graph: KernelGraph, entity: int, step: int) -> tuple[int, int]:
    """Return the half-open range of the edges that leave an entity by a step. It may be empty."""
    if is_linked(step, graph.relation_count):
        return graph.starts[entity], graph.starts[entity + 1]
    return segment_edges(graph, entity, step)
