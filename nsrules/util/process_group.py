"""The processes that share one run. A process that works alone is a group of one; `distributed` makes larger ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from nsrules.errors import InputError

Value = TypeVar("Value")


class ProcessGroup:
    """A group of one process. In a larger group, all processes must call these methods in the same order."""

    number = 0  # of this process, from 0
    size = 1
    gradient_group: Any = None  # the group of torch's that averages gradients; None is its default one

    @property
    def leads(self) -> bool:
        """Say whether this is the first process, which alone writes files and prints."""
        return self.number == 0

    def share(self, count: int) -> slice:
        """Return this process's part of `count` things."""
        first = count * self.number // self.size
        last = count * (self.number + 1) // self.size
        return slice(first, last)

    def gather(self, value: Value) -> list[Value]:
        """Exchange `value` with the other processes, and return all the values in the order of the processes."""
        return [value]

    def from_leader(self, make: Callable[[], Value]) -> Value:
        """Call `make` in the first process alone, and return its result in all. If it refuses the input, so do all."""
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

    def take_gpu(self) -> None:
        """Give each process a CUDA card of its own. A process that works alone keeps its current one."""


_ALONE = ProcessGroup()
_current: ContextVar[ProcessGroup] = ContextVar("process_group", default=_ALONE)


def process_group() -> ProcessGroup:
    """Return the group that the calling code works in."""
    return _current.get()


@contextmanager
def working_in(group: ProcessGroup) -> Iterator[None]:
    """Make `group` the current one within the block."""
    token = _current.set(group)
    try:
        yield
    finally:
        _current.reset(token)
