"""Counting this process's dropped and delayed spans, for its log, its metrics and `takeback doctor`."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from takeback.contract.json_type import Json
from takeback.contract.text import count


class SpanDelivery:
    def __init__(self) -> None:
        self.dropped = 0
        self.on_change: Callable[[Json], None] = lambda facts: None
        self._why_dropped: str | None = None
        self._why_waiting: str | None = None
        self._lock = threading.Lock()

    def drop(self, spans: int, reason: str) -> None:
        logging.getLogger("takeback").warning("Dropped %s for good: %s.", count(spans, "span"), reason)
        with self._lock:
            self.dropped, self._why_dropped = self.dropped + spans, reason
            self._publish()

    def wait(self, reason: str | None) -> None:
        """Note why spans are delayed, or None once they leave again."""
        with self._lock:
            if reason != self._why_waiting:
                if reason:
                    logging.getLogger("takeback").warning("Spans are kept, and will be offered again: %s.", reason)
                self._why_waiting = reason
                self._publish()

    def _publish(self) -> None:
        with suppress(OSError):  # A full disk must not stop the export.
            self.on_change({"dropped": self.dropped, "whyDropped": self._why_dropped, "whyWaiting": self._why_waiting})


def problems_in(facts: Json) -> list[str]:
    waiting = [f"spans are waiting, since {facts['whyWaiting']}"] if facts.get("whyWaiting") else []
    if dropped := facts.get("dropped"):
        return [*waiting, f"this worker has dropped {count(dropped, 'span')}, last because {facts['whyDropped']}"]
    return waiting


delivery = SpanDelivery()
