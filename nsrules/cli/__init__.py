"""The command line: parse, call the library, print."""

import atexit
import gc
import sys
from collections.abc import Sequence

from nsrules.cli.arguments import main_parser
from nsrules.cli.running import guarded, under_torchrun
from nsrules.errors import InputError

_OBJECTS_PER_COLLECTION = 20_000  # Python's default is 700


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or by default in `sys.argv`. Return the exit status."""
    if argv is None:
        _collect_garbage_less_often()
    return guarded(lambda: _run(argv))


def _collect_garbage_less_often() -> None:
    """Run the cycle collector less often. It takes a tenth of the time of starting, compiling and exiting."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    """Skip the collection at exit, unless torch's optimizers have imported Triton, which would then report leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def _run(argv: Sequence[str] | None) -> None:
    options = main_parser().parse_args(argv)
    from nsrules.cli import commands  # after parsing, so that --help is instant

    run_command = getattr(commands, options.command)
    if not under_torchrun():
        run_command(options)
    elif options.command in ("learn", "evaluate"):
        from nsrules.distributed import together

        with together():
            run_command(options)
    else:
        raise InputError(f"Only learn and evaluate share their work. Run {options.command} without torchrun.")
