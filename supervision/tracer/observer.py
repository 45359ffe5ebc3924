"""What the tracer tells the code that acts on a run's calls, and what that code may answer."""

import os
from collections.abc import Set
from contextlib import suppress
from typing import Any, NamedTuple

from takeback.store.runs.trace_record import ChangeKind, TracedConnect, TraceWriter, UnseenWriting


class WatchedLaunch(NamedTuple):
    """The launch that an observer is made for."""

    home: str
    key: str
    folder: str
    """The run's folder in the store."""
    workspace: str
    launch: int
    record: TraceWriter
    pids: Set[int] = frozenset()
    """The launch's live processes. The tracer keeps it up to date."""


class TracedProgram(NamedTuple):
    """A program, as a process asks for it."""

    path: str
    """The file, with links resolved. For a script it is the script, and not its interpreter."""
    argv: list[str]
    cwd: str


class TracedProcess:
    """A traced process, with all its threads. Its pid is the one that the tracer sees."""

    __slots__ = ("notes", "parent", "pid", "program")

    def __init__(self, pid: int, parent: "TracedProcess | None" = None) -> None:
        self.pid = pid
        self.parent = parent
        """The process that started it, which may have ended. The command itself has none."""
        self.program: TracedProgram | None = parent.program if parent else None
        self.notes: dict[str, Any] = dict(parent.notes) if parent else {}
        """For observers' own use. A child begins with a copy, and an exec keeps them."""

    def environment(self) -> dict[str, str]:
        """Read the variables with which its program started."""
        try:
            with open(f"/proc/{self.pid}/environ", "rb") as file:
                pairs = (os.fsdecode(each).partition("=") for each in file.read().split(b"\0") if each)
                return {name: value for name, _, value in pairs}
        except OSError:
            return {}

    def say(self, line: str) -> None:
        """Write a line to its standard error, if that can be done at once."""
        import select

        from takeback.supervision.tracer.kernel import borrow_descriptor

        with suppress(OSError), open(borrow_descriptor(self.pid, 2), "wb", buffering=0) as errors:
            poll = select.poll()
            poll.register(errors, select.POLLOUT)
            if poll.poll(0):
                errors.write(os.fsencode(f"{line}\n"))


class ChangingCall:
    """A call that is about to change a path. The fields mean what they do in a `TracedChange`."""

    __slots__ = ("before", "flags", "is_under_way", "kind", "name", "path", "process", "source")

    def __init__(
        self,
        process: TracedProcess,
        name: str,
        kind: ChangeKind,
        path: str,
        before: os.stat_result | None,
        source: str | None = None,
        flags: int = 0,
    ) -> None:
        self.process = process
        self.name = name
        """Its family: open, truncate, unlink, rmdir, mkdir, mknod, symlink, link, rename, bind, chmod, chown, utimes
        or xattr."""
        self.kind = kind
        self.path = path
        self.before = before
        self.source = source
        self.flags = flags
        """Of an open, such as `os.O_TRUNC`."""
        self.is_under_way = False
        """The tracer waits for its end. It does not for all the creations and deletions of a burst."""


class Observer:
    """Acts on one launch's calls, inside the tracer. Each method does nothing until it is overridden.

    The calling thread waits meanwhile, and so does any other that makes such a call. So be quick, import what is heavy
    only when it is needed, and never wait for a lock that one of the run's processes may hold, such as the log's. An
    exception is written to the run's `supervisor.log`, and the call goes on.
    """

    def __init__(self, watched: WatchedLaunch) -> None:
        self.watched = watched

    def refuse_change(self, call: ChangingCall) -> int | None:
        """Return an errno to make the call fail with it. Then nothing is recorded, and no observer hears more."""
        return None

    def before_change(self, call: ChangingCall) -> None:
        """Act before a path changes. The call may yet fail.

        Calls that are sure to fail are left out, as are those on /proc and /sys, and opens of devices and pipes.
        So is setting the mode, owner or times of a file that was reported since the last tick and is still open.
        A file that the command begins with open for writing counts as opened by it, just after its exec.
        """

    def change_failed(self, call: ChangingCall) -> None:
        """Learn that a call has changed nothing after all."""

    def before_connect(self, process: TracedProcess, connect: TracedConnect, fd: int) -> None:
        """Learn of an attempt to connect the process's socket `fd`. The tracer records it."""

    def resolved(self, process: TracedProcess, names: dict[str, str]) -> None:
        """Learn the names of some addresses, from an answer that the process has got from a name server."""

    def before_exec(self, process: TracedProcess, program: TracedProgram) -> int | None:
        """Return an errno to make the exec fail with it. It is asked only about files that exist."""
        return None

    def after_exec(self, process: TracedProcess, program: TracedProgram) -> None:
        """Learn that a program has started. It has not run yet."""

    def before_exit(self, process: TracedProcess) -> None:
        """Act as a process ends by itself, while its descriptors can still be read and its parent still waits."""

    def after_exit(self, process: TracedProcess, status: int) -> None:
        """Learn how a process has ended, as a return code of `subprocess`."""

    def unseen(self, process: TracedProcess, writing: UnseenWriting) -> None:
        """Learn of a way of writing that cannot be seen, once for each process and way. The tracer records it."""

    def untraceable(self, process: TracedProcess, why: str, program: TracedProgram) -> None:
        """Learn that a program cannot work as it would unwatched.

        `privileges`: it is about to start, and is setuid, setgid or has capabilities, which it will not get.
        `ptrace`: it tries to trace one of the run's processes, as debuggers and leak checkers do, and will fail.
        """

    def asked(self, process: TracedProcess, topic: str, fields: dict[str, Any]) -> int | None:
        """Answer a process's `ask_tracer` with a number up to 3000, or return None if the topic is another's."""
        return None

    def tick(self) -> float | None:
        """Do what can wait. It is called about every 50 ms while calls come, and when the command has ended.

        Return a number of seconds to be called again by then, even if no call comes.
        """
        return None

    def close(self) -> None:
        """Finish, because the launch's last process has ended. The supervisor does not wait for this."""
