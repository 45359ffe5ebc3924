"""Records an effect before its change is made, in the run or the step that the calling code is part of."""

import logging
import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.text import LABEL_LIMIT, MESSAGE_LIMIT, clean
from takeback.effects.agent_calls import authors
from takeback.effects.base.context import Site
from takeback.effects.base.effects_loaded import refuse_unmarked_work
from takeback.store.home import Home
from takeback.store.runs import effect_log
from takeback.store.runs.effect_log import StoredEffect
from takeback.store.runs.log import LOCAL, Encoded, LogState, LogTransaction, RunLog
from takeback.store.runs.stored_run import StoredRun
from takeback.store.secrets.vault import Vault

if TYPE_CHECKING:
    from functools import _lru_cache_wrapper

    from takeback.effects.base.effect import Effect

Tables = Mapping[str, Mapping[str, Any]]
Ending = Literal["ok", "failed", "unknown"]

find_recorder: ContextVar[Callable[[], "EffectRecorder | None"] | None] = ContextVar("takeback.recorder", default=None)
"""Returns the current recorder. It is set around an activity, or a tool of the MCP server."""
worker_tables: ContextVar[Tables | None] = ContextVar("takeback.tables", default=None)
"""The plugin's policy, for an activity that is no part of a run."""


class EffectRecorder:
    """Writes effects to the log of one run or one step."""

    run: StoredRun | None = None
    """None for a workflow's step."""

    def __init__(self, home: Home, folder: Path, environment: Mapping[str, str], tables: Tables) -> None:
        self.home = home.on_behalf_of(folder)
        self.folder = folder
        self._tables = tables
        self.log = RunLog(folder / "log")
        self.vault = Vault(folder, environment)
        self.effects_folder = folder / "effects"

    @cached_property
    def local(self) -> Self:
        """The same recorder, except that what is stored through it reaches no shared store."""
        same = copy(self)
        folder = self.folder / LOCAL
        same.home = self.home.on_behalf_of(folder)
        same.effects_folder = folder / "effects"
        return same

    def settings(self, table: str) -> Mapping[str, Any]:
        """Return a table of the policy. Raises if that table is unusable."""
        found = self._tables.get(table, {})
        if names.UNUSABLE in found:
            raise TakebackError("bad_policy", found[names.UNUSABLE])
        return found

    def new_site(self) -> Site:
        """Make a site with a fresh key, for an effect that needs its key before it begins."""
        return Site(self, os.urandom(16).hex())

    def begin(self, effect: "Effect", label: str, site: Site | None = None) -> "OpenEffect":
        """Journal a change that is about to be made. If this raises, it must not be made."""
        site = site or self.new_site()
        self._prepare(effect)
        label = self.clean(label, LABEL_LIMIT)
        fields = self.fields_of(effect, encoded=True)
        with self.log.transaction() as log:
            self._admit(log.state)
            stored = effect_log.begin(log, label, site.key, fields)
            authors.attribute(log)
            authors.attribute_to_this_process(log)
        return OpenEffect(self, site, stored)

    def add(self, log: LogTransaction, effect: "Effect", label: str, key: str, found: bool = False) -> StoredEffect:
        stored = effect_log.begin(log, self.clean(label, LABEL_LIMIT), key, {**self.fields_of(effect), "found": found})
        authors.attribute(log)
        return stored

    def add_done(
        self,
        log: LogTransaction,
        effect: "Effect",
        label: str,
        outcome: Ending = "ok",
        doubtful: bool = False,
        found: bool = False,
    ) -> None:
        """Journal an effect that has already ended, within a transaction that the caller holds."""
        stored = self.add(log, effect, label, self.new_site().key, found)
        effect_log.end(log, replace(stored, outcome=outcome, doubtful=doubtful))

    def take_repeat(self, is_same: Callable[[StoredEffect], bool]) -> StoredEffect | None:
        """Return a like effect that an earlier attempt at this step has made already. Each is returned once."""
        return None

    def note_revised(self) -> None:
        """Called once the log has more about an effect that has begun."""
        return None

    def check_travels(self, redacted: str, needs_reply: bool = False) -> None:
        """Raise if another worker could not resolve a text's references, or a secret that the reply is to give."""
        return None

    def keep_notes(self, folder: Path) -> None:
        """Send an effect's folder on, if another worker may have to go on from it."""
        return None

    def fetch_shared(self, path: Path) -> None:
        """Bring a file that other steps' reverts may have written into the home, if they worked in another."""
        return None

    def check_gate(self) -> None:
        """Raise if the gate is closed, as `begin` would."""
        self._admit(self.log.state())

    def notice(self, text: str) -> None:
        with self.log.transaction() as log:
            log.add("noticed", text=self.clean(text))

    def clean(self, text: str, limit: int = MESSAGE_LIMIT) -> str:
        return self._clean(text, limit) if len(text) <= limit else self._clean.__wrapped__(text, limit)

    def fields_of(self, effect: "Effect", encoded: bool = False) -> dict[str, Any]:
        why, due = effect.irreversible, effect.due
        return {
            "kind": effect.kind,
            "data": (encoded and _encoded(effect)) or effect.model_dump(mode="json"),
            "summary": self.clean(effect.summary),
            "irreversible": why and self.clean(why),
            "due": due and due.isoformat(),
            "alters_schema": effect.alters_schema,
        }

    @cached_property
    def _clean(self) -> "_lru_cache_wrapper[str]":
        """`clean` with a cache. Labels and summaries repeat, and looking for secrets in them is slow."""
        return lru_cache(64)(partial(clean, secrets=self.vault.secrets()))

    def _prepare(self, effect: "Effect") -> None:
        return None

    def _admit(self, state: LogState) -> None:
        return None


class RunRecorder(EffectRecorder):
    """The recorder of a run. It refuses effects while the run's gate is closed."""

    run: StoredRun

    def __init__(self, run: StoredRun) -> None:
        super().__init__(run.home, run.folder, run.spec.environment, run.spec.effects)
        self.run = run
        self._lacks_environment = run.attached
        self._loaded: set[str] = set()

    def _prepare(self, effect: "Effect") -> None:
        if effect.kind not in self._loaded:
            from takeback.effects.base import registry

            registry.load(effect.kind)
            self._loaded.add(effect.kind)
        if self._lacks_environment and self.log.state().gate == "open":
            self.vault.adopt(os.environ)
            self._lacks_environment = False

    def _admit(self, state: LogState) -> None:
        run = f"Run {self.run.spec.run_id}"
        if state.gate == "held":
            raise TakebackError("taken_over", f"{run} is taken over by a person, so nothing was done.")
        if state.gate == "closed":
            raise TakebackError("closed", f"{run} records nothing more, so nothing was done.")
        is_running = state.phase == "running" and not state.stopping
        if not (self.run.attached or is_running):
            raise TakebackError("stopped", f"{run} has stopped or ended, so nothing was done.")


class OpenEffect:
    """An effect in flight. As a context manager it ends well, or with an unknown outcome at an exception."""

    def __init__(self, recorder: EffectRecorder, site: Site, stored: StoredEffect) -> None:
        self._recorder = recorder
        self.site = site
        self._stored = stored

    @property
    def action_id(self) -> str:
        return self._stored.id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.end("unknown" if kind else "ok")

    def revise(self, effect: "Effect") -> None:
        """Store what has been learned since, such as the id of what was made."""
        self._stored = replace(self._stored, **self._recorder.fields_of(effect))
        with self._recorder.log.transaction() as log:
            effect_log.revise(log, self._stored)
        self._recorder.note_revised()

    def end(self, outcome: Ending = "ok", effect: "Effect | None" = None, durable: bool = True) -> None:
        """Record the outcome, unless that has been done.

        It need not be `durable` if the effect can find its own outcome out.
        """
        stored = replace(self._stored, **self._recorder.fields_of(effect)) if effect else self._stored
        self._end(stored.ended(outcome), durable)

    def nothing_changed(self, outcome: Ending = "failed") -> None:
        """End it as one that is certain to have left nothing to take back."""
        self._end(replace(self._stored, outcome=outcome, empty=True), durable=True)

    def only_audit(self, outcome: Ending, effect: "Effect") -> None:
        """End it with nothing of its own to take back, but keep its summary in the log."""
        ended = replace(self._stored, outcome=outcome, empty=True, **self._recorder.fields_of(effect))
        self._end(ended, durable=True, audited=True)

    def _end(self, ended: StoredEffect, durable: bool, audited: bool = False) -> None:
        if self._stored.outcome == "running":
            with self._recorder.log.transaction() as log:
                log.durable = durable
                effect_log.end(log, ended, audited)
            self._stored = ended
            self._recorder.note_revised()


def _encoded(effect: "Effect") -> Encoded | None:
    """Encode a SQL effect directly as JSON, where speed counts.

    Pydantic's JSON would lose another kind's infinite number. The log is ASCII.
    """
    if not effect.kind.startswith("sql."):
        return None
    try:
        text = effect.model_dump_json()
    except ValueError:  # A name that is not UTF-8.
        return None
    return Encoded(text) if text.isascii() else None


def current() -> EffectRecorder | None:
    """Return the recorder of the calling code, or None outside a run, where a change is made unrecorded.

    Ask at each change: one client may serve many runs.
    """
    if find := find_recorder.get():
        return find()
    refuse_unmarked_work()
    return _of_launch(os.environ.get(names.HOME_VARIABLE), os.environ.get(names.LAUNCH_VARIABLE))


@cache
def _of_launch(home: str | None, key: str | None) -> EffectRecorder | None:
    if home and key:
        return RunRecorder(StoredRun(Home(Path(home)), key))
    logging.getLogger("takeback").warning("This is no part of a takeback run, so its changes are not journaled.")
    return None


def record(effect: "Effect", label: str) -> OpenEffect:
    """Journal an effect of your own kind, before you make its change: `with takeback.record(effect, label): …`."""
    recorder = current()
    if recorder is None:
        reason = "There is no run to journal this in. Use `takeback run`, or an activity of a recoverable workflow."
        raise TakebackError("no_run", reason)
    return recorder.begin(effect, label)
