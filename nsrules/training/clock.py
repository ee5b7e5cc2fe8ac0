"""A run's clock. It also handles Ctrl-C, so that one object decides whether training must stop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from nsrules.util.process_group import process_group
from nsrules.util.progress import log


def now() -> float:
    """Return the time in seconds. All training code reads the time through this function, so tests can mock it."""
    return time.monotonic()


class Clock:
    """Counts a run's seconds from 0, and the training done in them. Deadlines are times on this clock."""

    def __init__(self) -> None:
        self.train_queries = 0
        self.train_seconds = 0.0  # spent in optimisation steps alone
        self.ctrl_c_pressed = False  # in this process
        self.stop_requested = False  # whether any process had received Ctrl-C at the last call of `elapsed`
        self.cut_short = False  # whether some training was skipped because of Ctrl-C
        self._started = now()
        self._pauses = 0  # the number of active pauses, over all threads
        self._paused_at = 0.0
        self._pause_lock = threading.Lock()

    def local_seconds(self) -> float:
        """Return the elapsed seconds in this process. Any thread may call this at any time."""
        with self._pause_lock:
            return (self._paused_at if self._pauses else now()) - self._started

    def elapsed(self) -> float:
        """Return the elapsed seconds on the first process's clock. All processes must call this together.

        The processes also exchange their Ctrl-C flags here, so that all of them stop at the same step.
        """
        readings = process_group().gather((self.local_seconds(), self.ctrl_c_pressed))
        self.stop_requested = any(pressed for _, pressed in readings)
        leaders_seconds, _ = readings[0]
        return leaders_seconds

    def heard_ctrl_c(self) -> bool:
        """Return whether any process has received Ctrl-C. All processes must call this together."""
        return any(process_group().gather(self.ctrl_c_pressed))

    def allows(self, deadline: float = math.inf, seconds: float = 0.0) -> bool:
        """Return whether more training may start, given that it takes `seconds` and must end before `deadline`.

        Call this only if work remains: when it returns False because of Ctrl-C, it also sets `cut_short`.
        """
        if self.elapsed() + seconds >= deadline:
            return False
        if self.stop_requested:
            self.cut_short = True
            return False
        return True

    def count_training(self, queries: int, seconds: float) -> None:
        """Add to the totals from which the training throughput is computed."""
        self.train_queries += queries
        self.train_seconds += seconds

    def state(self) -> dict[str, float]:
        """Return the clock's state, for a checkpoint."""
        return {"seconds": self.elapsed(), "train_queries": self.train_queries, "train_seconds": self.train_seconds}

    def restore(self, state: dict[str, float]) -> None:
        """Continue from the `state` that an earlier run's clock saved."""
        self._started -= state["seconds"]
        self.count_training(int(state["train_queries"]), state["train_seconds"])

    def pause(self) -> None:
        """Stop counting until the matching `resume`. Pauses may nest, and those of several threads may overlap."""
        with self._pause_lock:
            if not self._pauses:
                self._paused_at = now()
            self._pauses += 1

    def resume(self) -> None:
        """End a `pause`."""
        with self._pause_lock:
            self._pauses -= 1
            if not self._pauses:
                self._started += now() - self._paused_at

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pause the clock within the block. Use this for start-up work, such as imports and compilation."""
        self.pause()
        try:
            yield
        finally:
            self.resume()

    @contextmanager
    def listening_for_ctrl_c(self) -> Iterator[None]:
        """Within the block, the first Ctrl-C stops training after the current step. A second one aborts the run."""
        if threading.current_thread() is not threading.main_thread():  # only that thread can handle signals
            yield
            return

        def note_ctrl_c(_signal: int, _frame: FrameType | None) -> None:
            self.ctrl_c_pressed = True
            signal.signal(signal.SIGINT, previous_handler)
            log.warning("Stopping. If training has begun, the best model so far is kept. Ctrl-C again discards it.")

        previous_handler = signal.signal(signal.SIGINT, note_ctrl_c)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous_handler)
