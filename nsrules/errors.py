"""The one error that users are meant to see."""

from collections.abc import Iterable
from importlib.util import find_spec

_MOST_SUGGESTIONS = 3
_LEAST_SIMILARITY = 60  # per cent of the letters of both words, that they have in common and in order


class InputError(ValueError):
    """Bad data, names, settings or model files. The message says what is wrong and what to do."""


class Spellings:
    """Known words, made ready for finding the nearest to any number of mistyped ones. Case is ignored."""

    def __init__(self, known: Iterable[str]) -> None:
        self._words = list(known)
        self._in_lower_case = [word.lower() for word in self._words]

    def _nearest(self, word: str) -> list[int]:
        """Return the positions of the nearest words, the best first."""
        from rapidfuzz import fuzz, process  # only a mistake pays for the import

        # Someone who types `paris` for `dbr:Paris` or `http://example.org/paris` has left out only the prefix.
        endings = (f":{word}", f"/{word}")
        prefixed = [position for position, known in enumerate(self._in_lower_case) if known.endswith(endings)]
        if prefixed:
            return prefixed[:_MOST_SUGGESTIONS]
        matches = process.extract(
            word, self._in_lower_case, scorer=fuzz.ratio, limit=_MOST_SUGGESTIONS, score_cutoff=_LEAST_SIMILARITY
        )
        return [position for _, _, position in matches]

    def suggest(self, word: str) -> str:
        """Offer the known words nearest to `word`, in a sentence that begins with a space; or "" if none is near."""
        if find_spec("rapidfuzz") is None:  # on torch and NumPy alone, a mistake is reported without suggestions
            return ""
        nearest = dict.fromkeys(self._words[position] for position in self._nearest(word.lower()))
        if not nearest:
            return ""
        return f" Did you mean {' or '.join(map(repr, nearest))}?"


def suggest(word: str, known: Iterable[str]) -> str:
    """Do as `Spellings.suggest` does, for one `word`."""
    return Spellings(known).suggest(word)
