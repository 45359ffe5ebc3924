"""The tool calls that an interactive agent has open, and which changes are theirs.

A person works beside such an agent, and the agent does not report every end. So a change is the calls' only where
there is reason to think so. Where it could be either's, it is recorded as doubtful, and reverted only by force.
"""

import os
import sys
import time
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from takeback.store.runs.log import LogState
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.trees import FOLDER, kind_of
from takeback.store.system.paths import is_within
from takeback.store.system.process_id import identify, is_alive, pid_of
from takeback.store.system.processes import children_of, with_descendants, write_fingerprint

if TYPE_CHECKING:
    from takeback.effects.files.changeset import Changeset

SECOND = 10**9
NEVER = 2**63
_STARTING, _SEEN_LASTS = SECOND, SECOND // 2
"""How long a call is taken to be at work after it began, and after its processes were last seen."""
HOOK_MARK = "supervision/attached/hook.py"
"""What the hook's command line has in it, in every agent's settings."""


@dataclass
class OpenCall:
    """A tool call whose changes have not been recorded yet.

    Times are nanoseconds since the epoch, as files have them.
    """

    id: str
    conversation: str
    label: str
    began: int
    agent: str | None = None
    """The agent's process."""
    subagent: str | None = None
    paths: list[str] | None = None
    """All that it can write, if that is known."""
    is_shell: bool = False
    cwd: str | None = None
    older: list[int] = field(default_factory=list)
    """The agent's children from before it."""
    transcript: tuple[str, int, str] | None = None
    """The file in which its result will stand, from which offset on, and under which id."""
    idle: tuple[int, int] | None = None
    """From when to when it waited for the person's approval."""
    listener: str | None = None
    """The process that watches for that approval."""
    meanwhile: tuple[str, int] | None = None
    """A snapshot from that wait, and when it was taken."""
    until: int | None = None
    """When it ended, if that is known."""
    outcome: str | None = None
    """It is over, and waits for the calls that it overlaps."""
    formatters: list[str] = field(default_factory=list)
    """The user's own hooks after it, which it waits for too."""
    traced_from: int | None = None
    """Where the tracer's record stood when its command was about to start under a tracer."""

    def processes(self) -> list[str]:
        """List what the agent has started since the call began, apart from takeback's own hooks and commands."""
        theirs = (pid for pid in self._newer_children() if not _runs(pid, _is_our_hook, _is_our_command))
        return [process for pid in theirs if (process := identify(pid))]

    def _newer_children(self) -> list[int]:
        if not (self.agent and is_alive(self.agent)):
            return []
        return [pid for pid in children_of(pid_of(self.agent)) if pid not in self.older]

    @property
    def waits_for_takeback(self) -> bool:
        return self.is_shell and any(_runs(pid, _is_our_command) for pid in self._newer_children())

    @property
    def awaits_approval(self) -> bool:
        """Whether it waits for the person's approval, as far as anyone has seen. A call that ends so was denied."""
        return self.idle is not None and self.idle[1] == NEVER

    @property
    def is_unwatched(self) -> bool:
        """Whether nobody watches for its approval any more, so that it may have been approved, and have run."""
        return self.awaits_approval and self.is_shell and not is_alive(self.listener)

    def started_at(self) -> int | None:
        """Return when the call's command started, to within a second, if it is running."""
        import psutil

        started = (pid for pid in self._newer_children() if not _runs(pid, _is_our_hook))
        pids = [pid for pid in started if identify(pid)]
        with suppress(psutil.Error):
            return min((int(psutil.Process(pid).create_time() * SECOND) for pid in pids), default=None)
        return time.time_ns()

    def sure_until(self, seen: int) -> int:
        """Return until when changes are surely this call's, given when its processes were last `seen`."""
        if self.is_at_work:
            return NEVER
        return self.idle[0] if self.idle and self.is_unwatched else self.until or max(self.began + _STARTING, seen)

    @property
    def is_at_work(self) -> bool:
        return self.is_shell and self.outcome is None and bool(self.processes())


@dataclass
class HookState:
    """What an interactive agent's hooks have reported. It is stored as the log state's `hooked`."""

    agents: dict[str, str] = field(default_factory=dict)
    """The process of each conversation that has not ended."""
    calls: list[OpenCall] = field(default_factory=list)
    background: list[str] = field(default_factory=list)
    """Processes that a call has left running."""
    background_label: str = ""
    footprint: float = 0
    """Their `write_fingerprint` when changes were last recorded."""

    @classmethod
    def of(cls, state: LogState) -> "HookState":
        fields: dict[str, Any] = state.hooked or {}
        return cls(**{**fields, "calls": [OpenCall(**call) for call in fields.get("calls", ())]})

    def save(self, state: LogState) -> None:
        state.hooked = asdict(self)
        for call in state.hooked["calls"]:  # Without it, a listener that an earlier release started can read the call.
            if call["traced_from"] is None:
                del call["traced_from"]

    @property
    def live(self) -> dict[str, str]:
        return {conversation: agent for conversation, agent in self.agents.items() if is_alive(agent)}

    @property
    def background_slept(self) -> bool:
        return all(map(is_alive, self.background)) and write_fingerprint(self.background) == self.footprint

    def sure_until(self, run: StoredRun) -> int:
        """Return until when changes are surely the calls'. Later ones may be the person's."""
        seen = 0
        with suppress(FileNotFoundError):
            seen = (run.folder / "alive").stat().st_mtime_ns + _SEEN_LASTS
        return max((call.sure_until(seen) for call in self.calls), default=0)

    def is_sure(self, run: StoredRun) -> bool:
        """Whether all that has changed by now is surely the calls'."""
        return time.time_ns() < self.sure_until(run) + _SEEN_LASTS

    def beside_revert(self) -> "HookState":
        """Return the state without the call that has asked for the revert, and only waits for it."""
        return replace(self, calls=[call for call in self.calls if not call.waits_for_takeback])

    def own_changes(self, changeset: "Changeset", run: StoredRun, in_doubt: bool = False) -> "Changeset":
        """Keep the changes that the calls may have made, and mark the ambiguous ones.

        All are `in_doubt` where a person or a revert had the right to write at the same time.
        """
        if not changeset.changes:
            return changeset
        changed_at = {path: _changed_at(path) for path in changeset.changes}
        own = {path for path, at in changed_at.items() if any(_may_have_written(c, path, at) for c in self.calls)}
        sure_until = self.sure_until(run)
        doubtful = {path for path in own if in_doubt or changed_at[path] > sure_until}
        if not self.background_slept:
            doubtful |= changeset.changes.keys() - own
        # A folder goes only when it is empty, and has to come back before what was in it.
        folders = {path for path in doubtful if kind_of(next(filter(None, changeset.changes[path][::-1]))) == FOLDER}
        return replace(changeset.only(own | doubtful), doubtful=frozenset(doubtful - folders))

    def writers_of(self, changeset: "Changeset") -> list[OpenCall]:
        """List the calls that may have made these changes. A file that a call has named is taken to be that call's."""
        if len({call.conversation for call in self.calls}) < 2:
            return self.calls
        writers: dict[str, OpenCall] = {}
        for path in changeset.changes:
            able = [call for call in self.calls if _may_have_written(call, path, _changed_at(path))]
            writers |= {call.id: call for call in [call for call in able if call.paths] or able}
        return list(writers.values())

    @property
    def may_reach_databases(self) -> bool:
        ran = (call for call in self.calls if call.paths is None and (call.is_unwatched or not call.awaits_approval))
        return any(ran) or not self.background_slept


def _may_have_written(call: OpenCall, path: str, at: int) -> bool:
    was_awaiting_approval = call.idle and call.idle[0] < at < call.idle[1]
    if was_awaiting_approval and not call.is_unwatched:
        return False
    return call.paths is None or any(is_within(_folded(named), _folded(path)) for named in call.paths)


def _folded(path: str) -> str:
    """Normalise a path for comparison. On macOS a file answers to other spellings of its name."""
    return unicodedata.normalize("NFC", path).casefold() if sys.platform == "darwin" else path


def _changed_at(path: str) -> int:
    """Return when a path last changed. For what is gone, the nearest folder tells."""
    while path:
        with suppress(OSError):
            return os.lstat(path).st_ctime_ns
        path = path.rpartition("/")[0]
    return 0


def _runs(pid: int, *tests: Callable[[list[str]], bool]) -> bool:
    """Whether the command line of a process, or of one under it, passes one of the tests."""
    import psutil

    for each in with_descendants([pid]):
        with suppress(psutil.Error):
            words = psutil.Process(each).cmdline()
            if any(test(words) for test in tests):
                return True
    return False


def _is_our_hook(words: list[str]) -> bool:
    return HOOK_MARK in " ".join(words[:4])


def _is_our_command(words: list[str]) -> bool:
    """Whether it is a `takeback` command, which may be waiting for the very request that looks at it."""
    return "takeback" in map(os.path.basename, words[:2]) or "takeback.control." in " ".join(words[:4])
