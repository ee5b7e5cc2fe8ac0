"""The attribute types that a file declares: in a header such as `salary:int`, or as an RDF literal's datatype."""

import re
from typing import Literal, NamedTuple

# The notations of numbers and dates, spelled as in a header.
POINT = "decimal-point"
COMMA = "decimal-comma"
DAY_FIRST = "dmy"
MONTH_FIRST = "mdy"


class DeclaredType(NamedTuple):
    """The declared type of some cells.

    `text` is never parsed as a number, and `other` is a type that rules cannot test. `keep` declares no type, but keeps
    an attribute that would be dropped for duplicating a relation.
    """

    kind: Literal["number", "date", "category", "boolean", "text", "other", "ignore", "keep"] | None = None
    notation: str | None = None
    units: frozenset[str] = frozenset()  # the datatypes that are not standard, such as DBpedia's `kilometre`


UNDECLARED = DeclaredType()
NUMBER = DeclaredType("number", POINT)
DATE = DeclaredType("date")
CATEGORY = DeclaredType("category")
BOOLEAN = DeclaredType("boolean")
IGNORE = DeclaredType("ignore")

# Neo4j's types, and our own.
_BY_HEADER = {
    **dict.fromkeys(["int", "long", "short", "byte", "float", "double", POINT], NUMBER),
    **dict.fromkeys(["date", "datetime", "localdatetime"], DATE),
    **dict.fromkeys(["string", "char"], DeclaredType("text")),
    **dict.fromkeys(["point", "duration", "time", "localtime", "vector"], DeclaredType("other")),
    "number": DeclaredType("number"),
    COMMA: DeclaredType("number", COMMA),
    DAY_FIRST: DeclaredType("date", DAY_FIRST),
    MONTH_FIRST: DeclaredType("date", MONTH_FIRST),
    "category": CATEGORY,
    "boolean": BOOLEAN,
    "ignore": IGNORE,
    "keep": DeclaredType("keep"),
}
_TYPED_HEADER = re.compile(r"(?P<name>.*): ?(?P<type>[a-z-]+)(?P<list>\[\])?(\{.*\})?", re.IGNORECASE | re.DOTALL)
_PREFIXES = {"dc", "dct", "dcterms", "schema", "biolink"}  # `dc:date` is a name

_STANDARD_DATATYPE = re.compile(r"(?:xsd?:|rdfs?:|https?://www\.w3\.org/[^#]*#)(\w+)")
_XSD_NUMBERS = (
    *("decimal", "float", "double", "integer", "long", "int", "short", "byte", "gYear"),
    *("nonNegativeInteger", "positiveInteger", "nonPositiveInteger", "negativeInteger"),
    *("unsignedLong", "unsignedInt", "unsignedShort", "unsignedByte"),
)
_BY_DATATYPE = {
    **dict.fromkeys(_XSD_NUMBERS, NUMBER),
    **dict.fromkeys(["date", "dateTime", "dateTimeStamp", "gYearMonth"], DATE),
    "boolean": BOOLEAN,
}


def type_of_datatype(datatype: str) -> DeclaredType:
    """Return the type of an RDF datatype, given as an IRI or in prefixed form such as `xsd:integer`."""
    standard = _STANDARD_DATATYPE.fullmatch(datatype)
    return _BY_DATATYPE.get(standard[1], UNDECLARED) if standard else DeclaredType(units=frozenset([datatype]))


class ColumnHeader(NamedTuple):
    """A parsed column header."""

    attribute: str
    declared: DeclaredType = UNDECLARED
    separator: re.Pattern[str] | None = None  # between the values of one cell


def parse_header(header: str) -> ColumnHeader:
    """Split a header such as `salary:int` or `skills:string[]` into name and type. The type is optional."""
    typed = _TYPED_HEADER.fullmatch(header)
    if typed is None or typed["type"].lower() not in _BY_HEADER or typed["name"] in _PREFIXES:
        return ColumnHeader(header)
    separator = re.compile("[;|]") if typed["list"] else None
    return ColumnHeader(typed["name"].strip(), _BY_HEADER[typed["type"].lower()], separator)


def merged_declarations(declarations: set[DeclaredType]) -> DeclaredType:
    """Merge the declarations of one attribute's sources. The kind and the notation survive unless they conflict."""
    kinds = {declared.kind for declared in declarations}
    notations = {declared.notation for declared in declarations} - {None}
    units = frozenset(unit for declared in declarations for unit in declared.units)
    return DeclaredType(
        kinds.pop() if len(kinds) == 1 else None, notations.pop() if len(notations) == 1 else None, units
    )
