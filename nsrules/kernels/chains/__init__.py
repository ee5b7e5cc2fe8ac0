"""The kernels of the differentiable models. Each takes one query at a time through a whole model, within the cache.

`unfold` lists the entities that the query reaches, nearest first, and renumbers the edges among them. Each step's
entities and edges are then a prefix of the next one's, so a `hop` is one loop without a branch, and no message is
stored. `mass` builds DRUM and Neural-LP on that, and `signed` builds signed DRUM. `Walker` launches them all.

An entity's place in the list is its *row*. A *state* is [rows, LANES]: the mass of one block of chains after a step.
Attention has V *columns*: one for each operator or, with a vocabulary, one for each operator that it names and one
for all the others. The last column is *stay*'s. The name g_x is the gradient by x.
"""
