"""The processes that share one run. Alone, a process is a team of one; `distributed` makes larger ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar, cast

from nsrules.errors import InputError

Value = TypeVar("Value")


class Team:
    """Every member must make the same calls of `gather` and `agree`, in the same order."""

    number, size = 0, 1

    @property
    def leads(self) -> bool:
        """Only the leader writes and speaks."""
        return self.number == 0

    def share(self, count: int) -> slice:
        """This member's part of so many things."""
        return slice(count * self.number // self.size, count * (self.number + 1) // self.size)

    def gather(self, value: Value) -> list[Value]:
        """Every member's value, in order."""
        return [value]

    def agree(self, value: Value) -> Value:
        """The leader's value: for what depends on a clock or a machine."""
        return self.gather(value)[0]

    def from_leader(self, make: Callable[[], Value]) -> Value:
        """What the leader alone makes. If it refuses the input, so do all."""
        try:
            made = make() if self.leads else None
        except InputError as error:
            self.agree((None, str(error)))
            raise
        value, refusal = self.agree((made, None))
        if refusal:
            raise InputError(refusal)
        return cast(Value, value)


_team: ContextVar[Team | None] = ContextVar("team", default=None)


def team() -> Team:
    return _team.get() or Team()


@contextmanager
def working_in(crew: Team) -> Iterator[None]:
    token = _team.set(crew)
    try:
        yield
    finally:
        _team.reset(token)
