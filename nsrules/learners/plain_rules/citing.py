"""For many facts at once, the plain rule that contributes most to each, with its best path."""

from collections.abc import Iterator, Mapping

import numpy as np

from nsrules.graph import Graph
from nsrules.graph.queries import Queries
from nsrules.learners.plain_rules.counts import masses_of_facts
from nsrules.learners.plain_rules.paths import best_paths
from nsrules.learners.plain_rules.rules import RelationRules
from nsrules.predictors.reasons import NO_CITATION, Citation
from nsrules.rules.premise_text import findings, premise_text


def _cite_relation(
    graph: Graph, queries: Queries, rules: RelationRules, widest: int | None
) -> Iterator[tuple[int, Citation]]:
    """Yield the position and the citation of each query that a rule speaks for. All ask for one relation's tails."""
    contributions = rules.contributions(masses_of_facts(graph, queries, rules, widest))
    premises = rules.premises()
    while len(uncited := np.flatnonzero(contributions.max(axis=1) > 0)):
        strongest = contributions[uncited].argmax(axis=1)
        contributions[uncited, strongest] = 0  # if this rule has no path to cite, the next strongest is tried
        for m in np.unique(strongest).tolist():
            rows = uncited[strongest == m]
            text = premise_text(graph, int(queries.relations[0]), premises[m])
            found = best_paths(graph, queries[rows], premises[m], widest, wanted=1)
            for row, paths in zip(rows.tolist(), found, strict=True):
                for path in paths.evidence(graph):
                    contributions[row] = 0
                    yield row, Citation(text, path.facts(graph), findings(graph, premises[m].tests, path.entities))


def cite(graph: Graph, facts: np.ndarray, sections: Mapping[int, RelationRules], widest: int | None) -> list[Citation]:
    """Return a citation for each of the facts [F, 3], which the graph lacks. `sections` are the rules by relation."""
    citations = [NO_CITATION] * len(facts)
    for relation in np.unique(facts[:, 1]).tolist():
        rules = sections.get(relation, RelationRules())
        if not rules.members():
            continue
        rows = np.flatnonzero(facts[:, 1] == relation)
        for place, citation in _cite_relation(graph, Queries.ask(*facts[rows].T), rules, widest):
            citations[rows[place]] = citation
    return citations
