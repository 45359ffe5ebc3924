"""The MCP server's context: its folder, its policy, and the supervised run that it may be inside."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.control.interactive.install.forwarded_variables import drop_unset, needed_variables
from takeback.control.runs.start import workspace_at
from takeback.store.home import Home
from takeback.store.policy_files import load_policy
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.process_id import identify

_SUPERVISORS = ("takeback.supervision.supervisor", "takeback.supervision.agent_supervisor")
_OWN_SETTINGS = ("TAKEBACK_", "TEMPORAL_", "OTEL_")


@dataclass(frozen=True)
class ServerContext:
    folder: str
    policy_file: str | None
    temporal_flags: Mapping[str, str]

    @classmethod
    def find(cls, folder: str, policy_file: str | None, temporal_flags: Mapping[str, str]) -> "ServerContext":
        """Make the context. A bad folder or policy is refused at once, when a person may still be looking."""
        drop_unset()
        server_context = cls(workspace_at(folder), policy_file and os.path.abspath(policy_file), temporal_flags)
        if server_context.policy_file:
            load_policy(server_context.folder, server_context.policy_file)
        _restore_environment()
        return server_context


def _restore_environment() -> None:
    """Take the variables that the agent has withheld from its supervised run. The supervisor is still an ancestor."""
    run = next(filter(None, map(_supervised_by, psutil.Process().parents())), None)
    if run is None:
        return
    names_another_home = os.environ.get(names.HOME_VARIABLE) and Home.locate() != run.home
    if names_another_home or os.environ.get(names.LAUNCH_VARIABLE, run.key) != run.key:
        return
    needed = needed_variables()
    environment = run.spec.environment
    settings = {name: environment[name] for name in environment if name in needed or name.startswith(_OWN_SETTINGS)}
    identity = {names.HOME_VARIABLE: str(run.home.path), names.LAUNCH_VARIABLE: run.key}
    os.environ.update({**settings, **os.environ, **identity, names.RUN_VARIABLE: run.spec.run_id})


def _supervised_by(process: psutil.Process) -> StoredRun | None:
    with suppress(psutil.Error, OSError, TakebackError):
        match process.cmdline():
            case [*_, "-m", module, home, key, _] if module in _SUPERVISORS:
                run = StoredRun(Home(Path(home)), key)
                return run if run.log.state().supervisor == identify(process.pid) else None
    return None
