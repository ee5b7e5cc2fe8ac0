"""A run's clock. It also listens for Ctrl-C, since time and the user are the two things that stop a run."""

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
    """Read the time in seconds. Training reads it nowhere else, so a test can put a fake in this function's place."""
    return time.monotonic()


class Clock:
    """Counts the seconds of a run from 0, and the training that was done in them. A deadline is a reading of it."""

    def __init__(self) -> None:
        self.train_queries = 0
        self.train_seconds = 0.0  # spent in optimisation steps alone
        self.ctrl_c_pressed = False  # in this process
        self.stop_requested = False  # whether the process group has heard of a Ctrl-C
        self.cut_short = False  # whether Ctrl-C has kept some training from being done
        self._started = now()
        self._pauses = 0  # that are under way, in all threads
        self._paused_at = 0.0
        self._pause_lock = threading.Lock()

    def own_seconds(self) -> float:
        """Return the seconds so far in this process. Any thread may ask at any time."""
        with self._pause_lock:
            return (self._paused_at if self._pauses else now()) - self._started

    def elapsed(self) -> float:
        """Return the seconds so far, by the first process's clock.

        The processes also tell each other of Ctrl-C here, so that all of them stop at the same step.
        """
        readings = process_group().gather((self.own_seconds(), self.ctrl_c_pressed))
        self.stop_requested = any(pressed for _, pressed in readings)
        leaders_seconds, _ = readings[0]
        return leaders_seconds

    def heard_ctrl_c(self) -> bool:
        """Say whether Ctrl-C has been pressed in any of the processes. All of them must ask together."""
        return any(process_group().gather(self.ctrl_c_pressed))

    def allows(self, deadline: float = math.inf, seconds: float = 0.0) -> bool:
        """Say whether more training may start, if it takes `seconds` and must end before `deadline`.

        Ask only when there is more to do: if Ctrl-C is the reason for a no, training counts as cut short.
        """
        if self.elapsed() + seconds >= deadline:
            return False
        if self.stop_requested:
            self.cut_short = True
            return False
        return True

    def count_training(self, queries: int, seconds: float) -> None:
        """Add to the figures from which the speed of training is worked out."""
        self.train_queries += queries
        self.train_seconds += seconds

    def state(self) -> dict[str, float]:
        """Return what a checkpoint holds of the clock."""
        return {"seconds": self.elapsed(), "train_queries": self.train_queries, "train_seconds": self.train_seconds}

    def restore(self, state: dict[str, float]) -> None:
        """Go on from the `state` of a killed run's clock."""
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
        """Leave the block's time uncounted. This is for work that is part of loading the program."""
        self.pause()
        try:
            yield
        finally:
            self.resume()

    @contextmanager
    def listening_for_ctrl_c(self) -> Iterator[None]:
        """Within the block, a first Ctrl-C stops training between two steps, with a whole model. A second aborts."""
        if threading.current_thread() is not threading.main_thread():  # only that thread can handle signals
            yield
            return

        def note_ctrl_c(_signal: int, _frame: FrameType | None) -> None:
            self.ctrl_c_pressed = True
            signal.signal(signal.SIGINT, usual_handler)
            log.warning("Stopping. If training has begun, the best model so far is kept. Ctrl-C again gives it up.")

        usual_handler = signal.signal(signal.SIGINT, note_ctrl_c)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual_handler)
