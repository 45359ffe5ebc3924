"""When a compensation that has failed is tried again, and for how long."""

from dataclasses import dataclass

LONGEST = 12 * 3600.0
"""Seconds after which a back-off with no limit of attempts ends."""


@dataclass(frozen=True)
class BackOff:
    """A step's `undo_retry` as data. The times are in seconds."""

    first: float = 0.5
    factor: float = 2.0
    longest_pause: float = 600.0
    attempts: int = 0
    final_errors: tuple[str, ...] = ()

    def pause_after(self, failures: int, elapsed: float) -> float | None:
        """The wait before the next attempt, or None if there is to be none."""
        if failures >= self.attempts if self.attempts else elapsed >= LONGEST:
            return None
        try:
            return min(self.first * self.factor ** max(failures - 1, 0), self.longest_pause)
        except OverflowError:
            return self.longest_pause


@dataclass
class OwedCompensation:
    """How far the back-off of an owed compensation has come. Another history goes on from there."""

    since: float
    failures: int
    holds_code: bool
    """A person has asked for it, so the workflow's code waits until it is known whether the step stands."""
    waits_for: tuple[str, ...] = ()
    """The resources that newer steps have to put back first."""
