"""How much work a run plans, and whether the clock may end it.

Without the setting `seconds`, the work is planned from the data and the clock decides nothing, so a run repeats.
"""

import math
from typing import NamedTuple

from nsrules.util.progress import duration, log


class Budget(NamedTuple):
    """The time for one stage of a run."""

    planned: float  # the work to plan for, in the seconds of the cost models, which assume two cores
    deadline: float = math.inf  # the clock's reading by which the stage must end

    @property
    def has_deadline(self) -> bool:
        """Whether the user has set a time limit."""
        return self.deadline < math.inf

    def share(self, fraction: float) -> "Budget":
        """Return the budget of a first stage that gets this `fraction` of the time."""
        return Budget(fraction * self.planned, fraction * self.deadline)


def announce_duration(seconds: float) -> None:
    """Say how long a run without a time limit is estimated to take."""
    log.info("This should take about %s on two cores", duration(float(f"{max(seconds, 1):.1g}")))


def warn_of_time_limit(consequence: str) -> None:
    """Say that the time limit has kept a run from doing all its work. The `consequence` is a clause."""
    log.warning("The time limit cut the work short: %s. More --seconds may give better rules.", consequence)
