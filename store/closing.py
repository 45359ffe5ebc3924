"""Close a run in the store: remove its credentials, and mark its folder as closed."""

from dataclasses import asdict, replace

from takeback.contract.policy.settings import NotifySettings
from takeback.store.runs import saved_state
from takeback.store.runs.closed_marker import closed_at, note_closed
from takeback.store.runs.stored_run import RunSpec, StoredRun
from takeback.store.secrets import credential_files
from takeback.store.secrets.run_secrets import keep_secrets_hidden
from takeback.store.system.atomic_files import write_json


def close_in_store(run: StoredRun) -> None:
    """Remove all that may hold a credential, and mark the run as closed. It starts and reverts nothing again."""
    keep_secrets_hidden(run)
    run.stop_attaching()
    run.lock("launch").release()
    credential_files.remove_from(run.folder)  # First, since this needs no room on the disk.
    if (saved := saved_state.read(run.folder)) is None or not saved_state.is_closed(saved):
        saved_state.discard(run.folder)
    write_json(run.folder / "spec.json", asdict(_without_credentials(run.spec)))
    note_closed(run.folder, closed_at(run.folder))


def has_credentials(run: StoredRun) -> bool:
    """Whether `close_in_store` would remove anything."""
    return run.spec != _without_credentials(run.spec) or bool(credential_files.files_in(run.folder))


def _without_credentials(spec: RunSpec) -> RunSpec:
    """Strip a spec. The label, which is redacted, stands for the command or the task."""
    job = spec.job and replace(spec.job, task=spec.label, arguments=[], agents={})
    command = [spec.label] if spec.command else []
    return replace(spec, command=command, environment={}, notify=NotifySettings(), job=job, effects={})
