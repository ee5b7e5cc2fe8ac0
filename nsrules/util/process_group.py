"""The processes that share one run. A process that works alone is a group of one; `distributed` makes larger ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from nsrules.errors import InputError

Value = TypeVar("Value")


class ProcessGroup:
    """A group of one process. In a larger group, all processes must call these methods in the same order."""

    number = 0  # the rank of this process, from 0
    size = 1
    gradient_group: Any = None  # the torch process group that averages gradients; None means torch's default group

    @property
    def leads(self) -> bool:
        """Whether this is the first process, the only one that writes files and prints."""
        return self.number == 0

    def share(self, count: int) -> slice:
        """Return this process's slice of `count` items."""
        first = count * self.number // self.size
        last = count * (self.number + 1) // self.size
        return slice(first, last)

    def gather(self, value: Value) -> list[Value]:
        """Return every process's `value`, in rank order (an all-gather)."""
        return [value]

    def from_leader(self, make: Callable[[], Value]) -> Value:
        """Call `make` in the first process only, and broadcast its result, or its `InputError`, to all."""
        made = None
        if self.leads:
            try:
                made = make()
            except InputError as error:
                self.gather((None, str(error)))
                raise
        value, refusal = self.gather((made, ""))[0]
        if refusal:
            raise InputError(refusal)
        return cast(Value, value)

    def assign_gpu(self) -> None:
        """Assign each process its own GPU. A single process keeps its current device."""


_ALONE = ProcessGroup()
_current: ContextVar[ProcessGroup] = ContextVar("process_group", default=_ALONE)


def process_group() -> ProcessGroup:
    """Return the current process group."""
    return _current.get()


@contextmanager
def working_in(group: ProcessGroup) -> Iterator[None]:
    """Make `group` the current one within the block."""
    token = _current.set(group)
    try:
        yield
    finally:
        _current.reset(token)
