"""Share work that only reads among forked processes. Threads would only queue for the interpreter's lock."""

import marshal
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

MOST_PROCESSES = 4
MOST_SHARES = 256
"""A byte names each."""

Share = TypeVar("Share")
Result = TypeVar("Result")


def map_shares(
    work: Callable[[Share], Result], shares: Sequence[Share], meanwhile: Callable[[], object] | None = None
) -> list[Result]:
    """Return `work` of each share, which must be something that `marshal` can send.

    If other processes help, this one calls `meanwhile` before it joins them. It also does what they fail to.
    """
    done: dict[int, Result] = {}
    helpers: list[tuple[int, int]] = []
    queue, filling = os.pipe()
    try:
        os.write(filling, bytes(range(len(shares))))
        os.close(filling)
        with suppress(OSError):
            for _ in range(min(_spare_cores(), len(shares) - 1)):
                helpers.append(_fork_helper(work, shares, queue))
        if helpers and meanwhile:
            meanwhile()
        done = _work_off(work, shares, queue)
    finally:
        os.read(queue, MOST_SHARES)  # After an error, the helpers take no further share.
        os.close(queue)
        for pid, answer in helpers:
            with open(answer, "rb") as file, suppress(EOFError, ValueError):
                done |= marshal.loads(file.read())
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)
    return [done[index] if index in done else work(share) for index, share in enumerate(shares)]


def _spare_cores() -> int:
    """Count the helpers that are worth having. A process with threads forks none, since one may hold a lock."""
    if sys.platform != "linux" or len(os.listdir("/proc/self/task")) > 1:
        return 0
    return min(len(os.sched_getaffinity(0)), MOST_PROCESSES) - 1


def _work_off(work: Callable[[Share], Result], shares: Sequence[Share], queue: int) -> dict[int, Result]:
    return {taken[0]: work(shares[taken[0]]) for taken in iter(lambda: os.read(queue, 1), b"")}


def _fork_helper(work: Callable[[Share], Result], shares: Sequence[Share], queue: int) -> tuple[int, int]:
    """Start a helper, and return its pid and the pipe with its answer. It runs none of this process's handlers."""
    answer, answering = os.pipe()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        if (pid := os.fork()) == 0:
            try:
                os.close(answer)
                with open(answering, "wb") as file:
                    file.write(marshal.dumps(_work_off(work, shares, queue)))
            finally:
                os._exit(0)
    except OSError:
        os.close(answer)
        raise
    finally:
        os.close(answering)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return pid, answer
