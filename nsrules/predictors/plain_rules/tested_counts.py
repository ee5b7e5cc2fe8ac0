"""The support and the confidence of a rule with tests.

The kernels that count clauses know no tests, so such a rule is counted by its masses, just as it scores: each stated
fact is judged with itself hidden, and a path may pass an entity twice.
"""

import numpy as np

from nsrules.evaluation import sample_of
from nsrules.graph import Graph
from nsrules.graph.premises import Premise
from nsrules.graph.queries import Queries
from nsrules.graph.steps import facts_of, owners_of
from nsrules.kernels.masses import Targets, masses_at
from nsrules.predictors.plain_rules.paths import best_paths
from nsrules.predictors.plain_rules.rules import Family, RelationRules, Rule
from nsrules.rules.listing import Tally

_MOST_FACTS = 1000  # that are judged
_PAIRS_A_COUNT = 300_000  # past this, the pairs are estimated from the sources that have been tried
_SOURCES_AT_ONCE = 100
_MOST_SOURCES = 5000
_EXAMPLES_TRIED = 8  # for a path without a detour


def _sources(graph: Graph, premise: Premise) -> np.ndarray:
    """Return the entities that a premise's paths can start from."""
    constant = premise.constant_at(0)
    if constant is not None:
        ids = graph.entities.encode([constant])
        return ids[ids >= 0]
    if not premise.body:
        return np.arange(len(graph.entities))
    return owners_of(graph, premise.body[0])[0]


def _unstated_pairs(graph: Graph, relation: int, premise: Premise, widest: int | None) -> tuple[int, bool]:
    """Count the pairs of two entities that the premise joins and the graph lacks. Also say if that is an estimate."""
    from nsrules.predictors.plain_rules.scoring import Scoring  # imports Numba, which listing rules does not need

    from_heads = _sources(graph, premise)
    from_tails = _sources(graph, premise.reversed(graph))
    sources, asked = (
        (from_heads, relation) if len(from_heads) <= len(from_tails) else (from_tails, graph.inverse(relation))
    )
    sources = np.random.default_rng(0).permutation(sources)
    alone = RelationRules((Family(1.0, (Rule(premise.body, 1.0, premise.tests),)),))
    scoring = Scoring(graph, {relation: alone}, widest)
    pairs = 0
    tried = 0
    while tried < min(len(sources), _MOST_SOURCES) and pairs < _PAIRS_A_COUNT:
        queries = Queries.ask(sources[tried : tried + _SOURCES_AT_ONCE], asked)
        reached = [scores.entities[scores.evidence > 0] for scores in scoring.scores(queries)]
        starts = queries.sources.repeat([len(entities) for entities in reached])
        ends = np.concatenate(reached)
        pairs += int(np.count_nonzero((starts != ends) & (graph.stated.find_edges(starts, asked, ends) < 0)))
        tried += len(queries)
    return round(pairs * len(sources) / max(tried, 1)), tried < len(sources)


def _example_path(graph: Graph, derived: Queries, premise: Premise, widest: int | None) -> list[int]:
    """Return the entities of a path to one of the `derived` facts, if possible one without a detour."""
    paths = [found.best[0].entities for found in best_paths(graph, derived[:_EXAMPLES_TRIED], premise, widest, 1)]
    return min(paths, key=lambda path: len(path) - len(set(path)), default=[])


def tally_tested(graph: Graph, relation: int, premise: Premise, widest: int | None) -> Tally:
    """Count the facts of a relation that a premise derives, and those of them that the graph holds."""
    facts = facts_of(graph, relation)
    sample = sample_of(facts, _MOST_FACTS)
    queries = Queries.ask(*sample.T).hiding(graph)
    targets = Targets(np.arange(len(queries) + 1), queries.answers)
    derived = queries[masses_at(graph, queries, targets, [premise], widest).at_cells[:, 0] > 0]
    support = round(len(derived) * len(facts) / max(len(sample), 1))
    unstated, is_estimate = _unstated_pairs(graph, relation, premise, widest)
    path = _example_path(graph, derived, premise, widest)
    return Tally(
        support=support,
        predictions=support + unstated,
        confidence=support / max(support + unstated, 1),
        sampled=is_estimate or len(sample) < len(facts),
        correct_in_sample=len(derived),
        example_path=path,
        example_target=path[-1] if path else 0,
    )
