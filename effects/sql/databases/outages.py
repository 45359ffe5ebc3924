"""Decides whose the changes are that show when a database can be read again after an outage."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

LONGEST_PAUSE = 300.0
"""Seconds between two calls. In a longer pause a person may have started the server, worked, and stopped it again."""


@dataclass
class Outage:
    """A time in which a database could not be read."""

    began_in_run: bool
    """It was read when the run's changes began to count, and not when they ended."""
    shared: bool = False
    """A person may have reached it between two of the run's times."""
    counted_from: float = field(default_factory=time.time)
    counted_until: float | None = None
    """None while none of the outage has been the run's time."""
    tried_at: float = field(default_factory=time.time)
    checkpoint: int | None = None
    """How many checkpoints there were when an action last stood for it."""

    def extend(self, counted: bool) -> None:
        """Extend it by the time since the last try, which was the run's if it is `counted`."""
        now = time.time()
        if counted:
            self.shared |= self.counted_until is not None and self.tried_at - self.counted_until > LONGEST_PAUSE
            self.counted_until = now
        elif self.counted_until is None:
            self.counted_from = now
        self.tried_at = now

    def whose(
        self, counted: bool, is_unwritten_since: Callable[[float], bool], is_empty: Callable[[], bool]
    ) -> Literal["run", "others", "either"]:
        """End it, and return who made the changes within it."""
        self.extend(counted)
        if self.counted_until is None:
            return "others"
        if not self.began_in_run:
            return "others" if is_unwritten_since(self.counted_from) else "either"
        if not self.shared and (counted or is_unwritten_since(self.counted_until)):
            return "run"
        return "run" if is_empty() else "either"  # An empty one holds nobody's work.
