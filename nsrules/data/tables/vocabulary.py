"""What the headers and cells of this field's tables are known to mean."""

import re
import unicodedata

from nsrules.data.attributes import syntax

# The names of the head and tail columns come in pairs. Each may carry one of the endings, the earliest being preferred.
END_PAIRS = (
    ("head", "tail"),
    ("subject", "object"),
    ("subj", "obj"),
    ("sub", "obj"),
    ("source", "target"),
    ("source", "destination"),
    ("source", "dest"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("src", "trg"),
    ("from", "to"),
    ("start", "end"),
    ("node1", "node2"),
    ("entity1", "entity2"),
)
END_ENDINGS = ("", "id", "entity", "entityid", "node", "nodeid", "curie", "uri", "iri", "name", "label")
SHORT_END_PAIRS = (("h", "t"), ("s", "o"), ("e1", "e2"), ("id1", "id2"), ("arg1", "arg2"))
# Beside one of these, a column named `source` may say where a fact came from.
CLEAR_HEADS = {"head", "subject", "node1", "entity1"}
TIME_WORDS = {"from", "start"}  # of pairs that may also say when a fact held

# The relation column that completes a pair to a standard set, and so wins over any other.
OWN_RELATIONS = {"head": "relation", "subject": "predicate", "h": "r", "s": "p"}
RELATION_WORDS = ("relation", "predicate", "relationship", "metaedge", "interaction", "rel", "pred", "property")
RELATION_ENDINGS = ("", "type", "id", "name", "label")
# These name the relation only in a table that has none of the above.
VAGUE_RELATION_WORDS = ("edgetype", "edgelabel", "type", "label", "edge", "kind", "r", "p")
GEPHI_EDGE_TYPES = {"directed", "undirected", "mixed", "mutual"}

# Columns that hold neither names nor relations, and do not say whether a row is true.
BOOKKEEPING_WORDS = {
    *("", "id", "edgeid", "index", "idx", "row", "rownumber", "unnamed0", "key", "indexlevel0"),
    *("time", "timestamp", "timeset", "ts", "date", "datetime", "year", "since", "until", "created", "createdat"),
    *("mirror", "directed", "undirected", "symmetric", "inferred", "derived", "fold", "split"),
}
WEIGHT_WORDS = {"weight", "score", "confidence", "probability", "plausibility", "count", "value", "rating", "sign"}

CLEAR_TRUTH_WORDS = {
    *("truth", "truthvalue", "groundtruth", "true", "valid", "correct", "holds", "positive", "exists"),
    *("asserted", "polarity", "verdict"),
}
# A column of one of the other names often holds something else, such as a class or a source.
LABEL_WORDS = {"label", "fact", "gold"}  # under these, 0 means false, as in triple classification
TRUTH_WORDS = CLEAR_TRUTH_WORDS | LABEL_WORDS | {"status", "qualifier"}
CLASS_WORDS = {"class", "target", "y"}  # only the user can say whether these classify the rows as true and false
NEGATION_WORDS = {
    *("negated", "negation", "negative", "neg", "not", "false"),
    *("refuted", "retracted", "incorrect", "wrong", "reject", "rejected"),
}

# The columns that `complete` writes beside the triple: always, and only for some graphs or formats.
SHORTLIST_WORDS = {"probability", "score", "mirror", "rule", "evidence"}
SHORTLIST_EXTRAS = {"headlabel", "relationlabel", "taillabel", "labels", "findings"}

# What Excel writes for a formula that failed: in English, and then the commonest in other languages.
SPREADSHEET_ERRORS = {
    *("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#FIELD!", "#ERROR!"),
    *("#NV", "#BEZUG!", "#WERT!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!", "#N/D", "#¡REF!", "#¡VALOR!", "#VALOR!"),
}
COMMENT_SIGNS = ("#", "%")
_PERCENT_ENCODED = re.compile(r"%[0-9A-F]{2}")  # as in %C3%85land, a name taken from a URL

INTEGER = re.compile(r"[+-]?\d{1,100}")
NUMBER = syntax.NUMBER
YEAR = re.compile(r"(1\d|20)\d\d")
_UNIX_TIME = r"1\d{9}(\d{3})?"
TIME = re.compile(f"{syntax.DATE.pattern}|{syntax.CLOCK}{syntax.ZONE}|{_UNIX_TIME}", re.IGNORECASE)

# A field of a Neo4j header, such as `personId:ID(Person)` or `:START_ID:int`. Only an ID may have a type.
NEO4J_FIELD = re.compile(
    r"[^,;|\t]*:(?P<kind>(?P<id>ID|START_ID|END_ID)|TYPE|LABEL)(\((?P<space>.*?)\))?(?(id)(:\w+)?)(\{.*\})?",
    re.IGNORECASE,
)
NEO4J_HEADER = re.compile(r":(START_)?ID\b", re.IGNORECASE)


def word(cell: str) -> str:
    """A column's name as the lists above spell it: `Start ID` and `start_id (text)` both become `startid`."""
    return re.sub(r"\(.*\)|[\W_]", "", cell.lower())


def loose_form(text: str) -> str:
    """What texts have in common that differ only in letter case, spaces, a closing dot or the form of a letter."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def is_header_word(cell: str) -> bool:
    """Whether this is a common name for a column of any kind."""
    ends = {name for pair in END_PAIRS for name in pair}
    others = {"name", "category", "description", *RELATION_WORDS, *VAGUE_RELATION_WORDS}
    return word(cell) in ends | others | WEIGHT_WORDS | (BOOKKEEPING_WORDS - {""})


def may_be_comment(text: str) -> bool:
    """Whether a line or its first cell starts with # or %, and is no spreadsheet's error or percent-encoded name."""
    return text.startswith(COMMENT_SIGNS) and text not in SPREADSHEET_ERRORS and not _PERCENT_ENCODED.match(text)
