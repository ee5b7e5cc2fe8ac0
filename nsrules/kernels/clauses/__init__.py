"""Kernels that count and apply clauses by depth-first grounding, with or without object identity."""

from nsrules.graph.queries import NONE
from nsrules.kernels.clauses.applying import CandidateLists, CandidateRequest, apply_clauses
from nsrules.kernels.clauses.counting import Counts, count_clauses
from nsrules.kernels.clauses.grounding import find_path
from nsrules.kernels.clauses.index import ClauseIndex, bodiless_confidences, index_clauses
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
    "CandidateLists",
    "CandidateRequest",
    "ClauseIndex",
    "Counts",
    "apply_clauses",
    "bodiless_confidences",
    "check_rows",
    "count_clauses",
    "find_path",
    "fired",
    "index_clauses",
    "score_pairs",
]
