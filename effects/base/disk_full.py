"""Finishing what a full disk has interrupted."""

from collections.abc import Callable
from time import sleep
from typing import TypeVar

from takeback.contract.errors import TakebackError, explain

T = TypeVar("T")

_AGAIN_AFTER = 0.5


def retry_while_disk_full(work: Callable[[], T], must_finish: Callable[[], bool]) -> T:
    """For a move that has written something. A redo that gave up would be called reverted, and be in effect."""
    while True:
        try:
            return work()
        except (OSError, TakebackError) as error:
            if explain(error).code != "disk_full" or not must_finish():
                raise
        sleep(_AGAIN_AFTER)
