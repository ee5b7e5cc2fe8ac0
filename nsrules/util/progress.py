"""Remarks and progress, through the `nsrules` logger."""

import logging
import time

log = logging.getLogger("nsrules")

_QUIET_SECONDS = 5.0


class Progress:
    """Says how far a job has come every few seconds, so a quick job says nothing."""

    def __init__(self, job: str, total: int | None = None) -> None:
        """`job` begins each remark. Where the `total` number of items is known, the time left is estimated."""
        self.job = job
        self.total = total
        self.done = 0
        self.started = time.monotonic()
        self.last_said = self.started

    def advance(self, count: int = 1) -> None:
        """Note that `count` more items are done."""
        self.done += count
        now = time.monotonic()
        if now - self.last_said < _QUIET_SECONDS:
            return
        self.last_said = now
        if self.total is None:
            log.info("%s: %s so far", self.job, f"{self.done:,}")
        else:
            left = (now - self.started) * (self.total - self.done) / max(self.done, 1)
            log.info("%s: %s of %s, about %.0f s left", self.job, f"{self.done:,}", f"{self.total:,}", left)
