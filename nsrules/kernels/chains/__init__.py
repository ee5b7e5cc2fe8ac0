"""CPU kernels of DRUM, Neural-LP and signed DRUM. Each runs one query through a whole model, so data stays in cache.

`extract_subgraph` finds the entities that a query reaches, breadth first, and renumbers them and the edges among them.
The entities and edges of each step are then a prefix of those of the next step, so a hop (`hop.py`) is one loop without
branches that stores no per-edge messages. `mass.py` builds DRUM and Neural-LP on this, and `signed.py` builds signed
DRUM. `Walker` checks the arguments and launches the kernels.

Terms used throughout the package:

- An entity's *row* is its index in the query's subgraph. The *ends* of a query are its source and its answer.
- Chains are processed in C *blocks* of LANES. A *state* [rows, LANES] is the mass of one block after a step.
- Weights are given for U query relations. A query's *place* is the index of its relation among them.
- Attention has V *columns*: one per operator or, with a vocabulary, one per operator in it and one for all other
  operators. The last column belongs to *stay*.
- g_x is the gradient of the loss with respect to x.
"""
