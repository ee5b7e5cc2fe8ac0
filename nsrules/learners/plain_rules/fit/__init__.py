"""Fitting a few plain rules to a relation's facts, with a model that has searched the graph as their teacher.

`examples` samples the entities that each answer is compared with, `candidates` finds bodies on the teacher's paths,
`family_fit` weighs and thins them, and `ladder` takes one relation through those steps. `choice` then picks a number
of rules for every relation. Nothing here needs torch, so signed DRUM reads its Horn rules in the same way.
"""
