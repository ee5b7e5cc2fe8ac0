"""The command line: parse, call the library, print."""

from collections.abc import Sequence

from nsrules.cli.arguments import main_parser
from nsrules.cli.running import guarded


def main(argv: Sequence[str] | None = None) -> int:
    def run() -> None:
        options = main_parser().parse_args(argv)
        from nsrules.cli import commands  # after parsing, so that --help is instant

        getattr(commands, options.command)(options)

    return guarded(run)
