"""A run's log. Everything that happens outside workflow code is appended and synced here first.

Each line is one numbered batch of entries, with the `LogState` after it under the stored key `head`. So a batch is all
or nothing, and appending costs the same however long the log is.
"""

import json
import mmap
import os
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from takeback.contract.errors import TakebackError
from takeback.store.runs.local_lease import LocalLease
from takeback.store.system.atomic_files import sync_file, sync_folder, write_all
from takeback.store.system.file_locks import open_locked

BATCHES_PER_READ = 100
PRIVATE_ENTRY = "effect"
LOCAL = "local"
"""The folder beside the log for what is known of found databases. It reaches no shared store."""
_encode = json.JSONEncoder(separators=(",", ":")).encode


@dataclass
class LogState:
    """The state that all processes of a run share."""

    batch: int = 0
    actions: int = 0
    checkpoints: int = 0
    action: str | None = None
    """The id of the open action."""
    gate: Literal["open", "held", "closed"] = "open"
    last_request: str | None = None

    snapshot: str | None = None
    """What the files were when the changes that are now the run's began."""
    counted_since: int | None = None
    """When that was, in nanoseconds by the clock of files."""
    baseline: str | None = None
    """What they were when the run last left them."""
    label: str | None = None
    """The label for an agent's changes that are being counted."""
    tracked: list[str] = field(default_factory=list)
    followed: list[str] | None = None
    """Those of them that only a tool's call has named. The next run does not take them over."""
    lent: list[str] = field(default_factory=list)
    """Paths in which another run, or a revert, is writing."""
    workspace_identity: str | None = None
    lost_objects: list[str] | None = None
    """Git's stores of objects that no snapshot holds, and whose deletion an action has recorded."""
    worktrees: list[str] | None = None
    """The worktrees that the run has made inside its workspace."""
    outside_seal: int | None = None
    """The number of the last seal of originals from outside the workspace that an action has used up."""

    effects: dict[str, str] | None = None
    """The effects outside the workspace that are in flight, each with its process."""
    claimed: list[str] | None = None
    """Database files, whose changes are recorded as SQL."""
    claimed_since: list[int] | None = None
    """The log's offset and its number of actions, when `snapshot` was taken."""
    databases: list[dict[str, Any]] | None = None
    """The tracked and the found databases, as `effects.sql.databases` keeps them."""
    unprotected_databases: list[dict[str, str]] | None = None
    """The databases that the project names and that have no snapshots, each with its `name` and `why`."""

    hooked: dict[str, Any] | None = None
    """An interactive agent's conversations and open calls, as a `HookState`."""

    launch: int = 0
    phase: Literal["claimed", "running", "ended"] = "ended"
    """The launch is `claimed` from the start of its supervisor to that of its command."""
    supervisor: str | None = None
    process: str | None = None
    watch: Literal["processes"] | None = None
    """What is watched of the launch. None means only its folder."""
    outward: dict[str, Any] | None = None
    """How far the tracer's notes of hosts and outward commands are journaled, as `outward_journal` keeps it."""
    trace_cursor: dict[str, Any] | None = None
    """Up to where the tracer's record has been made into actions, as a `TraceCursor`."""
    stopping: bool = False
    guard: str | None = None
    """The lease renewer of a movable run's launch."""
    epoch: int | None = None
    """How many times a movable run has changed hands."""


def _as_json(state: LogState) -> str:
    # Without its empty fields, a supervisor that an earlier release started can still read it.
    return _encode({name: value for name, value in vars(state).items() if value is not None})


class Encoded(str):
    """An effect's data as JSON, which both of its entries then hold as it is."""

    __slots__ = ()


def _entry_as_json(entry: dict[str, Any]) -> str:
    if not isinstance(data := entry.get("data"), Encoded):
        return _encode(entry)
    rest = entry.copy()
    del rest["data"]
    return f'{_encode(rest)[:-1]},"data":{data}}}'


def now() -> str:
    return datetime.now(UTC).isoformat()


class LogTransaction:
    """Changes to the log's state and new entries, which `commit` appends as one batch."""

    def __init__(self, path: Path, fd: int, last: tuple[int, str] | None = None) -> None:
        """Begin a transaction on a log that is open and locked.

        With this process's `last` batch, a log that has not grown since need not be read.
        """
        self._path = path
        self._fd = fd
        if last and os.lseek(fd, 0, os.SEEK_END) == last[0]:
            self._end, self._committed = last
            self.state = LogState(**json.loads(self._committed))
        else:
            self._end, self.state = _last_batch(path, fd)
            self._committed = _as_json(self.state)
        self.entries: list[dict[str, Any]] = []
        self.durable = True
        """Without it, a power cut may lose the batch, until a later one is synced or the worker reads it."""

    @property
    def offset(self) -> int:
        """Where the next batch starts."""
        return self._end

    @property
    def folder(self) -> Path:
        return self._path.parent

    @property
    def last(self) -> tuple[int, str]:
        return self._end, self._committed

    def add(self, type: str, **fields: object) -> None:
        self.entries.append({"type": type, **fields})

    def begin_action(self, label: str, kind: str, tool: str | None = None) -> None:
        self.state.actions += 1
        self.state.action = f"a{self.state.actions}"
        self.add("began", id=self.state.action, label=label, kind=kind, tool=tool, call=self.state.action, at=now())

    def attribute(self, **fields: object) -> None:
        """Say whose the action is that this transaction has last begun, joined or ended."""
        own = [each for each in self.entries if each["type"] in ("began", "joined", "ended")]
        for entry in own:
            if entry["id"] == own[-1]["id"]:
                entry.update(fields)

    def note_action(self, label: str, kind: str, tool: str, outcome: str) -> None:
        """Add a whole action that only read. It may lie within the open one."""
        still_open = self.state.action
        self.begin_action(label, kind, tool)
        self.end_action(outcome, None)
        self.state.action = still_open

    def end_action(self, outcome: str, effect: dict[str, Any] | None, kept: str | None = None) -> None:
        self.add("ended", id=self.state.action, outcome=outcome, effect=effect, empty=effect is None, at=now())
        if self.state.watch:
            self.entries[-1]["hosts"] = []
        if kept:
            self.entries[-1]["kept"] = kept
        self.state.action = None

    def commit(self) -> None:
        if not self.entries and _as_json(self.state) == self._committed:
            return
        self.state.batch += 1
        self._committed = _as_json(self.state)
        body = f'{{"entries":[{",".join(map(_entry_as_json, self.entries))}],"head":{self._committed}}}'.encode()
        line = b"%08x %s\n" % (zlib.crc32(body), body)
        try:
            if os.lseek(self._fd, 0, os.SEEK_END) != self._end:
                os.ftruncate(self._fd, self._end)  # Drops the half of a line that a crash left.
                os.lseek(self._fd, self._end, os.SEEK_SET)
            write_all(self._fd, line)
            if self.durable:
                sync_file(self._fd)
        except OSError as error:
            error.filename = error.filename or str(self._path)
            raise
        if self._end == 0:
            sync_folder(self._path.parent)
        self._end += len(line)
        written = self.entries
        self.entries = []
        lease_renewer = self.state.guard if self.state.phase == "running" else None
        if lease_renewer and any(map(_announces, written)):
            LocalLease(self._path.parent).await_upload(self._end, lease_renewer)


class _TransactionContext:
    """Locks the log for one transaction.

    It is a class, because a generator's overhead would show in each journaled write.
    """

    def __init__(self, run_log: "RunLog") -> None:
        self._run_log = run_log

    def __enter__(self) -> LogTransaction:
        run_log = self._run_log
        self._fd = open_locked(run_log.path)
        try:
            self._transaction = LogTransaction(run_log.path, self._fd, run_log._last)
        except BaseException:
            os.close(self._fd)
            raise
        return self._transaction

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            if kind is None:
                self._transaction.commit()
                self._run_log._last = self._transaction.last
        finally:
            os.close(self._fd)


class RunLog:
    """Reads a run's log, and opens transactions on it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._last: tuple[int, str] | None = None

    def transaction(self) -> "AbstractContextManager[LogTransaction, None]":
        """Open a transaction, which is exclusive among all the run's processes.

        It commits at the end, unless there was an error.
        """
        return _TransactionContext(self)

    def databases(self) -> list[dict[str, Any]]:
        """Return the state's databases, quickly. Each tracked transaction asks, and most often there are none."""
        last = self._last
        try:
            if last and '"databases":' not in last[1] and os.stat(self.path).st_size == last[0]:
                return []
        except FileNotFoundError:
            return []
        return self.state().databases or []

    def state(self) -> LogState:
        try:
            if (last := self._last) and os.stat(self.path).st_size == last[0]:
                return LogState(**json.loads(last[1]))
            with self.path.open("rb") as file:
                return _last_batch(self.path, file.fileno())[1]
        except FileNotFoundError:
            return LogState()

    def has_reached(self, offset: int) -> bool:
        """Whether a batch ends there. A restore adds its own, so an old log may be the longer one."""
        with self.path.open("rb") as file:
            return os.pread(file.fileno(), 1, offset - 1) == b"\n"

    def has_more(self, offset: int) -> bool:
        return self.path.stat().st_size > offset and bool(self.read(offset))

    def read(self, offset: int) -> list[dict[str, Any]]:
        """Read the next batches from an offset, in the shape of the contract's `Batch`."""
        batches: list[dict[str, Any]] = []
        with self.path.open("rb") as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n") or len(batches) == BATCHES_PER_READ:
                    break
                offset += len(line)
                record = parse_line(self.path, line[:-1])
                entries = [entry for entry in record["entries"] if entry["type"] != PRIVATE_ENTRY]
                batches.append({"number": record["head"]["batch"], "end": offset, "entries": entries})
            if batches:
                sync_file(file.fileno())  # No history may know more than the disk does.
        return batches

    def backwards(self) -> Iterator[dict[str, Any]]:
        """Yield each whole batch, as `{entries, head}`, newest first."""
        if not self.state().batch:
            return
        with self.path.open("rb") as file:
            length = _last_batch(self.path, file.fileno())[0]
            with mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ) as lines:
                while length:
                    start = lines.rfind(b"\n", 0, length - 1) + 1
                    yield parse_line(self.path, lines[start : length - 1])
                    length = start

    def private_entries(self, offset: int) -> Iterator[dict[str, Any]]:
        with self.path.open("rb") as file:
            file.seek(offset)
            for line in file:
                if line.endswith(b"\n") and b'"type":"%s"' % PRIVATE_ENTRY.encode() in line:
                    yield from (
                        each for each in parse_line(self.path, line[:-1])["entries"] if each["type"] == PRIVATE_ENTRY
                    )


def _announces(entry: dict[str, Any]) -> bool:
    """Whether an entry tells of something that is about to happen, and that the next machine must know of."""
    return entry["type"] in ("began", "joined", "launched") or entry.get("outcome") == "running"


def parse_line(path: Path, line: bytes) -> Any:
    checksum, _, body = line.partition(b" ")
    if checksum != b"%08x" % zlib.crc32(body):
        raise TakebackError("store_damaged", f"{path} is damaged: a line does not match its checksum.")
    return json.loads(body)


def _last_batch(path: Path, fd: int) -> tuple[int, LogState]:
    """Return where the last whole line ends, and the state in it."""
    size = os.fstat(fd).st_size
    window = 8192
    while True:
        start = max(0, size - window)
        lines = os.pread(fd, size - start, start).split(b"\n")
        if len(lines) >= 3 or start == 0:
            break
        window *= 4
    if len(lines) == 1:
        return 0, LogState()
    return size - len(lines[-1]), LogState(**parse_line(path, lines[-2])["head"])
