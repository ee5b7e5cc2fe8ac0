"""Finding the relations for which a model has no rule, without listing the rules of all, which can take minutes."""

from collections.abc import Callable

import numpy as np

from nsrules.evaluation import sample_of
from nsrules.graph.queries import Queries
from nsrules.rules.listing import HornRules
from nsrules.storage import Contents
from nsrules.util.display import abridged, counted
from nsrules.util.progress import log

_SAMPLE_SIZES = (2, 50)  # facts tried for each relation: most are cleared by the first few
_ADVICE = (
    "A rule needs other facts that link a fact's head to its tail more often than chance would. Try a greater "
    "--length, more --seconds, more facts about these entities, or --method anyburl, whose rules may name an entity."
)


def warn_of_relations_without_rules(contents: Contents, list_rules: Callable[[str], HornRules]) -> None:
    """Name the relations that have no rule, and say what to try. `list_rules` lists the rules of a relation."""
    ruleless = _relations_without_rules(contents, list_rules)
    if not ruleless:
        return
    names = abridged([contents.data.relations.shown(relation) for relation in ruleless])
    finding = f"Found no rule for {counted(len(ruleless), 'relation')}: {names}."
    if len(ruleless) == len(contents.learned):
        finding += " So this model has no rules at all, and its answers are little better than guesses."
    log.warning("%s %s", finding, _ADVICE)


def _relations_without_rules(contents: Contents, list_rules: Callable[[str], HornRules]) -> list[int]:
    """Return the ids of the learned relations of which no rule derives a training fact.

    One fact that the rules speak for clears a relation. Only where a sample holds none, and there are facts beyond
    it, is `list_rules` asked for that relation's rules.
    """
    data = contents.data
    facts = data.train[np.argsort(data.train[:, 1], kind="stable")]
    by_relation = np.split(facts, facts[:, 1].searchsorted(np.arange(1, len(data.relations))))

    suspects = contents.learned.tolist()
    for size in _SAMPLE_SIZES:
        if suspects:
            sample = np.concatenate([sample_of(by_relation[relation], size) for relation in suspects])
            cleared = _relations_with_evidence(contents, sample)
            suspects = [relation for relation in suspects if relation not in cleared]

    ruleless = []
    for relation in suspects:
        all_were_tried = len(by_relation[relation]) <= _SAMPLE_SIZES[-1]
        if all_were_tried or not _derive_a_fact(list_rules(data.relations[relation])):
            ruleless.append(relation)
    return ruleless


def _derive_a_fact(rules: HornRules) -> bool:
    return any(rule.support and not rule.exception for rule in rules)


def _relations_with_evidence(contents: Contents, facts: np.ndarray) -> set[int]:
    """Ask for both ends of each of the [F, 3] facts, with the fact hidden, and see where rules speak for the answer."""
    if not len(facts):
        return set()
    graph = contents.data.train_graph
    queries = Queries.from_facts(graph, facts).hiding(graph)
    found = set()
    all_scores = contents.predictor.score(graph, queries)
    for scores, operator, answer in zip(all_scores, queries.relations.tolist(), queries.answers.tolist(), strict=True):
        _, evidence = scores.at(answer)
        if evidence > 0:
            found.add(operator % len(graph.relations))
    return found
