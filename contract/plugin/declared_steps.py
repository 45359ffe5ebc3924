"""The decorators' declarations as data.

Each history records them as it starts, so a later deployment cannot break its replay.
"""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from takeback.contract.model.base import Model
from takeback.contract.plugin.back_off import BackOff
from takeback.contract.policy.settings import DEFAULT_MAX_RETRIES

Mode = Literal["on", "observe", "off"]
WHOLE_CALL = "*"
"""Stands for a compensation's parameter that takes the `Call`."""
REVISION = 2
"""The revision of the plugin's behaviour that a new run gets. Release 0.3 had the first."""


@dataclass(frozen=True)
class DeclaredUndo:
    activity: str
    takes: tuple[str, ...]
    """For each of its parameters: the whole call, the name of one of the step's arguments, or `result`."""
    attempts: int
    """For a run that release 0.3 began. Any other goes by the step's `back_off`."""
    timeout: float | None = None


@dataclass(frozen=True)
class DeclaredStep:
    effect: Literal["reversible", "irreversible", "read_only", "run", "undeclared"]
    """A `run` is a child workflow that is recoverable itself."""
    safe: bool = False
    label: str | None = None
    params: tuple[str, ...] = ()
    defaults: dict[str, str] = field(default_factory=dict)
    """As JSON."""
    undo: DeclaredUndo | None = None
    """A reversible step has none if it is declared with `takeback.journaled`."""
    approve: Literal["always", "by_function"] | None = None
    back_off: BackOff | None = None

    @property
    def is_journaled(self) -> bool:
        return self.effect == "reversible" and self.undo is None


UNDECLARED = DeclaredStep("undeclared")
READ_ONLY = DeclaredStep("read_only", safe=True)


class RecoverableOptions(Model):
    """What `@recoverable` said."""

    on_failure: Literal["escalate", "rollback", "raise"] = "escalate"
    max_retries: int = DEFAULT_MAX_RETRIES
    raises: list[str] = Field(default_factory=list)
    hold_timeout: float | None = None
    undo_window: float = 7 * 24 * 3600
    hook: str | None = None
    revision: int = 1
    """A run keeps the behaviour with which it began, so that it replays with no patch marker for each change."""

    @property
    def began_before_0_4(self) -> bool:
        """Whether the run is of the first revision, and so must go on behaving as release 0.3 did."""
        return self.revision == 1

    @property
    def raises_failures(self) -> bool:
        """Whether the workflow behaves as in plain Temporal for as long as nobody steps in."""
        return self.on_failure == "raise"


class DeclaredSteps(Model):
    """What a worker knows of every step that its workflows may call."""

    tools: dict[str, DeclaredStep] = Field(default_factory=dict)
    """By `activity:NAME`, `function:NAME` or `workflow:NAME`, and by `:NAME` for what is declared by name alone."""
    activities: list[str] = Field(default_factory=list)
    unseen: list[str] = Field(default_factory=list)
    channels: list[str] = Field(default_factory=list)
    polls: bool = False
    """The worker takes regular activities, not only local ones."""

    def tool(self, declared_on: str, name: str) -> DeclaredStep:
        return self.tools.get(f"{declared_on}:{name}") or self.tools.get(f":{name}") or UNDECLARED


class StartRecord(Model):
    """The record at the top of a protected history."""

    rules: RecoverableOptions
    catalogue: DeclaredSteps
    """The declared steps, under their stored name."""
    searchable: bool
    """Whether the namespace has the search attributes."""
    encodes: bool
    """Whether the data converter has a codec or external storage."""
    carried: str | None = None
