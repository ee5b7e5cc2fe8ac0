"""All the Numba code. Kernels check no bounds, so the rest of the package calls only their checked launchers.

walker      launches the `walks`: DRUM, Neural-LP and signed DRUM, forward and backward
body_walk   carries mass along the bodies of plain rules for one query, for `masses` at a few entities
lane_walk   does the same for a block of queries at once, to all entities, which it finds by their `marks`
family_walk scores a `family_batch` with it, for `family_scores` to list and `family_ranks` to rank
ceilings    bounds the masses of bodies from above
family_fit  trains their families on stored masses, at the entities that `rival_sampling` has drawn
bodies      counts the paths along Horn bodies
clauses     counts and applies clauses with constants
sampling    draws ground paths for the miner, and `seen` tells its new rules from old ones
layout      the graph as every kernel takes it, with `steps` for *linked*
walkable    queries as every kernel takes them, and which edges they may walk
compiling   the decorators, which `dispatching` carries out when a kernel is first called
lanes       SIMD arithmetic over chains or queries, with `lane_functions` and `intrinsics`

Where threads share a kernel, its first argument is a `counter`. Each thread claims one query after another from it.
"""
