"""Exporting rules and facts to Prolog, SPARQL and Cypher. Names are always quoted, and never appear in comments."""

from collections.abc import Iterator, Sequence

from nsrules.graph import Graph
from nsrules.rules.exports.cypher import Cypher
from nsrules.rules.exports.language import Language
from nsrules.rules.exports.prolog import Prolog
from nsrules.rules.exports.sparql import Sparql
from nsrules.rules.listing import HornRule
from nsrules.util.display import counted
from nsrules.util.progress import log

_LANGUAGES: dict[str, type[Language]] = {"prolog": Prolog, "sparql": Sparql, "cypher": Cypher}
FORMATS = tuple(_LANGUAGES)
HOW_RULES_COMBINE = "how the model combines its rules, and any prior"


def export_rules(
    graph: Graph, rules: Sequence[HornRule], language: str, identity: bool, also_left_out: str = HOW_RULES_COMBINE
) -> str:
    """Write the rules in one of the `FORMATS`, under a comment that says what is left out.

    Under object `identity`, the variables of a rule stand for different entities. `also_left_out` names the parts of
    the model that are not Horn rules.
    """
    writer = _LANGUAGES[language](graph)
    kept = []
    left_out: dict[str, int] = {}
    for rule in rules:
        reason = writer.reason_to_leave_out(rule)
        if reason:
            left_out[reason] = left_out.get(reason, 0) + 1
        else:
            kept.append(rule)

    tally = "".join(f"{reason} ({count:,}); " for reason, count in sorted(left_out.items()))
    warning = f"Left out: {tally}{also_left_out}."
    log.warning("%s", warning)
    notes = [
        f"{counted(len(kept), 'Horn rule')} from nsrules, each applied once and not to a fixpoint.",
        writer.data_model,
        warning,
        "These give candidates with each rule's weight, not the model's ranking.",
    ]
    heading = "".join(f"{writer.comment_sign} {note}\n" for note in notes)
    return heading + writer.program([writer.rule(rule, identity) for rule in kept])


def export_facts(graph: Graph, language: str) -> Iterator[str]:
    """Yield the lines of the graph in the form that the exported rules read; for SPARQL, N-Triples."""
    return _LANGUAGES[language](graph).facts()
