"""The types that a file states: in a header such as `salary:int`, or as an RDF literal's datatype."""

import re
from typing import Literal, NamedTuple

# The ways to read a number and a date, named as a header names them.
POINT = "decimal-point"
COMMA = "decimal-comma"
DAY_FIRST = "dmy"
MONTH_FIRST = "mdy"


class Declared(NamedTuple):
    """What a file says of some cells. A `text` is never a number, and `other` is a type that rules cannot test."""

    kind: Literal["number", "date", "category", "boolean", "text", "other", "ignore"] | None = None
    way: str | None = None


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
}
_TYPED_HEADER = re.compile(r"(?P<name>.*): ?(?P<type>[a-z-]+)(?P<list>\[\])?(\{.*\})?", re.IGNORECASE | re.DOTALL)
_PREFIXES = {"dc", "dct", "dcterms", "schema", "biolink"}  # `dc:date` is a name

_XSD = "http://www.w3.org/2001/XMLSchema#"
_XSD_NUMBERS = (
    *("decimal", "float", "double", "integer", "long", "int", "short", "byte", "gYear"),
    *("nonNegativeInteger", "positiveInteger", "nonPositiveInteger", "negativeInteger"),
    *("unsignedLong", "unsignedInt", "unsignedShort", "unsignedByte"),
)
BY_DATATYPE = {
    **{_XSD + name: NUMBER for name in _XSD_NUMBERS},
    **{_XSD + name: DATE for name in ("date", "dateTime", "dateTimeStamp", "gYearMonth")},
    _XSD + "boolean": BOOLEAN,
}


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
    return Declared(kinds.pop() if len(kinds) == 1 else None, ways.pop() if len(ways) == 1 else None)
