"""Setting a new run up in the store, before Temporal hears of it."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from takeback.contract.errors import TakebackError
from takeback.contract.policy.settings import Policy, RecoverySettings
from takeback.contract.secrets.names import longest_first
from takeback.contract.text import LABEL_LIMIT, clean, printable, redact
from takeback.control.runs import first_snapshot
from takeback.effects.agent_calls.open_calls import HookState
from takeback.effects.tracking import overlapping_runs, protection, warnings
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import AgentJob, RunSpec, StoredRun
from takeback.store.secrets.files import secrets_on_disk
from takeback.store.secrets.run_secrets import secrets_in_spec
from takeback.store.snapshots.capture import Progress
from takeback.store.system.atomic_files import read_json, write_json
from takeback.store.system.paths import is_within

if TYPE_CHECKING:
    from takeback.control.client.local import LocalOperator

ATTACHED_LABEL = "Edits in this folder"


def workspace_at(folder: str) -> str:
    path = os.path.realpath(folder)
    if not os.path.isdir(path):
        raise TakebackError("workspace_missing", printable(f"The workspace {folder} is not a folder."))
    return path


def new_run_id(workspace: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", os.path.basename(workspace).lower()).strip("-")[:24].rstrip("-")
    return f"{name or 'run'}-{os.urandom(3).hex()}"


def command_spec(workspace: str, command: list[str], policy: Policy, run_id: str | None, retry_safe: bool) -> RunSpec:
    return _spec(workspace, command, None, policy, run_id, retry_safe)


def _spec(
    workspace: str, command: list[str], job: AgentJob | None, policy: Policy, run_id: str | None, retry_safe: bool
) -> RunSpec:
    environment = _environment_as_given()
    here = os.getcwd()
    if not is_within(here, workspace):
        here = environment["PWD"] = workspace
    umask = os.umask(0)
    os.umask(umask)
    spec = RunSpec(
        run_id=run_id or new_run_id(workspace),
        label="",
        workspace=workspace,
        settings=policy.workspace,
        command=command,
        cwd=here,
        environment=environment,
        umask=umask,
        retry_safe=retry_safe,
        notify=policy.notify,
        effects=policy.effects,
        supervision=policy.supervision,
        job=job,
    )
    return replace(spec, label=_label_of(spec))


def _label_of(spec: RunSpec) -> str:
    secrets = longest_first(secrets_in_spec(spec) | secrets_on_disk(spec.workspace))
    if job := spec.job:
        task = redact(job.task, secrets, 2000)  # While it has its lines, which tell where a value ends.
        return clean(" ".join(f"{job.agent}: {task}".split()), LABEL_LIMIT)
    return clean(shlex.join(clean(word, LABEL_LIMIT, secrets) for word in spec.command[:100]), LABEL_LIMIT)


def agent_spec(workspace: str, job: AgentJob, policy: Policy, run_id: str | None, retry_safe: bool) -> RunSpec:
    return _spec(workspace, [], job, policy, run_id, retry_safe)


def attached_spec(workspace: str, policy: Policy) -> RunSpec:
    return RunSpec(
        run_id=new_run_id(workspace),
        label=ATTACHED_LABEL,
        workspace=workspace,
        settings=policy.workspace,
        notify=policy.notify,
        effects=policy.effects,
    )


@contextmanager
def new_run(home: Home, spec: RunSpec) -> Iterator[StoredRun]:
    """Create a run in the store, and remove it again if it cannot be started."""
    run = StoredRun.create(home, spec)
    try:
        with first_snapshot.announced(run):
            yield run
    except BaseException:
        run.discard()
        raise


def plan_first_launch(run: StoredRun, target: dict[str, object]) -> str:
    """Save the plan of an agent's first launch, and return the permissions that it will have."""
    from takeback.supervision.process.agent_launch import AgentLaunch, save_plan

    save_plan(run, 1, {"target": target})
    return AgentLaunch(run, 1).adapter().permissions()


def take_first_snapshot(
    run: StoredRun,
    policy: Policy,
    progress: Progress,
    hook_state: HookState | None = None,
    environment: Mapping[str, str] | None = None,
    meanwhile: Callable[[], object] | None = None,
) -> list[str]:
    """Lock the workspace and record its state. Returns what the user should know before anything starts."""
    workspace = Workspace(run, first_snapshot.noting(run, progress))
    with run.log.transaction() as log:
        state = log.state
        run.lock("launch").acquire(workspace.roots(state), [state.supervisor])
        workspace.take_first_snapshot(log, meanwhile)
        protection.protect(workspace, log, environment or run.spec.environment or os.environ)
        if state.tracked:
            run.lock("launch").acquire(workspace.roots(state), [state.supervisor])
        if run.attached:
            overlapping_runs.supersede(workspace, state)
        if hook_state:
            hook_state.save(state)
        elif run.attached:
            workspace.start_counting(log)
        for text in (*policy.notices, *warnings.about_installation(workspace.path)):
            log.add("noticed", text=clean(text))
        return [entry["text"] for entry in log.entries if entry["type"] == "noticed"]


def protected_by(run: StoredRun) -> str:
    return protection.summary(run.spec.workspace, protection.targets_of(run.log.state()))


def reopen(run: StoredRun, hook_state: HookState) -> bool:
    """Let a conversation's run, which a later one has superseded, record again. False if it cannot."""
    workspace = Workspace(run)
    with run.log.transaction() as log, run.lock("reading").held(workspace.roots(log.state)):
        state = log.state
        try:
            workspace.check_in_place(state)
        except TakebackError:
            return False
        if state.hooked is None:
            return False
        protection.follow_project(workspace, log)
        overlapping_runs.supersede(workspace, state)
        state.gate = "open"
        state.lent = []
        hook_state.save(state)
    run.register()
    return True


def await_temporal(run: StoredRun, recovery: RecoverySettings) -> None:
    """Mark a run as waiting for its workflow, which is started when that is possible. It records from now on."""
    write_json(run.unstarted, asdict(recovery))


def awaits_temporal(run: StoredRun) -> bool:
    return run.unstarted.exists()


async def start_awaited(operator: "LocalOperator", run: StoredRun) -> None:
    if recovery := read_json(run.unstarted):
        await operator.start(run, RecoverySettings(**recovery))
        run.unstarted.unlink(missing_ok=True)


def give_up(run: StoredRun) -> None:
    """Close a run in the store, because its workflow has gone."""
    with run.log.transaction() as log:
        log.state.gate = "closed"
        log.state.snapshot = None
        log.state.hooked = None
    run.stop_attaching()


def _environment_as_given() -> dict[str, str]:
    """Return the environment that this process was started with.

    Python sets LC_CTYPE for itself when the locale is C. The command should not see that.
    """
    environment = dict(os.environ)
    if sys.platform == "linux":
        with suppress(OSError):
            original = dict(item.partition(b"=")[::2] for item in Path("/proc/self/environ").read_bytes().split(b"\0"))
            environment.pop("LC_CTYPE", None)
            if b"LC_CTYPE" in original:
                environment["LC_CTYPE"] = os.fsdecode(original[b"LC_CTYPE"])
    return environment
