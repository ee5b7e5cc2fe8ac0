"""Warning of new entities whose names may be misspellings of known ones."""

import re
from collections import defaultdict

from nsrules.commands.update.summary import MAX_NAMED
from nsrules.graph.names import Names
from nsrules.util.progress import log

_PREFIX = re.compile(r".*[:/#]")  # as in dbr:Paris or http://example.org/Paris
_NOT_DIGITS = re.compile(r"\D+")
_LETTERS_PER_EDIT = 4
_MAX_EDITS = 2
_MAX_COMPARISONS = 10**8  # a few seconds; after these, only differences of case, spaces and prefix are found


def _plain(text: str) -> str:
    return "".join(text.casefold().split())


def warn_of_lookalikes(new_names: list[str], known: Names) -> None:
    """Warn of new names that differ from a known name or label by case, spaces, a missing prefix or a few letters.

    Names with different digits never match, since every new id such as Q1235 is one edit away from a known one.
    """
    if not new_names:
        return
    from rapidfuzz import distance, process

    spellings = {_plain(_PREFIX.sub("", name)): name for name in known.names}
    spellings |= {_plain(text): text for text in (*known.labels.values(), *known.names)}
    by_digits = defaultdict(list)
    for spelling in spellings:
        by_digits[_NOT_DIGITS.sub("", spelling)].append(spelling)

    warnings = 0
    comparisons = 0
    for name in new_names:
        spelling = _plain(name)
        if spelling not in spellings and comparisons < _MAX_COMPARISONS:
            others = by_digits[_NOT_DIGITS.sub("", spelling)]
            comparisons += len(others)
            edits = min(len(_PREFIX.sub("", spelling)) // _LETTERS_PER_EDIT, _MAX_EDITS)
            if nearest := process.extractOne(spelling, others, scorer=distance.OSA.distance, score_cutoff=edits):
                spelling = nearest[0]
        if spelling in spellings:
            log.warning("Taking %r for a new entity. Did you mean %r?", name, spellings[spelling])
            warnings += 1
        if warnings == MAX_NAMED:
            return
