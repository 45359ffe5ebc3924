"""The recorder of a step whose effects travel with its run, so that any worker can revert and deliver them."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self, TypeVar

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.plugin.step_entries import IN_STORE, SHARED
from takeback.contract.plugin.step_log import StepEffects
from takeback.contract.text import size_text
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Effect
from takeback.effects.base.recorder import OpenEffect, Tables
from takeback.effects.revert import reverter
from takeback.effects.revert.step_places import Changes, StepPlace, as_texts
from takeback.effects.revert.step_recorder import StepRecorder
from takeback.effects.revert.working_copy import WorkingCopy, temporary_home
from takeback.store.runs.effect_log import StoredEffect, base_kind
from takeback.store.secrets.step_vault import StepVault
from takeback.store.system.atomic_files import after_each_write, write_file

T = TypeVar("T")
Signal = Callable[[StepEffects | None, Mapping[str, str | None]], None]
"""Tells the run what is in effect, if that is given, and changes the step's entries. It raises if it cannot."""

MOST_IN_HISTORY = 256_000
"""How many bytes of one step's effects a history takes."""
_LARGEST_SIGNAL = 1_000_000
_PAUSES = (0.2, 1.0)
_POLICY = "policy"
_SET_STORE = 'RecoveryPlugin(store="s3://BUCKET/PREFIX"), or a folder that they all share'


class NotKept(BaseException):
    """Raised when a revert or a delivery cannot keep its progress.

    It passes every handler, so that the work ends as it would in a crash, and the next attempt takes it up.
    """


class TravellingRecorder(StepRecorder):
    """Works on a temporary copy, and sends each change on before the outside world is touched. Close it after use."""

    vault: StepVault

    def __init__(self, place: StepPlace, tables: Tables, signal: Signal | None = None) -> None:
        super().__init__(temporary_home(), place.key, tables)
        self.place = place
        self.vault = StepVault(os.environ, place.store is not None, place.is_encoded)
        self.knows_earlier_attempts = True
        self._signal = signal
        self._copy = WorkingCopy(self, self.vault)
        self._lock = threading.RLock()
        self._size = sum(map(len, place.in_history.values()))
        self._attempt: str | None = None
        self._fetched: set[str] = set()
        self._fence: Callable[[], None] | None = None

    @classmethod
    def for_attempt(cls, place: StepPlace, tables: Tables, signal: Signal) -> Self:
        """Open it for an attempt at the step, with what earlier attempts have journaled."""
        entries = place.read(with_blobs=False)
        recorder = cls(place, tables, signal)._filled(entries)
        recorder._earlier = recorder.standing()
        return recorder

    @classmethod
    def for_order(cls, place: StepPlace, tables: Tables | None, signal: Signal | None = None) -> Self:
        """Open it with all that every attempt has journaled. With no `tables`, it has those that the step had."""
        place.check_is_whole(entries := place.read(with_blobs=True))
        own = json.loads(entries.get(_POLICY, b"{}")) if tables is None else tables
        return cls(place, own, signal)._filled(entries)

    def _filled(self, entries: Mapping[str, bytes]) -> Self:
        try:
            self._copy.fill(entries)
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        with self._lock:
            self._copy.remove()

    def take_repeat(self, is_same: Callable[[StoredEffect], bool]) -> StoredEffect | None:
        if not self.knows_earlier_attempts:
            reason = (
                "Nothing was done, since an earlier attempt may have done it already. Either the run did not answer, "
                "or takeback's effects were first imported while the step ran: import them at the top of the module."
            )
            raise TakebackError("unreachable", reason)
        return super().take_repeat(is_same)

    def begin(self, effect: Effect, label: str, site: Site | None = None) -> OpenEffect:
        site = site or self.new_site()
        with self._lock:
            try:
                self._check_may_travel(effect, site)
            except TakebackError:
                self._copy.abandon_blobs()
                raise
            is_news = not self._run_knows_of(effect)
            entry = super().begin(effect, label, site)
            try:
                self._send(tells=is_news)
            except TakebackError as error:
                entry.nothing_changed()
                raise TakebackError(error.code, f"Nothing was done, since it cannot be journaled. {error}") from None
        return entry

    def note_revised(self) -> None:
        """Send on what has been learned. The change is made by now, so its caller must not see a failure."""
        try:
            self._send()
        except TakebackError as error:
            logging.getLogger("takeback").warning("How an effect ended is not journaled yet. %s", error)

    def check_travels(self, redacted: str, needs_reply: bool = False) -> None:
        if needs_reply and not (self.place.store or self.place.is_encoded):
            raise self._refusal("it needs a secret from the reply", or_codec=True)
        if self.vault.cannot_travel(redacted):
            reason = (
                "This was not done: taking it back needs a credential that is in no environment variable, so other "
                f"workers would lack it. Put it in a variable that every worker has, or give them {_SET_STORE}."
            )
            raise TakebackError("needs_store", reason)

    def keep_notes(self, folder: Path) -> None:
        if self._fence:
            self._keep([folder])
        elif self._signal:
            self._send([folder])

    def fetch_shared(self, path: Path) -> None:
        if path.name not in self._fetched:
            if (data := self.place.shared(SHARED + path.name)) is not None:
                write_file(path, data, durable=False)
            self._fetched.add(path.name)

    @contextmanager
    def carrying_out(self, fence: Callable[[], None]) -> Iterator[None]:
        """Keep each note of a revert or a delivery before the work goes on.

        `fence` raises once Temporal has given the work to another attempt. That one starts from the notes as they
        are, so whatever follows a note, such as a mail's leaving, is done by one of the two at most.
        """
        self._fence = fence
        with after_each_write(self._keep_note):
            yield
        self._keep(None)

    def _keep_note(self, path: Path) -> None:
        if path.is_relative_to(self.effects_folder):
            self._keep([path])
        elif path.parent.name == "restored":
            self._keep([], {SHARED + path.name: path.read_bytes()})

    def _keep_progress(self, stored: StoredEffect) -> None:
        self._keep([self.effects_folder / stored.key, self.folder / "reverted" / stored.key])

    def _keep(self, under: Sequence[Path] | None, more: Changes | None = None) -> None:
        try:
            self._send(under, more)
        except TakebackError as error:
            raise NotKept(error.reason) from None

    def _send(self, under: Sequence[Path] | None = None, more: Changes | None = None, tells: bool = False) -> None:
        place = self.place
        with self._lock, after_each_write(lambda _: None):
            unsent = self._copy.unsent(under, None if place.store or place.is_encoded else self._in_clear)
            changes = {**unsent.entries, **(more or {})}
            if not (changes or tells):
                return
            overview = self.overview() if tells else None
            attempt = f"{IN_STORE}{os.urandom(8).hex()}" if tells and not self._attempt else None
            if attempt and (http := self._tables.get("http")):  # For a preview. Its rules may hold credentials.
                changes[_POLICY] = json.dumps({"http": {**http, "rules": []}}).encode()
            if self._fence:
                self._fence()
            if place.store:
                first = {attempt: b""} if attempt else {}
                if attempt and place.owner:
                    _patiently(place.note_run)
                _patiently(lambda: place.write_to_store({**first, **changes}))
                if overview:
                    self._tell_run(overview, dict.fromkeys(first, place.store.address))
            else:
                self._tell_run(overview, as_texts(changes))
            self._copy.mark_sent(unsent)
            self._attempt = self._attempt or attempt
            self.told = overview or self.told
            if self._fence:
                self._fence()

    def _tell_run(self, overview: StepEffects | None, entries: Mapping[str, str | None]) -> None:
        signal = self._signal
        assert signal
        size = sum(len(text or "") for text in entries.values())
        if size > _LARGEST_SIGNAL:
            raise self._too_large()
        _patiently(lambda: signal(overview, entries))
        self._size += size

    def _check_may_travel(self, effect: Effect, site: Site) -> None:
        if self.place.store:
            return
        if effect.needs_store:
            raise self._refusal("it needs a command and its variables", or_codec=False)
        sent = effect if self.place.is_encoded else effect.in_clear(site)
        if sent is None:
            raise self._refusal(f"it needs data that must not go in the history in clear ({base_kind(effect.kind)})")
        self.check_travels(text := json.dumps(sent.model_dump(mode="json")))
        size = self._size + len(text)
        for name, data in self._copy.unsent_blobs() if self.place.is_encoded else ():
            if (size := size + len(as_texts({name: data})[name] or "")) > MOST_IN_HISTORY:
                break
        if size > MOST_IN_HISTORY:
            raise self._too_large()
        if not _patiently(self.place.has_room):
            raise self._refusal("it would go in the run's history, which has no room left for that", or_codec=False)

    def _in_clear(self, stored: StoredEffect) -> StoredEffect:
        if stored.empty:
            return replace(stored, data=None)
        effect, site = reverter.load_effect(self, stored)
        if (sent := effect.in_clear(site)) is None:
            why = "what takes it back may not go in the history in clear."
            return replace(stored, data=None, irreversible=stored.irreversible or why)
        return replace(stored, data=sent.model_dump(mode="json"))

    def _too_large(self) -> TakebackError:
        limit = size_text(MOST_IN_HISTORY)
        return self._refusal(f"this step would put more than {limit} in the history", or_codec=False)

    def _refusal(self, why: str, or_codec: bool = True) -> TakebackError:
        codec = " If it is small, a payload codec on the client, or TAKEBACK_ENCRYPTION_KEY, will do." * or_codec
        reason = f"This was not done: to be taken back from any worker, {why}. Give the workers {_SET_STORE}.{codec}"
        return TakebackError("needs_store", reason)


def _patiently(call: Callable[[], T]) -> T:
    for pause in _PAUSES:
        try:
            return call()
        except TakebackError as error:
            if error.code not in ("unreachable", names.STORE_UNREACHABLE):
                raise
            time.sleep(pause)
    return call()
