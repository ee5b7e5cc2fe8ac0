"""Read RDF in any syntax.

An IRI is a name, and its label is a literal such as its rdfs:label, or else its prefixed form. A predicate or a class
that has neither is labelled by the last segment of its IRI. All other literals become attributes.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any
from urllib.parse import unquote

from nsrules.data.attributes.cells import CellOrigin
from nsrules.data.attributes.declared_types import type_of_datatype
from nsrules.data.formats.json_lines import check_nesting
from nsrules.data.formats.text import TextFile
from nsrules.data.reader import Reader
from nsrules.data.tables.triples import TripleTable
from nsrules.errors import InputError
from nsrules.graph import Triple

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
_LABEL_PREDICATES = (  # the preferred one first
    _USUAL_PREFIXES["rdfs"] + "label",
    _USUAL_PREFIXES["skos"] + "prefLabel",
    _USUAL_PREFIXES["foaf"] + "name",
    _USUAL_PREFIXES["schema"] + "name",
    "https://schema.org/name",
)
_CHOSEN = -1  # the place among those of the predicate that the user names
_RDF_TYPE = _USUAL_PREFIXES["rdf"] + "type"
# The prefixes that `complete` gives to names that are not IRIs.
_OWN_IRIS = ("urn:nsrules:entity:", "urn:nsrules:relation:")
_MAX_LITERAL_LENGTH = 500  # characters kept per literal; anything longer is free text anyway
_LAST_PART = re.compile(r"[a-z]+:.*[/#]([^/#]+)")
_RANDOM_ID = re.compile("[0-9a-f]{24,32}")  # the id that the parser gives to an anonymous blank node


class _Terms:
    """The names of one file's IRIs and blank nodes."""

    def __init__(self, content: str, file_name: str, blank_node: type) -> None:
        self.content = content
        self.file_name = file_name
        self.blank_node = blank_node
        self.written_ids: set[str] | None = None
        self.unnamed: dict[str, str] = {}

    def name(self, term: Any) -> str:
        value = term.value
        if isinstance(term, self.blank_node):
            return self._blank_name(value)
        if value.startswith(_OWN_IRIS):
            _, _, _, encoded = value.split(":", 3)
            return unquote(encoded) or value
        return value

    def _blank_name(self, identifier: str) -> str:
        """A blank node keeps the name that the file gives it, so that it is one node in all the splits of a folder.

        The others are numbered, because a random name would change the held-out facts from run to run.
        """
        if not _RANDOM_ID.fullmatch(identifier):
            return f"_:{identifier}"
        if self.written_ids is None:
            self.written_ids = set(_RANDOM_ID.findall(self.content))
        if identifier in self.written_ids:
            return f"_:{identifier}"
        return self.unnamed.setdefault(identifier, f"_:{self.file_name}{len(self.unnamed) + 1}")


def _is_named(predicate: str, text: str, declared: dict[str, str]) -> bool:
    """Tell whether the `text` is a predicate's IRI, its prefixed name or its last segment."""
    text = text.strip().removeprefix("<").removesuffix(">")
    prefix, _, rest = text.partition(":")
    prefixes = _USUAL_PREFIXES | declared
    if prefix in prefixes and predicate == prefixes[prefix] + rest:
        return True
    return predicate == text or predicate.endswith((f"#{text}", f"/{text}"))


def _label_place(predicate: str, declared: dict[str, str], reader: Reader) -> int | None:
    """Return the place of a literal's predicate among those that give labels, or None if it gives an attribute."""
    reader.literal_predicates.add(predicate)
    if reader.label_from and _is_named(predicate, reader.label_from, declared):
        reader.has_chosen_labels = True
        return _CHOSEN
    return _LABEL_PREDICATES.index(predicate) if predicate in _LABEL_PREDICATES else None


def _record_label(name: str, literal: Any, place: int, reader: Reader) -> None:
    """Keep an entity's best label, and drop the others.

    The user's predicate is preferred, then English or untagged text, then the predicate's `place`, then the first.
    """
    label = literal.value.strip()
    is_english = (literal.language or "en").partition("-")[0] == "en"
    precedence = (place != _CHOSEN, not is_english, place)
    earlier = reader.rdf_labels.get(name)
    if not label or earlier:
        reader.dropped["literals"] += 1
    if label and (earlier is None or precedence < earlier[0]):
        reader.rdf_labels[name] = precedence, label


class _Literals:
    """The literals of one file, by their predicate and datatype."""

    def __init__(self) -> None:
        self._groups: dict[tuple[Any, Any], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))

    def add(self, subject: str, predicate: Any, literal: Any) -> None:
        subjects, texts = self._groups[predicate, literal.datatype]
        subjects.append(subject)
        texts.append(literal.value[:_MAX_LITERAL_LENGTH].strip())

    def pass_to_collector(self, place: str, terms: _Terms, reader: Reader) -> set[str]:
        """Pass the literals to the reader's cell collector. Return the names of their subjects and predicates."""
        names: set[str] = set()
        for (predicate, datatype), (subjects, texts) in self._groups.items():
            attribute = terms.name(predicate)
            rows = reader.collector.rows(CellOrigin(place, "literals"), subjects, [0] * len(subjects))
            reader.collector.add(attribute, type_of_datatype(datatype.value), rows, texts)
            names.update(subjects, [attribute])
            _record_last_part(attribute, reader)
        return names


def _record_last_part(name: str, reader: Reader) -> None:
    """Label an IRI by its last segment, so that rules show a short name even if no prefix matches."""
    parts = _LAST_PART.fullmatch(name)
    if parts is not None:
        reader.prefixed_names.setdefault(name, parts[1])


def _record_prefixed_names(iris: Iterable[str], declared: dict[str, str], reader: Reader) -> None:
    """Shorten each IRI by the longest matching prefix. The file's prefixes take precedence over the standard ones."""
    prefixes = _USUAL_PREFIXES | declared
    order = sorted(prefixes, key=lambda prefix: (-len(prefixes[prefix]), prefix not in declared))
    for iri in iris:
        for prefix in order:
            start = prefixes[prefix]
            if iri.startswith(start) and iri != start:
                reader.prefixed_names[iri] = f"{prefix}:{iri.removeprefix(start)}"
                break


def read_rdf(text: TextFile, extension: str, reader: Reader) -> TripleTable:
    """Return the triples between resources, and pass the literals to the reader. `extension` names the syntax."""
    try:
        import pyoxigraph
    except ImportError as error:
        raise InputError(f"Reading {text.path} needs the rdf extra: pip install pyoxigraph") from error
    content = "".join(text)
    if extension == "jsonld":
        check_nesting(content, str(text.path))
    syntax = pyoxigraph.RdfFormat.from_extension(extension)
    parser = pyoxigraph.parse(content, syntax, base_iri="file:///", lenient=True)
    terms = _Terms(content, text.path.name.partition(".")[0], pyoxigraph.BlankNode)
    has_graphs = extension not in ("nt", "ttl", "rdf")
    names: set[str] = set()
    vocabulary: set[str] = set()  # the predicates and the classes
    literals = _Literals()

    @cache
    def label_place(predicate: str) -> int | None:
        return _label_place(predicate, parser.prefixes, reader)  # a prefix is declared before its first use

    def triples() -> Iterator[Triple]:
        for quad in parser:
            value = quad.object
            if has_graphs and not isinstance(quad.graph_name, pyoxigraph.DefaultGraph):
                if extension == "n3":  # a formula quotes its statements, and does not assert them
                    reader.dropped["quoted triples"] += 1
                    continue
                reader.dropped["graph names"] += 1
            if isinstance(value, pyoxigraph.NamedNode | pyoxigraph.BlankNode):
                triple = terms.name(quad.subject), terms.name(quad.predicate), terms.name(value)
                names.update(triple)
                vocabulary.add(triple[1])
                if triple[1] == _RDF_TYPE:
                    vocabulary.add(triple[2])
                yield triple
            elif not isinstance(value, pyoxigraph.Literal):
                reader.dropped["quoted triples"] += 1
            elif (place := label_place(quad.predicate.value)) is not None:
                _record_label(terms.name(quad.subject), value, place, reader)
            else:
                literals.add(terms.name(quad.subject), quad.predicate, value)

    try:
        table = TripleTable.of_triples(str(text.path), triples(), reader, unit="statement")
    except SyntaxError as error:
        place = f"{text.path}, line {error.lineno}" if error.lineno else text.path
        raise InputError(f"{place}: this is not valid {syntax}. {error.msg}") from error
    names |= literals.pass_to_collector(str(text.path), terms, reader)
    for name in vocabulary:
        _record_last_part(name, reader)
    _record_prefixed_names(names, parser.prefixes, reader)
    return table
