"""What reading used and what it ignored, in words."""

from collections.abc import Mapping, Sequence

from nsrules.util.display import printable

Uses = Mapping[str, str | None]


def listed(names: Sequence[str], most: int | None = None) -> str:
    """The names with commas between them, cut short after `most`."""
    shown = ", ".join(map(printable, names[:most]))
    if most is not None and len(names) > most:
        return f"{shown} and {len(names) - most:,} more"
    return shown


def account_lines(columns: Uses, files: Uses, most: int | None = None) -> list[str]:
    """A line for the files and one for the columns, where there are any. Each list has up to `most` names."""
    lines = []
    for title, uses, unused in (("Files", files, "Not used for learning"), ("Columns", columns, "Ignored")):
        used = [f"{name} as {use}" for name, use in uses.items() if use is not None]
        ignored = [name for name, use in uses.items() if use is None]
        if ignored:
            lines.append(f"{title}: {listed(used, most)}. {unused}: {listed(ignored, most)}")
        elif used:
            lines.append(f"{title}: {listed(used, most)}")
    return lines
