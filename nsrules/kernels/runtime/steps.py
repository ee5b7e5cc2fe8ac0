"""The steps of a body. A step is an operator below 2R, or *linked*, which is 2R and follows every edge.

The kernels walk an empty body as one step, *anywhere*, which is 2R + 1 and leads to every entity without an edge.
"""

from nsrules.kernels.runtime.compiling import inlined, signed
from nsrules.kernels.runtime.layout import KernelGraph, inverse, segment_edges


@inlined
def is_linked(step: int, relation_count: int) -> bool:
    """Tell whether a step follows every edge."""
    return step == 2 * relation_count


@inlined
def is_anywhere(step: int, relation_count: int) -> bool:
    """Tell whether a step stands for the empty body."""
    return step == 2 * relation_count + 1


@inlined
def inverse_step(step: int, relation_count: int) -> int:
    """Return the step that walks the same facts the other way. *Linked* is its own inverse."""
    if is_linked(step, relation_count):
        return signed(step)
    return inverse(step, relation_count)


@inlined
def step_edges(graph: KernelGraph, entity: int, step: int) -> tuple[int, int]:
    """Return the first and one-past-last edge that leave an entity by a step. They are equal for none."""
    if is_linked(step, graph.relation_count):
        return graph.starts[entity], graph.starts[entity + 1]
    return segment_edges(graph, entity, step)
