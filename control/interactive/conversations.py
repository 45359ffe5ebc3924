"""Finding or starting the run of an interactive conversation, and remembering which reverts it has been told of."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Self

import psutil

from takeback.control.runs import start
from takeback.effects.agent_calls.open_calls import HookState
from takeback.effects.tracking import revert_status
from takeback.store.home import Home
from takeback.store.policy_files import load_policy
from takeback.store.runs.stored_run import StoredRun, open_attached_runs, runs_around
from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.file_locks import locked
from takeback.store.system.paths import is_within
from takeback.store.system.process_id import is_alive, pid_of
from takeback.supervision.hooks import revert_summary


class InteractiveConversation:
    def __init__(
        self,
        home: Home,
        id: str,
        agent: str,
        workspace: str,
        process: str | None,
        say: Callable[[str], None],
        hook_pid: int | None = None,
    ) -> None:
        self._home = home
        self._id = id
        self._workspace = workspace
        self._say = say
        self._agent = agent
        self._process = process
        self._hook_pid = hook_pid
        self._record = home.store_folder("conversations") / f"{id}.json"
        self._known = read_hint(self._record) or {"run": None, "told": {}}

    @classmethod
    def open_in(cls, home: Home, folder: str, say: Callable[[str], None]) -> Self | None:
        """Return a conversation in this folder whose agent is still alive, though its run may have been closed."""
        for record in home.store_folder("conversations").glob("*.json"):
            live = (read_hint(record) or {}).get("live")
            if live and is_within(folder, live["workspace"]) and is_alive(live["process"]):
                return cls(home, record.stem, say=say, **live)
        return None

    def end(self) -> None:
        if self._known.pop("live", None):
            write_json(self._record, self._known, durable=False)

    @property
    def last_run(self) -> StoredRun | None:
        run = StoredRun(self._home, self._known["run"]) if self._known["run"] else None
        return run if run and run.folder.exists() else None

    def open_run(self) -> StoredRun:
        """Return the conversation's open run: its own, reopened or started if need be, or that of another conversation
        here.
        """
        own = self.last_run
        live = {"agent": self._agent, "workspace": self._workspace, "process": self._process}
        was_live = self._known.get("live") == live
        self._known["live"] = live
        if own and own.log.state().gate != "closed":
            if not was_live:
                write_json(self._record, self._known, durable=False)
            return own
        with locked(self._home.store_folder("attached") / ".starting"):
            self._known = {**(read_hint(self._record) or self._known), "live": live}
            if (own := self.last_run) and own.log.state().gate != "closed":
                return own  # Its hooks and its MCP server have both come for one.
            run = self._shared() or self._reopened(own) or self._started(own)
            self._known["told"].setdefault(run.key, revert_status.since(run, 0)[1])
            self._known["run"] = run.key
            write_json(self._record, self._known)
        return run

    def revert_notice(self, mark_told: bool) -> str:
        """Describe the reverts and redos that the agent has not been told of.

        Each is repeated until `mark_told` is set.
        """
        found = []
        told = dict(self._known["told"])
        for key, offset in told.items():
            more, told[key] = revert_status.since(StoredRun(self._home, key), offset)
            found += more
        if mark_told and told != self._known["told"]:
            self._known["told"] = told
            write_json(self._record, self._known, durable=False)
        return revert_summary.in_words(found)

    def make_newest(self, run: StoredRun) -> None:
        """Make a run the folder's newest again, after a `takeback run` in between, so that a command with no --run
        means it.
        """
        newest = next(runs_around(self._home, run.spec.workspace), None)
        is_hidden_by_ended_run = newest and newest.key != run.key and newest.log.state().phase == "ended"
        if is_hidden_by_ended_run:
            run.register()

    def _shared(self) -> StoredRun | None:
        for run in open_attached_runs(self._home):
            log_state = run.log.state()
            if not is_within(self._workspace, run.spec.workspace) or log_state.gate == "closed":
                continue
            if log_state.gate == "held" or revert_status.under_way(run):
                return run  # A new conversation is no way around that.
            state = HookState.of(log_state)
            if state.live.keys() - {self._id}:
                self._say(f"Another conversation is open in this folder, so this one shares its run {run.spec.run_id}.")
                return run
        return None

    def _reopened(self, own: StoredRun | None) -> StoredRun | None:
        if own is None or own.log.state().hooked is None or not start.reopen(own, self._state):
            return None
        return own

    def _started(self, earlier: StoredRun | None) -> StoredRun:
        workspace = start.workspace_at(self._workspace)
        policy = load_policy(workspace, None)
        spec = replace(start.attached_spec(workspace, policy), label=f"Conversation with {self._agent}")
        with start.new_run(self._home, spec) as run:
            notices = start.take_first_snapshot(run, policy, lambda *_: None, self._state, self._environment)
            start.await_temporal(run, policy.recovery)
        run.register()
        closed = f"Run {earlier.spec.run_id} is closed, so its work can no longer be undone. " if earlier else ""
        self._say(f"{closed}takeback protects this conversation as run {spec.run_id}.")
        self._say(f"Protected: {start.protected_by(run)}.")
        for notice in notices:
            self._say(notice)
        return run

    @property
    def _environment(self) -> dict[str, str]:
        """The variables of the agent and its hook.

        The listener's own is that of whichever hook started it, and an agent may withhold some from its hooks.
        """
        found: dict[str, str] = {}
        for pid in (self._process and pid_of(self._process), self._hook_pid):
            with suppress(psutil.Error, OSError):
                found |= psutil.Process(pid).environ() if pid else {}
        return found

    @property
    def _state(self) -> HookState:
        return HookState(agents={self._id: self._process} if self._process else {})
