"""Counting and applying clauses, which are grounded depth first, under object identity or without it."""

from nsrules.graph.queries import NONE
from nsrules.kernels.clauses.applying import Book, apply_clauses, fired
from nsrules.kernels.clauses.counting import Counts, count_clauses
from nsrules.kernels.clauses.grounding import find_path
from nsrules.kernels.clauses.rows import BODY, CONSTANT, END, HEAD, LENGTH, SELF, check_rows

__all__ = [
    "BODY",
    "CONSTANT",
    "END",
    "HEAD",
    "LENGTH",
    "NONE",
    "SELF",
    "Book",
    "Counts",
    "apply_clauses",
    "check_rows",
    "count_clauses",
    "find_path",
    "fired",
]
