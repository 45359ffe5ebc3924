"""Recording the secrets that a run's conversations have, in the agent's variables, in prompts and in files."""

from contextlib import suppress

import psutil

from takeback.contract.secrets.names import secrets_in
from takeback.contract.secrets.patterns import values_by_pattern
from takeback.store.runs.stored_run import StoredRun
from takeback.store.secrets import seen
from takeback.store.secrets.files import secrets_on_disk
from takeback.store.system.process_id import pid_of
from takeback.supervision.hooks.payloads import HookEvent

_LONGEST_PROMPT = 100_000


class SecretNotes:
    def __init__(self) -> None:
        self._met: set[tuple[str, str | None]] = set()

    def note_hook(self, run: StoredRun, event: HookEvent, hook_pid: int, agent: str | None) -> None:
        """Record the secrets that a hook brings.

        Call it before the event is journaled, whose label may hold one of them.
        """
        found = set(values_by_pattern(event.prompt[:_LONGEST_PROMPT]))
        is_new = (run.key, agent) not in self._met
        self._met.add((run.key, agent))
        if is_new or event.kind == "prompt":
            # The listener's own variables are those of whichever hook started it, and an agent may withhold some.
            found.update(_in_variables_of(hook_pid), _in_variables_of(pid_of(agent)) if agent else ())
        # In a command's run each hook has a process of its own, to which every agent is new.
        if is_new and (run.attached or event.kind == "prompt"):
            found |= secrets_on_disk(run.spec.workspace)
        if found:
            seen.add(run.folder, found)

    def note_files(self, run: StoredRun) -> None:
        """Record the secrets in the workspace's files. It searches the workspace, so call it when no hook waits."""
        seen.add(run.folder, secrets_on_disk(run.spec.workspace))


def _in_variables_of(pid: int) -> list[str]:
    with suppress(psutil.Error, OSError):
        return secrets_in(psutil.Process(pid).environ())
    return []
