"""Detect a file's format, so that an unsupported one gets a clear error and is never misread as a table."""

import re
from pathlib import Path

from nsrules.data.formats.text import TextFile, suffix
from nsrules.errors import InputError

TABLE_SUFFIXES = {"", ".txt", ".tsv", ".tab", ".csv", ".sif", ".triples", ".edges", ".edgelist", ".parquet", ".jsonl"}
# Maps a file suffix to pyoxigraph's extension for that syntax.
RDF_SUFFIXES = {
    **{f".{extension}": extension for extension in ("ttl", "nt", "nq", "trig", "n3", "rdf", "jsonld")},
    ".turtle": "ttl",
    ".ntriples": "nt",
    ".nquads": "nq",
    ".rdfs": "rdf",
    ".owl": "rdf",
}

_UNSUPPORTED_SUFFIXES = {
    "an Excel workbook": (".xlsx", ".xlsm", ".xls"),
    "an OpenDocument spreadsheet": (".ods",),
    "a ZIP archive": (".zip",),
    "a tar archive": (".tar", ".tgz"),
    "an archive": (".7z", ".rar"),
    "xz-compressed": (".xz",),
    "Prolog": (".pl", ".pro", ".prolog"),
    "Datalog": (".dl", ".datalog"),
    "GraphML (XML)": (".graphml",),
    "GEXF (XML)": (".gexf",),
    "GML": (".gml",),
    "Graphviz DOT": (".dot", ".gv"),
    "Cypher": (".cypher", ".cql"),
    "SQL": (".sql",),
    "an SQLite database": (".sqlite", ".sqlite3"),
    "YAML": (".yaml", ".yml"),
    "HDT": (".hdt",),
    "Arrow IPC (Feather)": (".arrow", ".feather"),
    "a NumPy array": (".npy", ".npz"),
    "a Python pickle": (".pkl", ".pickle", ".pt"),
    "PDF": (".pdf",),
}
_UNSUPPORTED_STARTS = {
    "GraphML (XML)": r"(?s)<.*<graphml\b|<graphml\b",
    "HTML": r"(?i)<!doctype html|<html[ >]",
    "XML": r"<\?xml|<!DOCTYPE|<!--|<[\w:]+ [\w:]+=|<\w+>\s*(\n|<\w+( [\w:]+=|>[^\s<]*<))",
    "JSON": r'\{\s*"|\[[\s\[]*[{"]',
    "Turtle, but does not end in .ttl": r"(?i)@?prefix +[\w.-]*: *<|@?base +<",
    "GML": r"graph\s*\[|Creator \"",
    "Graphviz DOT": r"(strict )?(di)?graph( +\S+)?\s*\{",
    "Pajek": r"(?i)\*(vertices|network)\b",
    "Matrix Market": r"%%MatrixMarket",
    "OBO": r"format-version: |\[Term\]\n",
    "SQL": r"(?i)(create table|insert into) \S+ ?(\(|values)",
    "Cypher": r"(?i)(create|merge|match) ?\(|:begin\n",
    "a Git LFS pointer, whose data was not fetched": r"version https://git-lfs",
}
_SAVE_AS_FACTS = "Save its facts as CSV or TSV with the columns head, relation and tail, or as RDF."
_PROLOG_CLAUSE = re.compile(r"([\d.]+ ?::)? ?('[^']*'|[\w:/-]+)(\([^()\t]*\)|\([^\t]*\) ?\.\s*(%.*)?)|[^\t]*:- .*")
_N_TRIPLE = re.compile(r'(<\w+:[^<>\s]*>|_:\S+)\s+<\w+:[^<>\s]*>\s+(<[^<>\s]*>|_:\S+|".*"\S*)\s*\.')


def _refusal(path: Path, kind: str, advice: str = _SAVE_AS_FACTS) -> InputError:
    if "archive" in kind or "compressed" in kind:
        advice = "Unpack it first. Single files may stay compressed as .gz, .bz2 or .zst."
    return InputError(f"{path} is {kind}, which nsrules does not read. {advice}")


def refuse_by_suffix(path: Path, advice: str = _SAVE_AS_FACTS) -> None:
    for kind, suffixes in _UNSUPPORTED_SUFFIXES.items():
        if suffix(path) in suffixes:
            raise _refusal(path, kind, advice)


def refuse_by_content(text: TextFile, advice: str = _SAVE_AS_FACTS) -> None:
    """Raise if the text is in an unsupported format. Splitting it into cells would give meaningless names."""
    opening = "\n".join(text.statements[:20]) + "\n"
    is_tab_separated = all(line.count("\t") >= 2 for line in text.statements)
    if not is_tab_separated:
        for kind, start in _UNSUPPORTED_STARTS.items():
            if re.match(start, opening):
                raise _refusal(text.path, kind, advice)
        lines = [line for line in text.statements if not line.startswith(("%", "/*", "*"))]
        if 2 * sum(bool(_PROLOG_CLAUSE.fullmatch(line)) for line in lines) > len(lines):
            raise _refusal(text.path, "Prolog", advice)
    if suffix(text.path) in (".xml", ".json"):
        raise _refusal(text.path, suffix(text.path)[1:].upper(), advice)


def rdf_extension(text: TextFile) -> str | None:
    """Return pyoxigraph's extension for the file's syntax, or None if the file is not RDF."""
    ending = suffix(text.path)
    opening = "".join(text.sample)
    is_rdf_xml = re.search(r"<(\w+:)?RDF\b", opening)
    if ending == ".owl" and not is_rdf_xml:
        if text.first_statement.startswith(("<?xml", "<Ontology", "Prefix(", "Prefix:", "Ontology")):
            raise _refusal(text.path, "OWL/XML or another syntax of OWL that is not RDF")
        return "ttl"
    if ending in RDF_SUFFIXES:
        return RDF_SUFFIXES[ending]
    if ending == ".xml" and is_rdf_xml:
        return "rdf"
    if ending == ".json" and re.search(r'"@(context|graph|id)"', opening):
        return "jsonld"
    if _N_TRIPLE.fullmatch(text.first_statement):
        return "nt"
    return None
