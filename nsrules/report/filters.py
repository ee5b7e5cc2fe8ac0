"""Jinja filters that format names and numbers. Every filter that returns markup escapes its text first."""

import re

from markupsafe import Markup

from nsrules.rules.listing import percent
from nsrules.util.display import counted, format_probability, printable

_AFTER_A_SEPARATOR = re.compile(r"(?<=\w[/._])(?=\w|/)")
# All but the last part of a path or an IRI. A short name in brackets, as in Paris [/m/05qtj], stays whole.
_FOLDERS = re.compile(r"(?<!\[)((?:https?:/)?(?:/[\w.-]+)+[/#])(?=\w)")
_BETWEEN_TWO_PATHS = re.compile(r"(?<=\.)(?=/)")  # as Freebase joins them: /film/film/music./music/artist/genre
_MIN_AS_DECIMAL = 0.01
_MIN_AS_ODDS = 1e-9


def breakable(text: str) -> Markup:
    """Allow line breaks between the parts of a name such as /film/film/release_date."""
    return Markup("<wbr>").join(_AFTER_A_SEPARATOR.split(text))


def with_pale_folders(text: str) -> Markup:
    """Highlight the last part of each name such as /film/film/release_date, by dimming the other parts."""
    parts: list[str] = []
    for place, part in enumerate(_FOLDERS.split(text)):
        if place % 2:  # `split` puts each match between the texts around it
            folders = Markup("<wbr>").join(_BETWEEN_TWO_PATHS.split(part))
            parts.append(Markup("<i>{}</i><wbr>").format(folders))
        else:
            parts.append(part)
    return Markup().join(parts)


def probability_text(probability: float) -> str:
    """Format a probability. A small one is written as odds, such as "1 in 52,000"."""
    if probability >= _MIN_AS_DECIMAL:
        return format_probability(probability)
    if probability < _MIN_AS_ODDS:
        return "under 1 in a billion"
    to_two_digits = float(f"{1 / probability:.2g}")
    return f"1 in {to_two_digits:,.0f}"


def gain_text(gain: float) -> str:
    """Format a gain to four significant digits, without an exponent: 119,800."""
    rounded = float(f"{gain:.4g}")
    return f"{rounded:,.12g}"


FILTERS = {
    "breakable": breakable,
    "pale_folders": with_pale_folders,
    "printable": printable,
    "probability": probability_text,
    "counted": counted,
    "gain": gain_text,
    "percent": percent,
    "thousands": "{:,}".format,
}
