"""The four methods on the academic graph, which is small enough to check every number by hand."""

from nsrules.util.display import table


def section(title: str, header: list[str], rows: list[list[str]], align: str, summary: str | None = None) -> str:
    """Format a table under its `title`, with an optional line of `summary` below it."""
    lines = [title, table(header, rows, align, indent="  ")]
    if summary:
        lines.append(f"  {summary}")
    return "\n".join(lines)
