"""The kernels that walk given rule bodies, for plain rules, RNNLogic and listed Horn rules.

There are two walks. `body_walk` handles one query at a time, and is the faster if only a few targets matter.
`lane_walk` handles a block of queries in SIMD lanes, and is the faster if all entities are scored. Both apply the
rules' tests through `guards`.

    On body_walk:  masses (at given entities), backtrace (the paths behind a mass), hubs (two steps at once), reach,
                   path_counts, path_tables
    On lane_walk:  family_walk, which scores a family_batch for family_scores and family_ranks
    No walk:       constants, family_fit (trains on stored masses), negative_sampling, whole_graph
"""
