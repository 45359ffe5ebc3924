"""Each run's folder in the store, and the runs of each workspace."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from blake3 import blake3

from takeback.contract.errors import TakebackError
from takeback.contract.policy.settings import (
    AgentSettings,
    NotifySettings,
    ProviderSettings,
    SupervisionSettings,
    WorkspaceSettings,
)
from takeback.store.blobs import pins
from takeback.store.home import Home
from takeback.store.path_locks import PathLock
from takeback.store.runs.log import RunLog
from takeback.store.system.atomic_files import read_json, write_file, write_json
from takeback.store.system.file_locks import locked
from takeback.store.system.worktrees import is_in_nested_worktree

KEY = "[0-9a-f]{32}"
"""The pattern of what names the folder of a run or a step."""


@dataclass(frozen=True)
class AgentJob:
    """What an agent was asked to do, and how to start each agent that may get to do it."""

    agent: str
    task: str
    arguments: list[str]
    agents: dict[str, AgentSettings]

    @classmethod
    def read(cls, fields: dict[str, Any]) -> "AgentJob":
        def settings(agent: dict[str, Any]) -> AgentSettings:
            providers = {name: ProviderSettings(**each) for name, each in agent["providers"].items()}
            return AgentSettings(**{**agent, "providers": providers})

        return cls(**{**fields, "agents": {name: settings(each) for name, each in fields["agents"].items()}})


@dataclass(frozen=True)
class RunSpec:
    """How a run was started, which stays out of the history: its command, its environment and its settings."""

    run_id: str
    label: str
    workspace: str
    settings: WorkspaceSettings = field(default_factory=WorkspaceSettings)
    command: list[str] = field(default_factory=list)
    """Empty for an agent's run, and for an attached one."""
    cwd: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    umask: int = 0o022
    retry_safe: bool = False
    notify: NotifySettings = field(default_factory=NotifySettings)
    supervision: SupervisionSettings | None = None
    job: AgentJob | None = None
    effects: dict[str, dict[str, Any]] = field(default_factory=dict)
    repositories: list[str] = field(default_factory=list)
    """The git folders outside the workspace that hold its history. Other runs may cover them too."""
    git_parts: list[str] = field(default_factory=list)
    """What is left out of those."""

    @property
    def lease(self) -> float:
        return (self.supervision or SupervisionSettings()).lease


class StoredRun:
    """One run's folder in the store, with its spec and its log."""

    def __init__(self, home: Home, key: str, folder: Path | None = None) -> None:
        """Refer to the run with this key. A `folder` is given for one that is still being downloaded."""
        if not re.fullmatch(KEY, key):
            raise TakebackError("unknown_run", f"{key!r} is not the key of a run.")
        self.folder = folder or home.store_folder("runs") / key
        self.home = home.on_behalf_of(self.folder)
        self.key = key
        self.log = RunLog(self.folder / "log")
        self.output = self.folder / "output"
        self.transcript = self.folder / "transcript"

    @classmethod
    def create(cls, home: Home, spec: RunSpec) -> "StoredRun":
        run = cls(home, os.urandom(16).hex())
        pins.start(run.folder)
        write_json(run.folder / "spec.json", asdict(spec))
        return run

    @cached_property
    def spec(self) -> RunSpec:
        fields = read_json(self.folder / "spec.json")
        if fields is None:
            reason = (
                f"This run's files are not in {self.home.path}. Use the machine and home that started it. "
                "If it has closed, `takeback gc` may have dropped them."
            )
            raise TakebackError("not_local", reason)
        tables = {
            "settings": WorkspaceSettings(**{"watch": "folder", **fields["settings"]}),
            "notify": NotifySettings(**fields.get("notify", {})),
            "supervision": SupervisionSettings(**limits) if (limits := fields.get("supervision")) else None,
            "job": AgentJob.read(fields["job"]) if fields.get("job") else None,
        }
        return RunSpec(**{**fields, **tables})

    @property
    def attached(self) -> bool:
        return not (self.spec.command or self.spec.job)

    @property
    def unstarted(self) -> Path:
        """The file that exists while the run waits for its workflow to be started."""
        return self.folder / "unstarted.json"

    @property
    def has_reverted(self) -> bool:
        return (self.folder / "reverts").exists()

    @property
    def is_superseded(self) -> bool:
        """Whether its id has been used again, so that in Temporal it now means another run."""
        return read_json(self._id_marker) not in (None, self.key)

    def lock(self, purpose: str) -> PathLock:
        return PathLock(self.home, self.key, self.spec.run_id, purpose)

    def register(self) -> None:
        """Make it the newest run of its workspace."""
        if self.attached:
            write_file(self._attached_marker, b"")
        write_json(self._id_marker, self.key)
        index = _index(self.home, self.spec.workspace)
        with locked(index.with_suffix(".lock")):
            write_json(index, [*(read_json(index) or []), self.key])

    def stop_attaching(self) -> None:
        self._attached_marker.unlink(missing_ok=True)

    def discard(self) -> None:
        """Forget a run that never started."""
        self.lock("launch").release()
        self.stop_attaching()
        shutil.rmtree(self.folder, ignore_errors=True)

    def replace_spec(self, spec: RunSpec) -> None:
        write_json(self.folder / "spec.json", asdict(spec))
        self.spec = spec

    @property
    def _id_marker(self) -> Path:
        return self.home.store_folder("ids") / _file_name(self.spec.run_id)

    @property
    def _attached_marker(self) -> Path:
        return self.home.store_folder("attached") / self.key


def runs_of(home: Home, workspace: str) -> Iterator[StoredRun]:
    """Yield a workspace's runs, newest first."""
    runs = (StoredRun(home, key) for key in reversed(read_json(_index(home, workspace)) or []))
    return (run for run in runs if run.folder.exists())


def runs_around(home: Home, folder: str, any_worktree: bool = False) -> Iterator[StoredRun]:
    """Yield the runs of the nearest workspace at or above a folder, newest first.

    Those of an outer checkout do not count.
    """
    for workspace in map(str, (Path(folder), *Path(folder).parents)):
        if newest := next(existing := runs_of(home, workspace), None):
            if any_worktree or not is_in_nested_worktree(folder, workspace):
                yield newest
                yield from existing
            return


def newest_called(home: Home, run_id: str) -> StoredRun | None:
    """Find the newest run with this id. Its folder may have been deleted."""
    key = read_json(home.store_folder("ids") / _file_name(run_id))
    return StoredRun(home, key) if key else None


def open_attached_runs(home: Home) -> list[StoredRun]:
    """List the attached runs that are open.

    One that is gone or damaged records nothing, and must not hold up every other run of the home.
    """
    markers = home.store_folder("attached").iterdir()
    runs = (StoredRun(home, marker.name) for marker in markers if not marker.name.startswith("."))
    return [run for run in runs if _is_readable(run)]


def _is_readable(run: StoredRun) -> bool:
    try:
        return bool(run.spec and run.log.state())
    except TakebackError as error:
        if error.code not in ("not_local", "store_damaged"):
            raise
        return False


def _index(home: Home, workspace: str) -> Path:
    return home.store_folder("workspaces") / _file_name(workspace)


def _file_name(text: str) -> str:
    return f"{blake3(os.fsencode(text)).hexdigest(16)}.json"
