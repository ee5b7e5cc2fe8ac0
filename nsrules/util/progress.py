"""The logger, and progress reports: a bar on a terminal or in a notebook, and log messages elsewhere."""

import logging
import math
import time

from nsrules.util.progress_bar import BAR, is_interactive

log = logging.getLogger("nsrules")

_SECONDS_BEFORE_A_BAR = 1.0
_SECONDS_BETWEEN_BARS = 0.1
_SECONDS_BETWEEN_LINES = 5.0


def _erase_bar(_record: logging.LogRecord) -> bool:
    """Erase the progress bar before a message is logged. As a logging filter, this lets every message pass."""
    BAR.erase()
    return True


log.addFilter(_erase_bar)


def now() -> float:
    """Return the monotonic time in seconds. Tests replace this function with a fake clock."""
    return time.monotonic()


def _is_silenced() -> bool:
    """Return whether the user has turned off INFO messages. Bars are still shown if logging is not configured."""
    return log.level > logging.INFO or not log.isEnabledFor(logging.WARNING)


def duration(seconds: float) -> str:
    """Write a span of time in seconds, minutes or hours."""
    if seconds < 120:
        return f"{math.ceil(seconds)} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


class Progress:
    """Shows how much of a job is done, and the estimated time left. A quick job shows nothing."""

    seconds_before_a_bar = _SECONDS_BEFORE_A_BAR

    def __init__(self, job: str, total: int | None = None, seconds: float = math.inf) -> None:
        """Start the job named `job`. It ends after `total` items or after `seconds`, whichever comes first."""
        self.job = job
        self.total = total
        self.seconds = seconds
        self.done = 0
        self.started = now()
        self.has_bar = is_interactive() and not _is_silenced()
        self.next_shown = self.started + (self.seconds_before_a_bar if self.has_bar else _SECONDS_BETWEEN_LINES)

    def advance(self, count: int = 1) -> None:
        """Note that `count` more items are done."""
        self.done += count
        if self.total is not None and self.done >= self.total:
            self.close()
            return
        moment = now()
        if moment < self.next_shown:
            return

        elapsed = moment - self.started
        share = self._share_done(elapsed)
        figures = self.figures()
        if share:
            figures.append(f"about {duration(elapsed * (1 - share) / share)} left")
        if self.has_bar:
            BAR.draw(id(self), self.job, share, ", ".join(figures))
            self.next_shown = moment + _SECONDS_BETWEEN_BARS
        else:
            log.info("%s: %s", self.job, ", ".join(figures))
            self.next_shown = moment + _SECONDS_BETWEEN_LINES

    def figures(self) -> list[str]:
        """Return the counts to show before the time left."""
        # Under a time limit the total is only an upper bound.
        if self.total is None or self.seconds < math.inf:
            return [f"{self.done:,} so far"]
        return [f"{self.done:,} of {self.total:,}"]

    def _share_done(self, elapsed: float) -> float | None:
        """Return the larger of the share of items done and of time used, or None if the job has neither limit."""
        if self.total is None and self.seconds == math.inf:
            return None
        of_items = self.done / self.total if self.total else 0.0
        of_time = 1.0 if elapsed >= self.seconds else elapsed / self.seconds
        return max(of_items, of_time)

    def close(self) -> None:
        """Erase the job's bar. This happens automatically at the total, and when the object is garbage collected."""
        if self.has_bar:
            BAR.erase(id(self))

    def __del__(self) -> None:
        self.close()
