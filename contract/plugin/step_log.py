"""The step log: what a workflow's code asked and was told, beside the journal's actions.

Compensations need it, and so does code that starts again after a revert. `trace` is the present pass, in order. A
rewind turns the end of it into the `script`: the calls that the next pass is matched against.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from takeback.contract.model.base import Model
from takeback.contract.model.journal import Action, Segment
from takeback.contract.model.named_signal import NamedSignal
from takeback.contract.plugin.back_off import BackOff, OwedCompensation
from takeback.contract.plugin.declared_steps import DeclaredUndo, RecoverableOptions

Stored = str
"""A value as the user's converter wrote it: JSON, or `!` and a whole payload in base64."""
MAIN = 0
"""The owner of the calls that no handler made."""
NOTES_KEPT = 10
FAILURES_BEFORE_ALERT = 5
"""After so many failed attempts, a step that Temporal still retries needs a person."""


@dataclass(frozen=True)
class StepEffects:
    """What a step has journaled, and is still in effect."""

    kinds: list[str]
    summary: str
    irreversible: str | None = None
    """Why it cannot be taken back, if none of it can."""
    due: str | None = None
    resources: list[str] | None = None
    """What its latest revert has left for later, as resources.py names it. None before a revert."""


@dataclass
class StepRecord:
    """One step. Its id is its action's."""

    id: str
    tool: str
    declared_on: str
    label: str
    key: str
    args: dict[str, Stored]
    owner: int = MAIN
    changes: bool = True
    dispatched: bool = False
    cleared: bool = False
    """A person has approved it, or its `approve` function has said that nobody needs to."""

    undo: DeclaredUndo | None = None
    back_off: BackOff | None = None
    declared_irreversible: bool = False
    declared_journaled: bool = False
    undeclared: bool = False
    """Nothing says what it does, so it never counts as reverted. Never set in a run that release 0.3 began.

    That also holds for a step that is `declared_journaled`, but runs where nothing is journaled.
    """
    effects: StepEffects | None = None
    effects_from: tuple[int, int] = (0, 0)
    """The launch and the attempt of the latest that has reported them."""
    entries: dict[str, str] = field(default_factory=dict)
    """What takes them back, or where that is stored. See step_entries.py."""
    task_queue: str | None = None
    local: bool = False
    timeout: float = 0
    child_id: str | None = None
    child_run: str | None = None
    child_is_run: bool = False
    child_repeats: bool = False
    """It has a retry policy or a cron schedule, so it may be several runs."""

    running: bool = False
    completed: bool = False
    result: Stored | None = None
    value: Stored | None = None
    """The tool's own result, where a framework wraps it."""
    error: str | None = None
    saved: Stored | None = None
    seen: bool = False
    """The code has been given its outcome."""

    held: bool = False
    verdict: Literal["again", "done", "raise"] | None = None
    answer: Stored | None = None
    """With `done`, the JSON that the person gave."""
    replaces: str | None = None
    redone: bool = False

    undone: bool = False
    partly_undone: bool = False
    left_for_good: bool = False
    """No revert can take the effects that its latest revert has left."""
    compensated: bool = False
    """Its own compensation has run, but some of its journaled effects may still stand."""
    owed: OwedCompensation | None = None
    unanswered: int = 0
    """How often a revert of its effects has found a service down. Each such revert uses up a number of `moves`."""
    released_by: str | None = None
    """The step with which the code itself compensated it."""
    may_land: bool = False
    """An attempt that was given up on may still be at work."""
    abandoned: bool = False
    """A reset has cut an attempt off. That attempt does not know, and will not tell of its end."""
    launches: int = 0
    last_attempt: int = 0
    """The attempt that was given up on, or 0 if that is not known."""
    late_ends: list[tuple[int, int]] = field(default_factory=list)
    """The launch and attempt of each that has said that it ended past its time."""
    timed_out: bool = False
    """It has timed out, perhaps only in an earlier attempt. The run stays open for word of it."""
    last_failure: str | None = None
    """Why an attempt of this launch has failed, if the run has been told of one."""
    seed: int | None = None
    """The workflow's random numbers were seeded anew after this call."""

    @property
    def error_seen(self) -> bool:
        """Whether the code has dealt with its failure, so that a call like it is a new one."""
        return self.seen and self.error is not None and self.child_id is None

    @property
    def is_journaled(self) -> bool:
        return self.declared_journaled and not self.undeclared

    @property
    def may_stand_after_its_revert(self) -> bool:
        """Whether it counts as undone, and so would run again, although an attempt may have acted since.

        That attempt has journaled an effect, or a reset has cut it off, so that it cannot say how it ends.
        """
        may_have_acted = (self.effects and self.effects.kinds) or (self.abandoned and self.may_land)
        return bool(self.undone and not self.redone and may_have_acted)

    @property
    def only_undeclared_part_stands(self) -> bool:
        """Whether all that it journaled has been taken back, and nothing is known of the rest."""
        return self.undeclared and self.partly_undone and not (self.effects and self.effects.kinds)

    @property
    def in_doubt(self) -> bool:
        return self.running or self.may_land


@dataclass
class HandlerMessage:
    """A signal or update of the user's. Its number owns the calls that its handler makes."""

    number: int
    name: str
    args: list[Stored]
    update_id: str | None = None
    finished: bool = False
    checkpoint_id: str | None = None
    at: str | None = None
    checkpoint: int | None = None
    """The number of the newest checkpoint when the code was given it."""
    failed: bool = False
    """It is an update whose caller has had an error."""

    @property
    def id(self) -> str:
        return f"m{self.number}"


@dataclass
class Timer:
    """A sleep or a timeout of the user's code."""

    seconds: float
    due: float
    summary: str | None = None
    left: float | None = None
    """What was left of it when the code stopped it. It has not run on since."""


@dataclass
class HistoryStart:
    """How one of the histories began that the user's own continue-as-new made."""

    workflow: str
    task_queue: str
    args: list[Stored]
    seed: int
    at: float | None = None
    """The time that the code was told then."""


@dataclass
class TraceEntry:
    """One thing that the code did or was given. The stored word `leg` means the start of a history."""

    kind: Literal["leg", "message", "dropped", "call", "answer", "checkpoint", "timer", "fired"]
    ref: str = ""
    owner: int = MAIN
    retraced: bool = False
    """In a script: it came before the first reverted action."""
    exact: bool = False
    """In a script: a person has looked at a call that differed from it, so only its very arguments match now."""
    waited: float = 0
    """In a run that release 0.3 began: seconds that the code spent on timers since the entry before."""
    awaited: bool = False
    """In a script: the code has set this timer again, and waits for it to fire."""
    timer: Timer | None = None
    at: float | None = None
    """With an answer, a message or a timer that has fired: the time that the code was told then."""
    leg: HistoryStart | None = None


def step_names(run_key: str, number: int) -> tuple[str, str]:
    """A step's id, and the key that it has unless it retries another."""
    return f"a{number}", hashlib.sha256(f"{run_key}/a{number}".encode()).hexdigest()[:32]


def digest(args: dict[str, Stored]) -> str:
    return json.dumps(
        {name: value if value[:1] == "!" else json.loads(value) for name, value in args.items()}, sort_keys=True
    )


class StepLog(Model):
    rules: RecoverableOptions
    records: dict[str, StepRecord] = Field(default_factory=dict)
    messages: dict[int, HandlerMessage] = Field(default_factory=dict)
    trace: list[TraceEntry] = Field(default_factory=list)
    script: list[TraceEntry] = Field(default_factory=list)
    """The entries of an earlier pass that the present one has yet to match."""
    steps: int = 0
    messages_seen: int = 0
    timers_set: int = 0
    clock: float | None = None
    """While the code retraces its steps: the time that it was told at this point of the earlier pass."""
    histories_ahead: int = 0
    """How often the user's own continue-as-new is still to come within the script."""
    rolled_back: list[int] = Field(default_factory=list)
    """The messages that a rollback has gone back past. They are dropped if the code starts again, unless asked for."""
    replay: list[str] = Field(default_factory=list)
    """What a person has asked to have again when the code next starts again."""
    dropped: list[NamedSignal] = Field(default_factory=list)
    failing_step: str | None = None
    """The step that was handed back as failed while undone steps were still to run again."""
    steps_at_hand_back: int = 0

    false_ground: list[str] = Field(default_factory=list)
    """Undone steps that the code still takes for done."""
    paused: bool = False
    parent_holds: bool = False
    retracing: bool = False
    """A retry is on its way back to the step that failed, or the code is about to start again for one."""
    landed: list[str] = Field(default_factory=list)
    """Steps that ended after their compensation, and need it again."""
    noted: list[str] = Field(default_factory=list)
    unprotected: list[str] = Field(default_factory=list)
    undeclared: list[str] = Field(default_factory=list)

    shelved: list[Segment] = Field(default_factory=list)
    """The archived steps. No revert takes them until the code has ended: it could not start again from among them."""
    lost: Action | None = None
    """Stands for the steps that release 0.2 has dropped for good."""
    unfinished: bool = False
    """The workflow has ended by compensating, and has left its older steps to its keeper."""
    left_behind_on: list[str | None] = Field(default_factory=list)
    """The task queues of steps that journaled effects, and whose records have left this log."""
    shared_entries: dict[str, str] = Field(default_factory=dict)
    """What the reverts of some steps have left for those of others."""

    @property
    def may_hear_of_late_end(self) -> bool:
        """Whether an attempt that has timed out may still report its end, which takes an open workflow."""
        return any(record.timed_out and record.dispatched for record in self.records.values())

    @property
    def has_script(self) -> bool:
        """Whether the script has more in it than timers, and the places of dropped messages."""
        return any(entry.kind not in ("timer", "fired", "dropped") for entry in self.script)

    def let_go(self, ids: Iterable[str]) -> None:
        """Drop steps' records, and remember on which task queues they have left effects."""
        for id in ids:
            record = self.records.pop(id, None)
            if record and record.effects and record.task_queue not in self.left_behind_on:
                self.left_behind_on.append(record.task_queue)

    def takes_place_of(self, record: StepRecord, id: str | None) -> bool:
        """Whether a step is run in place of an undone one, also after others that were undone in their turn."""
        later: StepRecord | None = record
        while later and later.replaces not in (id, None) and not self.rules.began_before_0_4:
            later = self.records.get(later.replaces or "")
        return later is not None and later.replaces == id

    def note(self, record: StepRecord) -> None:
        self.noted = [*(id for id in self.noted if id not in (record.id, record.replaces)), record.id][-NOTES_KEPT:]

    def note_for_agent(self) -> str | None:
        lines = []
        for record in (self.records[id] for id in self.noted if id in self.records):
            if record.undone and record.redone:
                lines.append(f"{record.label}: was undone, and has since been done again.")
            elif record.undone:
                lines.append(f"{record.label}: was undone, and is no longer in effect.")
            else:
                lines.append(f"{record.label}: failed, and was then done by a person.")
        return "\n- ".join(["Recovery notice about earlier steps:", *lines]) if lines else None

    def in_trace(self, owner: int | None = None) -> Iterator[StepRecord]:
        for entry in self.trace:
            if entry.kind == "call" and owner in (None, entry.owner):
                yield self.records[entry.ref]
