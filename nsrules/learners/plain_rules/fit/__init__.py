"""Fitting a few plain rules per relation, by distillation from a *teacher*: a model that has searched the graph.

1. `schedule` decides how many facts of each relation are used, and `all_relations` fits the relations in parallel.
2. `relation` takes one relation through the next five steps.
3. `examples` turns facts into queries, each with a set of negative samples.
4. `ridge` learns the rules with constants, and `blending` scales them against the teacher.
5. `candidates` collects rule bodies from the teacher's paths, and `pool` computes their masses and allowed signs.
6. `family_fit` optimises the weights, prunes rules and adds new ones. `refinement` adds tests to the rules.
7. Pruning down to no rules gives a `size_path`, and `choice` selects one size per relation by validation loss.
8. `templates` shrinks the small relations towards the rules that hold for relations in general.

`hyperparameters` holds the tuned numbers. `decisions` and `refit` apply a user's changes to fitted rules.
Nothing here imports torch, so a saved signed DRUM model can use the same code to list its rules.
"""
