"""The tracer's process. It lives as long as any process that it traces, or the supervisor that may bring it one.

Its standard input is a socket to that supervisor. `link.py` has the other side.
"""

import gc
import os
import resource
import signal
from contextlib import suppress

from takeback.store.system import tracer_requests
from takeback.supervision.tracer import kernel
from takeback.supervision.tracer.loop import Tracer

_SET_NAME = 15


def main() -> None:
    # Whoever ends all of a user's programs means the command, which should get its chance to tidy up.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    kernel.libc.prctl(_SET_NAME, b"takeback-tracer", 0, 0, 0)
    with suppress(ValueError, OSError):  # It keeps a descriptor for each process.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    gc.freeze()
    while pid := _next_command():
        try:
            kernel.seize(pid)
        except OSError:
            _send(tracer_requests.REFUSED)
        else:
            _send(tracer_requests.SEIZED)
            Tracer(
                pid, lambda is_written: _send(tracer_requests.RECORDED if is_written else tracer_requests.BEHIND)
            ).trace()


def _next_command() -> int:
    try:
        return int(os.read(0, 32) or 0)
    except OSError:
        return 0


def _send(message: bytes) -> None:
    with suppress(OSError):  # The supervisor may be dead.
        os.write(0, message)


if __name__ == "__main__":
    main()
