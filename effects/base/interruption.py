"""Interrupts a database's driver from another thread.

An exception from a signal handler ends whatever Python itself waits for. A driver waits in C, where no handler runs,
and so has to be told in its own way.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_cancels: list[Callable[[], None]] = []
_lock = threading.Lock()


@contextmanager
def interruptible_by(cancel: Callable[[], None]) -> Iterator[None]:
    """Let `cancel_drivers` call `cancel` within this block. Afterwards it does not, so the connection can be closed."""
    with _lock:
        _cancels.append(cancel)
    try:
        yield
    finally:
        with _lock:
            _cancels.remove(cancel)


def cancel_drivers() -> bool:
    """Cancel the statements that are running, and return whether any driver is at work."""
    with _lock:
        for cancel in _cancels:
            with suppress(Exception):  # Its server may be gone, which ends the statement too.
                cancel()
        return bool(_cancels)
