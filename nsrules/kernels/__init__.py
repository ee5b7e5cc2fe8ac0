"""The CPU kernels, compiled by Numba.

    runtime   what all kernels share: compilation, SIMD arithmetic, and the graph and queries as plain arrays
    chains    the forward and backward passes of DRUM, Neural-LP and signed DRUM
    bodies    walks along given rule bodies, for plain rules, RNNLogic and listed Horn rules
    clauses   the miner's kernels, which sample, count and apply clauses with entity constants

Kernels do not check array bounds. The rest of the package therefore calls only their *launchers*: Python functions
that validate the arguments, allocate the arrays and start the threads.

A kernel that runs on several threads takes a shared `counter` as its first argument, from which each thread claims
one query at a time.
"""
