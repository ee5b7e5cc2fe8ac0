"""The column names that are common in knowledge graph files, grouped by their meaning."""

import re

# Pairs of names for the head and tail columns. Both may have one of the suffixes; earlier suffixes take precedence.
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
END_SUFFIXES = ("", "id", "entity", "entityid", "node", "nodeid", "curie", "uri", "iri", "name", "label")
SHORT_END_PAIRS = (("h", "t"), ("s", "o"), ("e1", "e2"), ("id1", "id2"), ("arg1", "arg2"))
# Next to one of these, a column named `source` may hold a fact's provenance.
CLEAR_HEADS = {"head", "subject", "node1", "entity1"}
TIME_WORDS = {"from", "start"}  # `from, to` and `start, end` may also give the period in which a fact held

# For each head column, the standard name of the relation column. It takes precedence over any other.
STANDARD_RELATIONS = {"head": "relation", "subject": "predicate", "h": "r", "s": "p"}
RELATION_WORDS = ("relation", "predicate", "relationship", "metaedge", "interaction", "rel", "pred", "property")
RELATION_SUFFIXES = ("", "type", "id", "name", "label")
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
# Columns with the following names often hold something else, such as a class or a source.
LABEL_WORDS = {"label", "fact", "gold"}  # under these, 0 means false, as in triple classification
TRUTH_WORDS = CLEAR_TRUTH_WORDS | LABEL_WORDS | {"status", "qualifier"}
CLASS_WORDS = {"class", "target", "y"}  # only the user can tell whether these mark rows as true and false
NEGATION_WORDS = {
    *("negated", "negation", "negative", "neg", "not", "false"),
    *("refuted", "retracted", "incorrect", "wrong", "reject", "rejected"),
}

# The columns that `complete` writes besides the triple: first those it always writes, then the optional ones.
PREDICTION_WORDS = {"probability", "score", "mirror", "rule", "evidence"}
OPTIONAL_PREDICTION_WORDS = {"headlabel", "relationlabel", "taillabel", "labels", "findings"}

# A field of a Neo4j header, such as `personId:ID(Person)` or `:START_ID:int`. Only an ID may have a type.
NEO4J_FIELD = re.compile(
    r"[^,;|\t]*:(?P<kind>(?P<id>ID|START_ID|END_ID)|TYPE|LABEL)(\((?P<space>.*?)\))?(?(id)(:\w+)?)(\{.*\})?",
    re.IGNORECASE,
)
NEO4J_HEADER = re.compile(r":(START_)?ID\b", re.IGNORECASE)


def header_key(cell: str) -> str:
    """Normalise a column name for the lists above: `Start ID` and `start_id (text)` both become `startid`."""
    return re.sub(r"\(.*\)|[\W_]", "", cell.lower())


def is_header_word(cell: str) -> bool:
    """Whether this is a common name for a column of any kind."""
    ends = {name for pair in END_PAIRS for name in pair}
    others = {"name", "category", "description", *RELATION_WORDS, *VAGUE_RELATION_WORDS}
    return header_key(cell) in ends | others | WEIGHT_WORDS | (BOOKKEEPING_WORDS - {""})
