"""Collect the values that are known to be a run's secrets, so that they can be redacted."""

import os
import shlex
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.payload_redaction import redacted_entries
from takeback.contract.policy.placeholders import REFERENCE
from takeback.contract.secrets.names import is_recognisable, longest_first, named_strings, secrets_in, secrets_of
from takeback.contract.secrets.patterns import values_by_pattern
from takeback.store.blobs.store import Blobs
from takeback.store.runs.closed_marker import closed_at
from takeback.store.runs.log import parse_line
from takeback.store.secrets import seen
from takeback.store.secrets.digests import SecretDigests
from takeback.store.secrets.files import MOST_ENTRIES_ON_DISK, SnapshotSecrets, known_from_file, secrets_on_disk
from takeback.store.secrets.vault import Vault
from takeback.store.system.atomic_files import read_hint

if TYPE_CHECKING:
    from takeback.store.runs.stored_run import RunSpec, StoredRun

MOST_SNAPSHOTS = 1000
"""How many snapshots are read at once, besides the first."""
_RUNS_REMEMBERED = 64


def secrets_in_spec(spec: "RunSpec") -> set[str]:
    """Return the secrets in a run's variables, its policy, its command and its task."""
    found = set(secrets_in(spec.environment))
    commands = [spec.command, spec.notify.command]
    confidential = [("webhook", spec.notify.webhook or "")]
    if job := spec.job:
        commands += [[job.task], job.arguments]
        for agent in job.agents.values():
            commands += [agent.command, agent.args, *(provider.args for provider in agent.providers.values())]
            confidential += agent.env.items()
            confidential += (item for provider in agent.providers.values() for item in provider.env.items())
    for words in commands:
        found.update(value for text in (shlex.join(words), *words) for value in values_by_pattern(text))
    for name, value in confidential:
        found.update(_in_setting(name, value, spec, confidential=True))
    for name, value in named_strings(spec.effects):
        found.update(_in_setting(name, value, spec, confidential=False))
    return found


def _in_setting(name: str, value: str, spec: "RunSpec", confidential: bool) -> Iterator[str]:
    """Yield the secrets in a setting, and in the variables that it refers to, whose own names may say nothing."""
    for variable in REFERENCE.findall(value):
        yield from secrets_of(name, spec.environment.get(variable, ""), confidential)
    if not REFERENCE.search(value):
        yield from secrets_of(name, value, confidential)
        yield from values_by_pattern(value)


def secrets_in_store(run: "StoredRun") -> set[str]:
    """Return the secrets in a run's spec, its vault and its agent's messages, and those that it has seen."""
    found = secrets_in_spec(run.spec) | seen.read(run.folder)
    with suppress(TakebackError):  # A damaged file must not keep the run from being closed.
        found.update(filter(is_recognisable, Vault(run.folder, {}).secrets()))
    for path in (run.folder / "launches" / "messages.json", *run.folder.glob("messages/*.json")):
        found.update(value for _, message in named_strings(read_hint(path)) for value in values_by_pattern(message))
    return found


def note_own_variables(run: "StoredRun") -> None:
    """Tell a run of this process's secret variables. An attached run has no variables of its own."""
    seen.add(run.folder, set(secrets_in(os.environ)) - set(run.spec.environment.values()))


def all_secrets(run: "StoredRun", most_entries: int = MOST_ENTRIES_ON_DISK) -> list[str]:
    """Return the secrets in the store, and in the workspace's secret files as they are now and in the run's snapshots.

    Of each snapshot, it looks at `most_entries` names that it has not seen, nearest to the top first.
    """
    return longest_first(secrets_in_store(run) | _files_of(run.folder, run.spec.workspace, most_entries).secrets(run))


def keep_secrets_hidden(run: "StoredRun") -> None:
    """Keep digests of a run's secrets. Call it before the run forgets them. It can be repeated."""
    if closed_at(run.folder):
        return
    with suppress(OSError):  # On a full disk the run must still close. Its output is then for operators only.
        SecretDigests(run.folder).add(all_secrets(run))
    _files_of(run.folder, run.spec.workspace, MOST_ENTRIES_ON_DISK).forget()


def batches_for_history(run: "StoredRun", offset: int) -> list[Json]:
    """Read the log's next batches, without the secrets that its writers did not know of."""
    batches = run.log.read(offset)
    if any(batch["entries"] for batch in batches):
        batches = redacted_entries(batches, all_secrets(run))
    return batches


class _SecretFiles:
    """The values in a run's secret files, as far as this process has read its log and seen its workspace."""

    def __init__(self, workspace: str, most_entries: int) -> None:
        self._workspace = workspace
        self._snapshots = SnapshotSecrets(workspace, most_entries)
        self._refs: set[str] = set()
        self._offset = 0
        self._secrets: set[str] = set()
        self._lock = threading.Lock()

    def secrets(self, run: "StoredRun") -> set[str]:
        with self._lock:
            self._secrets |= secrets_on_disk(self._workspace)
            with suppress(TakebackError, OSError):  # What is damaged or gone cannot be shown either.
                self._read_new_snapshots(run)
            return set(self._secrets)

    def forget(self) -> None:
        with self._lock:
            self._secrets.clear()
        known_from_file.cache_clear()

    def _read_new_snapshots(self, run: "StoredRun") -> None:
        named, offset = _snapshots_named(run.log.path, self._offset)
        if refs := [ref for ref in named if ref not in self._refs]:
            with Blobs(run.home) as blobs:
                for ref in dict.fromkeys([refs[0], *refs[-MOST_SNAPSHOTS:]]):
                    self._secrets |= self._snapshots.new_in(blobs, ref)
        self._refs.update(refs)
        self._offset = offset


def _snapshots_named(log: Path, offset: int) -> tuple[list[str], int]:
    """Return the snapshots that a log names from an offset on, oldest first, and where the log ends."""
    refs: dict[str, None] = {}
    with log.open("rb") as file:
        file.seek(offset)
        for line in file:
            if line.endswith(b"\n"):
                state = parse_line(log, line[:-1])["head"]
                refs |= dict.fromkeys(state[name] for name in ("snapshot", "baseline") if state.get(name))
                offset += len(line)
    return list(refs), offset


@lru_cache(maxsize=_RUNS_REMEMBERED)
def _files_of(folder: Path, workspace: str, most_entries: int) -> _SecretFiles:
    return _SecretFiles(workspace, most_entries)
