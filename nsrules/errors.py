"""`InputError`, the one exception that users are meant to see, and "did you mean" suggestions for its messages."""

from collections.abc import Iterable
from importlib.util import find_spec

_MAX_SUGGESTIONS = 3
_MIN_SIMILARITY = 60  # rapidfuzz's ratio: the longest common subsequence, as a percentage of the words' mean length


class InputError(ValueError):
    """Bad data, names, settings or model files. The message says what is wrong and what to do."""


class Spellings:
    """An index of known words, for finding those nearest to a mistyped word. Case is ignored."""

    def __init__(self, known: Iterable[str]) -> None:
        self._words = list(known)
        self._in_lower_case = [word.lower() for word in self._words]

    def _nearest(self, word: str) -> list[int]:
        """Return the indices of the known words nearest to `word`, the best first."""
        from rapidfuzz import fuzz, process  # imported here so that valid input does not pay for it

        # Someone who types `paris` for `dbr:Paris` or `http://example.org/paris` has left out only the prefix.
        endings = (f":{word}", f"/{word}")
        prefixed = [position for position, known in enumerate(self._in_lower_case) if known.endswith(endings)]
        if prefixed:
            return prefixed[:_MAX_SUGGESTIONS]
        matches = process.extract(
            word, self._in_lower_case, scorer=fuzz.ratio, limit=_MAX_SUGGESTIONS, score_cutoff=_MIN_SIMILARITY
        )
        return [position for _, _, position in matches]

    def suggest(self, word: str) -> str:
        """Return " Did you mean ...?" with the known words nearest to `word`, or "" if none is near."""
        if find_spec("rapidfuzz") is None:  # a minimal installation (torch and NumPy) gives no suggestions
            return ""
        nearest = dict.fromkeys(self._words[position] for position in self._nearest(word.lower()))
        if not nearest:
            return ""
        return f" Did you mean {' or '.join(map(repr, nearest))}?"


def suggest(word: str, known: Iterable[str]) -> str:
    """Return `Spellings.suggest` for a single `word`."""
    return Spellings(known).suggest(word)
