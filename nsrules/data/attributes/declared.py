"""The types that a file states: in a header such as `salary:int`, or as an RDF literal's datatype."""

import re
from typing import Literal, NamedTuple

# The ways to read a number and a date, named as a header names them.
POINT = "decimal-point"
COMMA = "decimal-comma"
DAY_FIRST = "dmy"
MONTH_FIRST = "mdy"


class Declared(NamedTuple):
    """What a file says of some cells. A `text` is never a number, and `other` is a type that rules cannot test.

    `keep` gives no type, and keeps an attribute that repeats a relation.
    """

    kind: Literal["number", "date", "category", "boolean", "text", "other", "ignore", "keep"] | None = None
    way: str | None = None
    units: frozenset[str] = frozenset()  # the datatypes that are not standard, such as DBpedia's `kilometre`


UNDECLARED = Declared()
NUMBER = Declared("number", POINT)
DATE = Declared("date")
CATEGORY = Declared("category")
BOOLEAN = Declared("boolean")
IGNORE = Declared("ignore")

# Neo4j's types, and our own.
_BY_HEADER = {
    **dict.fromkeys(["int", "long", "short", "byte", "float", "double", POINT], NUMBER),
    **dict.fromkeys(["date", "datetime", "localdatetime"], DATE),
    **dict.fromkeys(["string", "char"], Declared("text")),
    **dict.fromkeys(["point", "duration", "time", "localtime", "vector"], Declared("other")),
    "number": Declared("number"),
    COMMA: Declared("number", COMMA),
    DAY_FIRST: Declared("date", DAY_FIRST),
    MONTH_FIRST: Declared("date", MONTH_FIRST),
    "category": CATEGORY,
    "boolean": BOOLEAN,
    "ignore": IGNORE,
    "keep": Declared("keep"),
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


def declared_by(datatype: str) -> Declared:
    """Return what an RDF datatype says, given as an IRI or as in `xsd:integer`."""
    standard = _STANDARD_DATATYPE.fullmatch(datatype)
    return _BY_DATATYPE.get(standard[1], UNDECLARED) if standard else Declared(units=frozenset([datatype]))


class Heading(NamedTuple):
    """A column's header, taken apart."""

    attribute: str
    declared: Declared = UNDECLARED
    separator: re.Pattern[str] | None = None  # between the values of one cell


def heading_of(header: str) -> Heading:
    """Take the type off a header such as `salary:int` or `skills:string[]`. A header without one is all name."""
    typed = _TYPED_HEADER.fullmatch(header)
    if typed is None or typed["type"].lower() not in _BY_HEADER or typed["name"] in _PREFIXES:
        return Heading(header)
    separator = re.compile("[;|]") if typed["list"] else None
    return Heading(typed["name"].strip(), _BY_HEADER[typed["type"].lower()], separator)


def agreed(declarations: set[Declared]) -> Declared:
    """Return what all the sources of one attribute say alike. A way of reading holds unless another contradicts it."""
    kinds = {declared.kind for declared in declarations}
    ways = {declared.way for declared in declarations} - {None}
    units = frozenset(unit for declared in declarations for unit in declared.units)
    return Declared(kinds.pop() if len(kinds) == 1 else None, ways.pop() if len(ways) == 1 else None, units)
