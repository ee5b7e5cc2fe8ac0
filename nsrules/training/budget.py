"""The time budget of a run: how much work to plan, and an optional deadline.

Without the setting `seconds`, the work is planned from the data and no decision depends on the clock, so runs are
reproducible.
"""

import math
from typing import NamedTuple

from nsrules.util.progress import duration, log


class Budget(NamedTuple):
    """The time for one stage of a run."""

    planned: float  # the work to plan for, in the seconds of the cost models, which assume two cores
    deadline: float = math.inf  # the time on the run's clock by which the stage must end

    @property
    def has_deadline(self) -> bool:
        """Whether the user has set a time limit."""
        return self.deadline < math.inf

    def share(self, fraction: float) -> "Budget":
        """Return the budget of a first stage that gets this `fraction` of the time."""
        return Budget(fraction * self.planned, fraction * self.deadline)


def announce_duration(seconds: float) -> None:
    """Log the estimated duration of a run that has no time limit."""
    log.info("This should take about %s on two cores", duration(float(f"{max(seconds, 1):.1g}")))


def warn_of_time_limit(consequence: str) -> None:
    """Warn that the time limit stopped a run before all its work was done. `consequence` completes the sentence."""
    log.warning("The time limit cut the work short: %s. More --seconds may give better rules.", consequence)
