"""Counting and applying clauses, which are grounded depth first, under object identity or without it."""

from nsrules.graph.queries import NONE
from nsrules.kernels.clauses.applying import Asking, Listing, apply_clauses
from nsrules.kernels.clauses.book import Book, bodiless_confidences, indexed
from nsrules.kernels.clauses.counting import Counts, count_clauses
from nsrules.kernels.clauses.grounding import find_path
from nsrules.kernels.clauses.pairs import fired, score_pairs
from nsrules.kernels.clauses.rows import BODY, CONSTANT, END, HEAD, LENGTH, SELF, check_rows

__all__ = [
    "BODY",
    "CONSTANT",
    "END",
    "HEAD",
    "LENGTH",
    "NONE",
    "SELF",
    "Asking",
    "Book",
    "Counts",
    "Listing",
    "apply_clauses",
    "bodiless_confidences",
    "check_rows",
    "count_clauses",
    "find_path",
    "fired",
    "indexed",
    "score_pairs",
]
