"""Resolves what a person means by a POINT: a checkpoint, an action, a commit that the run made, or a time."""

import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean, some
from takeback.contract.times import EXAMPLES, parse_time
from takeback.effects.export.stored_moments import RunTimeline
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.repository import repositories
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.chunks import stored_bytes, stored_chunks
from takeback.store.snapshots.trees import FILE, Entry

_ACTION = re.compile(r"(a\d+)(?:\.\d+)*")
"""A revert by path divides an action into parts, which all ended together."""
_NUMBERED = re.compile(r"[ac]\d{1,5}(?:\.\d+)*|start")
_COMMIT = re.compile(r"[0-9a-f]{4,64}")
_LOOSE_OBJECT = re.compile(r"objects/([0-9a-f]{2})/([0-9a-f]{38,62})")
_REFLOG_LINE = re.compile(rb"^[0-9a-f]+ ([0-9a-f]+) [^\t\n]*\t?(.*)$", re.MULTILINE)
_MAKES_A_COMMIT = re.compile(rb"commit|cherry-pick|revert|am\b|rebase \((?!start|finish|abort)|[^:]*: Merge made")


@dataclass(frozen=True)
class RunCommit:
    id: str
    git_dir: str
    action: str
    later_head: str | None
    """Where HEAD was at the end of that action, if it had moved on."""


@dataclass(frozen=True)
class Point:
    timeline: RunTimeline
    moment: int
    kind: Literal["checkpoint", "action", "commit", "time", "end"]
    name: str
    """A checkpoint's or an action's id, a commit's whole id, or a time in ISO 8601."""
    commit: RunCommit | None = None


def find_point(text: str, runs: Iterable[StoredRun]) -> Point:
    """Find a point in some runs, newest first.

    Each has an `a1`, a `c1` and a `start`, so those mean the newest run's.
    """
    timelines: list[RunTimeline] = []
    time = parse_time(text, datetime.now(UTC))
    for run in runs:
        timelines.append(timeline := RunTimeline.read(run))
        if point := _checkpoint(timeline, text) or _action(timeline, text):
            return point
        if point := _commit(timeline, text.lower()):
            return point
        if _NUMBERED.fullmatch(text):
            break
    if time:
        return _time(timelines, time)
    raise _unknown(text, timelines[0])


def end_of(run: StoredRun) -> Point:
    timeline = RunTimeline.read(run)
    return Point(timeline, len(timeline.moments) - 1, "end", "end")


def _checkpoint(timeline: RunTimeline, text: str) -> Point | None:
    """Find a checkpoint. As for a rollback, a label wins over an id, and the newest of that label counts."""
    by_label = (each for each in reversed(timeline.checkpoints) if each.label == text != each.id)
    by_id = (each for each in timeline.checkpoints if each.id == text)
    found = next(by_label, None) or next(by_id, None)
    return Point(timeline, found.moment, "checkpoint", found.id) if found else None


def _action(timeline: RunTimeline, text: str) -> Point | None:
    id = found[1] if (found := _ACTION.fullmatch(text)) else ""
    if id in timeline.actions:
        return Point(timeline, timeline.actions[id], "action", id)
    if id in timeline.begun:
        raise TakebackError("in_progress", f"Action {id} has not ended, so there is no state after it yet.")
    return None


def _time(timelines: list[RunTimeline], time: datetime) -> Point:
    """Find the last moment before a time, in whichever run has that."""
    before = [
        (moment.at, index, number)
        for number, timeline in enumerate(timelines)
        for index, moment in enumerate(timeline.moments)
        if moment.at <= time.timestamp() and (moment.stores_files or moment.transaction)
    ]
    if not before:
        first = min((moment.at for timeline in timelines for moment in timeline.moments), default=None)
        began = f" The first snapshot is from {shown_time(first)}: `--at start` has it." if first else ""
        raise TakebackError("unknown_point", f"Nothing had been stored by {shown_time(time.timestamp())}.{began}")
    newest = max(before)[2]
    index = max(index for _, index, number in before if number == newest)
    return Point(timelines[newest], index, "time", time.astimezone().isoformat())


def shown_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).astimezone().isoformat(" ", "seconds")


def _commit(timeline: RunTimeline, prefix: str) -> Point | None:
    if not _COMMIT.fullmatch(prefix):
        return None
    found: dict[str, RunCommit] = {}
    with Blobs(timeline.run.home) as blobs:
        for action, index in timeline.actions.items():
            side = timeline.moments[index].side
            if side and side[1] == "after":
                with suppress(Damaged):
                    for commit in _commits_in(Changeset.load(blobs, side[0]), action, prefix):
                        found.setdefault(commit.id, commit)
    if len(found) > 1:
        raise TakebackError("unknown_point", f"{prefix} could mean {some(found)}. Give more of the commit's id.")
    return next((Point(timeline, timeline.actions[c.action], "commit", c.id, c) for c in found.values()), None)


def _commits_in(changeset: Changeset, action: str, prefix: str) -> Iterator[RunCommit]:
    """Yield the commits with that prefix which an action made.

    The reflog tells of a commit that git has packed at once, and its object of one that has no reflog.
    """
    loose = []
    for git_dir, names in repositories(changeset).items():
        log = changeset.changes.get(f"{git_dir}/logs/HEAD")
        if log:
            old, new = (_reflog(changeset.blobs, side) for side in log)
            added = [(id.decode(), message) for id, message in new if (id, message) not in old]
            for id, message in added:
                if id.startswith(prefix) and _MAKES_A_COMMIT.match(message):
                    last = new[-1][0].decode()
                    yield RunCommit(id, git_dir, action, None if last == id else last)
        for name in names:
            found = _LOOSE_OBJECT.fullmatch(name)
            if found and (id := found[1] + found[2]).startswith(prefix):
                before, after = changeset.changes[f"{git_dir}/{name}"]
                if before is None and _is_commit(changeset.blobs, after):
                    loose.append(RunCommit(id, git_dir, action, None))
    yield from loose


def _reflog(blobs: Blobs, entry: Entry | None) -> list[tuple[bytes, bytes]]:
    return _REFLOG_LINE.findall(stored_bytes(blobs, entry)) if entry and entry.kind == FILE else []


def _is_commit(blobs: Blobs, entry: Entry | None) -> bool:
    if entry and entry.kind == FILE:
        with suppress(zlib.error):
            return zlib.decompressobj().decompress(next(stored_chunks(blobs, entry)), 7) == b"commit "
    return False


def _unknown(text: str, timeline: RunTimeline) -> TakebackError:
    named = (f"{c.id} ({c.label})" if c.label not in (None, c.id) else c.id for c in reversed(timeline.checkpoints))
    count = len(timeline.begun)
    actions = f" Its actions go up to a{count}." if count else " It has no actions."
    reason = (
        f"{clean(text, 200)} is no checkpoint, action or commit of run {timeline.run.spec.run_id}, and no time. "
        f"Its newest checkpoints are {some(named, 8) or 'none'}.{actions} A time looks like {EXAMPLES}."
    )
    return TakebackError("unknown_point", clean(reason, 2000))
