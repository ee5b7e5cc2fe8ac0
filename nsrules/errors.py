"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable

_MOST_SUGGESTIONS = 3


class InputError(ValueError):
    """Bad data, names, settings or model files. The message says what is wrong and what to do."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Offer the known words nearest to `word`, in a sentence that begins with a space. Return "" if none is near."""
    word = word.lower()
    by_lower_case = {name.lower(): name for name in known}
    # Someone who types `paris` for `dbr:Paris` or `http://example.org/paris` has left out only the prefix.
    nearest = [name for name in by_lower_case if name.endswith((f":{word}", f"/{word}"))]
    if not nearest:
        nearest = difflib.get_close_matches(word, by_lower_case, n=_MOST_SUGGESTIONS)
    if not nearest:
        return ""
    choices = " or ".join(repr(by_lower_case[name]) for name in nearest[:_MOST_SUGGESTIONS])
    return f" Did you mean {choices}?"
