"""The progress bar: one line of standard error. If jobs are nested, it shows the one that advanced last."""

import sys
import threading
from importlib.util import find_spec
from typing import Any

_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {unit}"  # tqdm would put a comma before a postfix
_FORMAT_WITHOUT_END = "{desc}: {unit}"
_NOTEBOOK_COLUMNS = 100


def _is_in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel.")


def is_interactive() -> bool:
    """Return whether standard error is a terminal or a notebook, where a line can be redrawn."""
    if find_spec("tqdm") is None:  # a minimal installation (torch and NumPy) logs progress instead
        return False
    return _is_in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


class _Bar:
    """A bar of text, which a notebook shows without any widgets."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._meter: Any = None  # the tqdm object, while the bar is on the screen
        self._job_id: int | None = None

    def draw(self, job_id: int, job: str, share: float | None, figures: str) -> None:
        """Show the `job`, the `share` of it that is done if known, and its `figures`. `owner` identifies the job."""
        from tqdm import tqdm  # imported here so that quick commands do not pay for it

        bar_format = _FORMAT_WITHOUT_END if share is None else _FORMAT
        with self._lock:
            self._job_id = job_id
            if self._meter is None:
                columns = _NOTEBOOK_COLUMNS if _is_in_notebook() else None
                # A new meter prints itself at once, so it starts with a format that is blank.
                self._meter = tqdm(total=1, bar_format=" ", leave=False, position=0, ncols=columns)
            self._meter.bar_format = bar_format
            self._meter.desc = job
            self._meter.n = share or 0
            self._meter.unit = figures
            self._meter.refresh()

    def erase(self, job_id: int | None = None) -> None:
        """Clear the line, so that something else can be written. Given an `owner`, leave another job's bar alone."""
        if self._meter is None:
            return
        with self._lock:
            if self._meter is not None and job_id in (None, self._job_id):
                self._meter.close()
                self._meter = None


BAR = _Bar()
