"""A step's effects as files in a temporary home, and as the entries that travel with its run.

Each kind of effect works on files: a log, blobs, and notes of how far a revert has got. A worker makes those from the
entries for one piece of work, and sends on what changes. So no kind has to know where its step is kept.
"""

import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.contract.names import LOG_REF
from takeback.contract.plugin.step_entries import EFFECT
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.revert.step_places import BLOB
from takeback.store.blobs import pins
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.runs import effect_log
from takeback.store.runs.effect_log import StoredEffect
from takeback.store.runs.stored_run import KEY
from takeback.store.secrets.step_vault import StepVault
from takeback.store.system.atomic_files import write_file

FILE, SECRET = "file/", "secret/"
_NOTES = ("effects", "reverted", "deliveries.json")
"""What a later revert or delivery needs of a step's folder, besides its log."""
_NOTE_NAME = re.compile(r"(?:effects|reverted)(?:/(?!\.\.?(?:/|$))[^/\0]+)+|deliveries\.json")
_PREFIX = "takeback-step-"
_LEFT_AFTER = 24 * 3600


def temporary_home() -> Home:
    _remove_those_of_dead_workers()
    return Home(Path(tempfile.mkdtemp(prefix=_PREFIX)))


@cache
def _remove_those_of_dead_workers() -> None:
    """Go by age, since a worker in another container may share the folder."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if max(each.lstat().st_mtime for each in (path, *path.rglob("*"))) < time.time() - _LEFT_AFTER:
                shutil.rmtree(path, ignore_errors=True)


@dataclass
class Unsent:
    """What has changed in a working copy, in the order in which it must be written."""

    entries: dict[str, bytes | None] = field(default_factory=dict)
    log_offset: int = 0


class WorkingCopy:
    def __init__(self, recorder: EffectRecorder, vault: StepVault) -> None:
        self._recorder, self._vault = recorder, vault
        self._sent: dict[str, bytes] = {}
        """Of a blob, only the name."""
        self._effect_names: dict[str, str] = {}
        self._latest = 0
        self._log_offset = 0

    def fill(self, entries: Mapping[str, bytes]) -> None:
        recorder = self._recorder
        self._sent = {name: b"" if name.startswith(BLOB) else data for name, data in entries.items()}
        try:
            for name, data in sorted(entries.items()):
                if name.startswith(EFFECT):
                    self._log(name, StoredEffect(id="", ref="", **json.loads(data)))
                elif name.startswith(SECRET):
                    self._vault.take(name.removeprefix(SECRET), data)
                elif name.startswith(FILE) and _NOTE_NAME.fullmatch(path := name.removeprefix(FILE)):
                    write_file(recorder.folder / path, data, durable=False)
        except (ValueError, TypeError, KeyError):
            raise TakebackError("store_damaged", "What this step journaled is damaged.") from None
        if contents := [data for name, data in entries.items() if name.startswith(BLOB)]:
            with Blobs(recorder.home) as blobs:
                blobs.put_many(contents)
                blobs.commit()

    def unsent(self, under: Sequence[Path] | None, in_clear: Callable[[StoredEffect], StoredEffect] | None) -> Unsent:
        """Collect the changes, with only the notes `under` these paths if given. `in_clear` leaves all blobs out."""
        log = self._recorder.log
        with log.transaction() as transaction:
            end = transaction.offset
            effects = effect_log.changed_since(log, self._log_offset)
        found: dict[str, bytes | None] = {} if in_clear else dict(self.unsent_blobs())
        encoded = {}
        for stored in map(in_clear, effects) if in_clear else effects:
            fields = {name: value for name, value in vars(stored).items() if name not in ("id", "ref")}
            encoded[self._name_of(stored)] = json.dumps(fields, separators=(",", ":")).encode()
        for name, entry in list(self._vault.entries.items()):
            if not in_clear or any(name.encode() in each for each in encoded.values()):
                found[SECRET + name] = entry
        found |= encoded
        found |= self._notes([self._recorder.folder / name for name in _NOTES] if under is None else under)
        return Unsent({name: data for name, data in found.items() if data != self._sent.get(name)}, end)

    def unsent_blobs(self) -> Iterator[tuple[str, bytes]]:
        if digests := [each for each in self._pinned() if BLOB + each.hex() not in self._sent]:
            with Blobs(self._recorder.home) as blobs:
                yield from ((BLOB + digest.hex(), blobs.get(digest)) for digest in digests)

    def mark_sent(self, unsent: Unsent) -> None:
        self._log_offset = unsent.log_offset
        for name, data in unsent.entries.items():
            if data is None:
                self._sent.pop(name, None)
            else:
                self._sent[name] = b"" if name.startswith(BLOB) else data

    def abandon_blobs(self) -> None:
        """Never send the blobs that are unsent, because their effect was refused."""
        self._sent |= {BLOB + digest.hex(): b"" for digest in self._pinned()}

    def remove(self) -> None:
        shutil.rmtree(self._recorder.home.path, ignore_errors=True)
        self._log_offset = 0
        self._sent = {name: data for name, data in self._sent.items() if not name.startswith(FILE)}

    def _pinned(self) -> list[bytes]:
        with suppress(FileNotFoundError), (self._recorder.folder / pins.FILE_NAME).open("rb") as file:
            return list(dict(pins.in_lines(file)))
        return []

    def _log(self, name: str, stored: StoredEffect) -> None:
        if not re.fullmatch(KEY, stored.key):
            raise ValueError(stored.key)
        self._effect_names[stored.key] = name
        self._latest = max(self._latest, int(name.removeprefix(EFFECT).partition("-")[0]))
        with self._recorder.log.transaction() as log:
            log.durable = False
            log.state.actions += 1
            id = f"a{log.state.actions}"
            effect_log.revise(log, replace(stored, id=id, ref=f"{LOG_REF}{log.offset}:{id}"))
        self._log_offset = log.offset

    def _name_of(self, stored: StoredEffect) -> str:
        """Names sort as the effects happened, also where the clock of a later attempt's worker is behind."""
        if stored.key not in self._effect_names:
            self._latest = max(self._latest + 1, time.time_ns() // 1000)
            self._effect_names[stored.key] = f"{EFFECT}{self._latest:017}-{stored.key}"
        return self._effect_names[stored.key]

    def _notes(self, under: Sequence[Path]) -> dict[str, bytes | None]:
        folder = self._recorder.folder
        found: dict[str, bytes | None] = {}
        for top in under:
            for path in [top] if top.is_file() else (Path(at, file) for at, _, files in os.walk(top) for file in files):
                name = path.relative_to(folder).as_posix()
                if _NOTE_NAME.fullmatch(name) and not name.endswith(("lock", ".tmp")):
                    with suppress(FileNotFoundError):
                        found[FILE + name] = path.read_bytes()
        tops = tuple(f"{FILE}{top.relative_to(folder).as_posix()}/" for top in under)
        return found | {name: None for name in self._sent if name not in found and f"{name}/".startswith(tops)}
