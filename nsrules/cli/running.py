"""Streams and exit status: results on standard output, remarks on standard error, 2 for bad input."""

import io
import json
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from nsrules.errors import InputError
from nsrules.util.display import CONTROLS, Result, printable
from nsrules.util.progress import log


def print_json(value: Any) -> None:
    text = json.dumps(value.to_dict() if isinstance(value, Result) else value, ensure_ascii=False)
    print(CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def show(result: Result, as_json: bool) -> None:
    (print_json if as_json else print)(result)


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def guarded(run: Callable[[], None]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    handler, level = logging.StreamHandler(sys.stderr), log.level
    log.addHandler(handler)
    log.setLevel(logging.ERROR if under_torchrun() and os.environ["RANK"] != "0" else logging.INFO)
    try:
        run()
        sys.stdout.flush()
    except InputError as error:
        print(f"nsrules: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("nsrules: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return 0
