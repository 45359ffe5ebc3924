"""Retries a write that a full disk has interrupted."""

from collections.abc import Callable
from time import sleep
from typing import TypeVar

from takeback.contract.errors import TakebackError, explain

T = TypeVar("T")

_AGAIN_AFTER = 0.5


def retry_while_disk_full(work: Callable[[], T], must_finish: Callable[[], bool]) -> T:
    """Call `work`, and again while the disk is full and it `must_finish`.

    A redo that gave up after it had written something would be called reverted, and be in effect.
    """
    while True:
        try:
            return work()
        except (OSError, TakebackError) as error:
            if explain(error).code != "disk_full" or not must_finish():
                raise
        sleep(_AGAIN_AFTER)
