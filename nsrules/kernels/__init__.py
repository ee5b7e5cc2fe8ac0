"""All the Numba code. Kernels check no bounds, so the rest of the package calls only their checked launchers.

walker      launches the `walks`: DRUM, Neural-LP and signed DRUM, forward and backward
bodies      counts the paths along Horn bodies
clauses     counts and applies clauses with constants
sampling    draws ground paths for the miner, and `seen` tells its new rules from old ones
layout      the graph as every kernel takes it
walkable    queries as every kernel takes them, and which edges they may walk
compiling   the decorators, and the cache on disk
lanes       SIMD arithmetic over chains, with `lane_functions` and `intrinsics`

A kernel's first argument is a counter that its threads share. Each thread claims one query after another from it.
"""
