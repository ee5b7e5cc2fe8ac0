"""Turtle and N-Triples. An IRI is a name, and its prefixed form is its label."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nsrules.data.source import Reader, lines, suffix
from nsrules.errors import InputError
from nsrules.graph import Triple

SUFFIXES = {".ttl", ".nt"}
_USUAL_PREFIXES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
    "xsd": "http://www.w3.org/2001/XMLSchema#",
    "skos": "http://www.w3.org/2004/02/skos/core#",
    "prov": "http://www.w3.org/ns/prov#",
    "time": "http://www.w3.org/2006/time#",
    "foaf": "http://xmlns.com/foaf/0.1/",
    "dcterms": "http://purl.org/dc/terms/",
    "schema": "http://schema.org/",
    "obo": "http://purl.obolibrary.org/obo/",
    "oboInOwl": "http://www.geneontology.org/formats/oboInOwl#",
    "wd": "http://www.wikidata.org/entity/",
    "wdt": "http://www.wikidata.org/prop/direct/",
}


def read_rdf(path: Path, reader: Reader) -> Iterator[Triple]:
    try:
        import pyoxigraph
    except ImportError as error:
        raise InputError(f"Reading {path} needs the rdf extra: pip install pyoxigraph") from error
    unnamed: dict[str, str] = {}
    names: set[str] = set()

    def name(term: Any) -> str:
        if not isinstance(term, pyoxigraph.BlankNode):
            return term.value
        if re.fullmatch("[0-9a-f]{24,32}", term.value):  # the parser names these at random; a split must not change
            return unnamed.setdefault(term.value, f"_:{path.name.partition('.')[0]}{len(unnamed) + 1}")
        return f"_:{term.value}"

    kind = pyoxigraph.RdfFormat.TURTLE if suffix(path) == ".ttl" else pyoxigraph.RdfFormat.N_TRIPLES
    parser = pyoxigraph.parse("".join(lines(path, reader.encoding)), kind, base_iri="file:///")
    try:
        for quad in parser:
            if isinstance(quad.object, pyoxigraph.NamedNode | pyoxigraph.BlankNode):
                triple = name(quad.subject), name(quad.predicate), name(quad.object)
                names.update(triple)
                yield triple
            else:
                reader.dropped["literals" if isinstance(quad.object, pyoxigraph.Literal) else "quoted triples"] += 1
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}") from error

    prefixes = sorted(
        {**_USUAL_PREFIXES, **parser.prefixes}.items(), key=lambda item: (-len(item[1]), item[0] not in parser.prefixes)
    )
    for iri in names:
        if found := next(
            ((prefix, start) for prefix, start in prefixes if iri.startswith(start) and iri != start), None
        ):
            reader.labels[iri] = f"{found[0]}:{iri.removeprefix(found[1])}"
