"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad data, names, settings or model files. The message says what is wrong and what to do."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known words nearest to `word`, or nothing."""
    by_lower_case = {name.lower(): name for name in known}
    local = [name for name in by_lower_case if name.endswith((f":{word.lower()}", f"/{word.lower()}"))]  # less a prefix
    near = local[:3] or difflib.get_close_matches(word.lower(), by_lower_case, n=3)
    return f" Did you mean {' or '.join(repr(by_lower_case[name]) for name in near)}?" if near else ""
