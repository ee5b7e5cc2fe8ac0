"""Horn rules and their graph for Prolog, SPARQL and Cypher. Names appear only quoted, and never in comments."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from urllib.parse import quote

from nsrules.graph import Graph, Triple
from nsrules.kernels.clauses import SELF
from nsrules.rules.listing import HornRule
from nsrules.util.display import counted
from nsrules.util.progress import log

_IRI = re.compile(
    r"(?:https?|ftp|file|urn|mailto|tag|doi):(?:[^\x00-\x20\x7f-\x9f<>\"{}|^`\\%#\[\]]|%[0-9A-Fa-f]{2}|#(?!.*#))+"
)
_NOT_IN_CYPHER = re.compile(r"[`\\\x00-\x1f]")  # engines disagree on escapes inside a quoted identifier

Term = str | int  # a variable, or an entity's id


def iri(name: str, kind: str) -> str:
    """A name that is an IRI stays itself; any other is percent-encoded under urn:nsrules:."""
    return (
        f"<{name}>"
        if _IRI.fullmatch(name) and not name.startswith("urn:nsrules:")
        else f"<urn:nsrules:{kind}:{quote(name, safe='')}>"
    )


def n_triple(fact: Triple) -> str:
    return " ".join(map(iri, fact, ("entity", "relation", "entity"))) + " ."


def _atom(name: str) -> str:
    return "'" + re.sub(r"['\\\x00-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):x}\\", name) + "'"


def _string(name: str) -> str:
    return "'" + name.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _differences(rule: HornRule, atoms: Sequence[tuple[int, Term, Term]], identity: bool) -> list[tuple[Term, Term]]:
    """The pairs of terms that object identity keeps apart."""
    terms = dict.fromkeys(term for atom in atoms for term in atom[1:])
    pairs = itertools.combinations(terms, 2) if identity and rule.clause.constant != SELF else ()
    return [(a, b) for a, b in pairs if isinstance(a, str) or isinstance(b, str)]


def _prolog(graph: Graph, rule: HornRule, identity: bool) -> str:
    atoms = rule.clause.atoms(len(graph.relations))
    differences = _differences(rule, atoms, identity)
    uses = [term for atom in atoms for term in atom[1:]] + [term for pair in differences for term in pair]

    def term(value: Term) -> str:
        return _atom(graph.entities[value]) if isinstance(value, int) else value if uses.count(value) > 1 else "_"

    head, *body = (f"{term(h)}, {_atom(graph.relations[r])}, {term(t)}" for r, h, t in atoms)
    goals = [*(f"fact({arguments})" for arguments in body), *(f"{term(a)} \\== {term(b)}" for a, b in differences)]
    return f"derived({head}, {rule.weight:.6f}) :- {', '.join(goals)}."


def _sparql(graph: Graph, rule: HornRule, identity: bool) -> str:
    def term(value: Term) -> str:
        return iri(graph.entities[value], "entity") if isinstance(value, int) else f"?{value}"

    atoms = rule.clause.atoms(len(graph.relations))
    head, *body = ([term(h), iri(graph.relations[r], "relation"), term(t)] for r, h, t in atoms)
    parts = [" ".join(atom) + " ." for atom in body] + [
        f"FILTER({term(a)} != {term(b)})" for a, b in _differences(rule, atoms, identity)
    ]
    values = zip([*head, f"{rule.weight:.6f}"], ["head", "relation", "tail", "weight"], strict=True)
    return "  { " + " ".join(parts + [f"BIND({value} AS ?{name})" for value, name in values]) + " }"


def _cypher(graph: Graph, rule: HornRule, identity: bool) -> str:
    def name(value: Term) -> str:
        return _string(graph.entities[value]) if isinstance(value, int) else f"{value}.name"

    def node(value: Term) -> str:
        return f"({{name: {name(value)}}})" if isinstance(value, int) else f"({value})"

    (relation, head, tail), *body = atoms = rule.clause.atoms(len(graph.relations))
    matches = " ".join(f"MATCH {node(h)}-[:`{graph.relations[r]}`]->{node(t)}" for r, h, t in body)
    differences = " AND ".join(f"{name(a)} <> {name(b)}" for a, b in _differences(rule, atoms, identity))
    values = f"{name(head)} AS head, {_string(graph.relations[relation])} AS relation, {name(tail)} AS tail"
    return (
        f"{matches}{f' WHERE {differences}' * bool(differences)} RETURN DISTINCT {values}, {rule.weight:.6f} AS weight"
    )


# Each format's comment sign, what its rules read, its writer, and what stands before, between and after them.
_FORMATS: dict[str, tuple[str, str, Callable[[Graph, HornRule, bool], str], tuple[str, str, str]]] = {
    "prolog": (
        "%",
        "derived(Head, Relation, Tail, Weight) follows from fact(Head, Relation, Tail).",
        _prolog,
        (":- encoding(utf8).\n:- dynamic fact/3, derived/4.\n", "\n", ""),
    ),
    "sparql": (
        "#",
        "A name that is no IRI stands percent-encoded after urn:nsrules:entity: or urn:nsrules:relation:.",
        _sparql,
        ("SELECT DISTINCT ?head ?relation ?tail ?weight WHERE {\n", "\n  UNION\n", "\n}"),
    ),
    "cypher": (
        "//",
        "An entity is a node with its name in the property `name`; a relation is an edge's type.",
        _cypher,
        ("", "\nUNION\n", ""),
    ),
}
FORMATS = tuple(_FORMATS)


def export_rules(graph: Graph, rules: Sequence[HornRule], language: str, identity: bool) -> str:
    comment, contract, write, (before, between, after) = _FORMATS[language]
    kept = [rule for rule in rules if not rule.exception and rule.clause.body]
    missing = {
        "exceptions": sum(rule.exception for rule in rules),
        "rules with no body": sum(not (rule.exception or rule.clause.body) for rule in rules),
    }
    if language == "cypher":
        bad = {r for r, name in enumerate(graph.relations.names) if _NOT_IN_CYPHER.search(name)}
        plain = [rule for rule in kept if not bad & {operator % len(graph.relations) for operator in rule.clause.body}]
        missing["rules over a relation with a backtick, backslash or control character"] = len(kept) - len(plain)
        kept = plain
    left_out = "".join(f"{kind} ({count:,}); " for kind, count in missing.items() if count)
    remark = f"Left out: {left_out}any wildcards, conditions, damping and prior of the model."
    log.warning("%s", remark)
    notes = [
        f"{counted(len(kept), 'Horn rule')} from nsrules, each applied once and not to a fixpoint.",
        contract,
        remark,
    ]
    notes.append("These give candidates with each rule's weight, not the model's ranking.")
    heading = "".join(f"{comment} {note}\n" for note in notes)
    return heading + before + between.join(write(graph, rule, identity) for rule in kept) + after


def export_facts(graph: Graph, language: str) -> Iterator[str]:
    """The graph in the form that the exported rules read; for SPARQL, N-Triples."""
    triples = map(graph.named, graph.facts.tolist())
    if language == "sparql":
        yield from map(n_triple, triples)
    elif language == "prolog":
        yield ":- encoding(utf8)."
        yield from (f"fact({', '.join(map(_atom, triple))})." for triple in triples)
    else:
        for name in filter(_NOT_IN_CYPHER.search, graph.relations.names):
            log.warning("Left out the facts of %r, a name that Cypher engines would read differently", name)
        yield from (f"CREATE (:Entity {{name: {_string(name)}}});" for name in graph.entities.names)
        for head, relation, tail in triples:
            if not _NOT_IN_CYPHER.search(relation):
                ends = f"(h:Entity {{name: {_string(head)}}}), (t:Entity {{name: {_string(tail)}}})"
                yield f"MATCH {ends} CREATE (h)-[:`{relation}`]->(t);"
