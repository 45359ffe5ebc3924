"""Start a process that belongs to nobody: it is no child of this one, and no run's tracer is tied to it."""

import os
import subprocess
from collections.abc import Mapping

from takeback.store.system.tracer_requests import START_SERVICE, ask_tracer


def start_orphan(command: list[str], environment: Mapping[str, str], cwd: str, stdin: int, output: int) -> int:
    """Start a command in a session of its own, under the nearest reaper, and return its pid."""
    reading_end, writing_end = os.pipe()

    def leave_parent() -> None:
        if pid := os.fork():
            os.write(writing_end, b"%d" % pid)
            os._exit(0)
        os.setsid()

    try:
        subprocess.Popen(
            command,
            stdin=stdin,
            stdout=output,
            stderr=output,
            env=environment,
            cwd=cwd,
            umask=0o077,
            preexec_fn=leave_parent,
        ).wait()
        return int(os.read(reading_end, 32))
    finally:
        os.close(reading_end)
        os.close(writing_end)


def start_through_tracer(
    command: list[str], environment: Mapping[str, str], cwd: str, stdin: int, output: int
) -> int | None:
    """Have the tracer start a command for this process, and return its pid. None if there is no tracer that will.

    A child of a traced process could never get rid of the tracer, and would die with it. `stdin` is a pipe.
    """
    reading_end, writing_end = os.pipe()
    try:
        descriptors = {"stdin": stdin, "output": output, "pid": writing_end}
        if ask_tracer(START_SERVICE, command=command, environment=dict(environment), cwd=cwd, **descriptors):
            return int(os.read(reading_end, 32))
        return None
    finally:
        os.close(reading_end)
        os.close(writing_end)
