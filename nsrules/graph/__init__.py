"""The knowledge graph, the queries that are asked of it, and their scores."""

from nsrules.graph.core import Graph, Triple, distinct_facts, encode, spans

__all__ = ["Graph", "Triple", "distinct_facts", "encode", "spans"]
