"""Remarks and progress. Progress is a bar on a terminal and in a notebook, and elsewhere lines of the logger."""

import logging
import math
import time

from nsrules.util.progress_bar import BAR, is_watched

log = logging.getLogger("nsrules")

_SECONDS_BEFORE_A_BAR = 1.0
_SECONDS_BETWEEN_BARS = 0.1
_SECONDS_BETWEEN_LINES = 5.0


def _erase_bar(_record: logging.LogRecord) -> bool:
    """Free the line for a remark, and let the remark pass."""
    BAR.erase()
    return True


log.addFilter(_erase_bar)


def now() -> float:
    """Read the time in seconds. A test can put a fake in this function's place."""
    return time.monotonic()


def _is_silenced() -> bool:
    """Tell whether the user has asked for less than remarks. One who has not set up logging at all still sees bars."""
    return log.level > logging.INFO or not log.isEnabledFor(logging.WARNING)


def duration(seconds: float) -> str:
    """Write a span of time in seconds, minutes or hours."""
    if seconds < 120:
        return f"{math.ceil(seconds)} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


class Progress:
    """Shows how far a job has come, and how long it will still take. A quick job shows nothing."""

    seconds_before_a_bar = _SECONDS_BEFORE_A_BAR

    def __init__(self, job: str, total: int | None = None, seconds: float = math.inf) -> None:
        """`job` says what is counted. It ends after `total` items or after so many `seconds`, whichever comes first."""
        self.job = job
        self.total = total
        self.seconds = seconds
        self.done = 0
        self.started = now()
        self.has_bar = is_watched() and not _is_silenced()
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
        """Return what is said of the job, besides the time left."""
        # Under a time limit the total is only the most that may be done.
        if self.total is None or self.seconds < math.inf:
            return [f"{self.done:,} so far"]
        return [f"{self.done:,} of {self.total:,}"]

    def _share_done(self, elapsed: float) -> float | None:
        """Return the share of the items or of the time that is used up, whichever is more; None if there is no end."""
        if self.total is None and self.seconds == math.inf:
            return None
        of_items = self.done / self.total if self.total else 0.0
        of_time = 1.0 if elapsed >= self.seconds else elapsed / self.seconds
        return max(of_items, of_time)

    def close(self) -> None:
        """Take the job's bar away. This happens by itself at the total, and when the job is dropped."""
        if self.has_bar:
            BAR.erase(id(self))

    def __del__(self) -> None:
        self.close()
