"""The keys that each table of a policy file may have, and the messages for what is wrong in one."""

import difflib
import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from takeback.contract.policy.settings import StepKind, WatchMode
from takeback.contract.policy.values import (
    Arguments,
    BucketUrl,
    CommandLine,
    Count,
    Duration,
    ExitCodes,
    Milliseconds,
    Models,
    Name,
    Patterns,
    Size,
    Url,
    Variables,
    Word,
    or_word,
)

KeyPath = tuple[str | int, ...]
MOST_STEPS = 100
"""The most steps in a fallback chain, which each of a run's histories carries."""


class PolicyTable(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class RecoveryTable(PolicyTable):
    max_retries: Count | None = None
    on_failure: Annotated[Literal["escalate", "rollback"], Word] | None = None
    undo_window: Duration | None = None


class WorkspaceTable(PolicyTable):
    ignore: Patterns = Field(default_factory=list)
    max_files: Count | None = None
    max_size: Size | None = None
    max_file_size: Size | None = None
    max_database_size: Size | None = None
    watch: WatchMode | None = None


class SupervisionTable(PolicyTable):
    max_restarts: Count | None = None
    max_identical_crashes: Count | None = None
    restart_backoff: Duration | None = None
    max_context_resets: Count | None = None
    hang_timeout: Duration | None = None
    startup_timeout: Duration | None = None
    limit_poll_base: Duration | None = None
    limit_poll_max: Duration | None = None
    lease: Duration | None = None
    on_worker_lost: Annotated[Literal["requeue", "escalate"], Word] | None = None
    max_duration: Duration | None = None


class FallbackStepTable(PolicyTable):
    kind: Annotated[StepKind, Word]
    max_wait: Duration | None = None
    agent: Name | None = None
    provider: Name | None = None
    model: Name | None = None


class FallbackTable(PolicyTable):
    chain: Annotated[list[FallbackStepTable], Field(max_length=MOST_STEPS)] | None = None


class NotifyTable(PolicyTable):
    webhook: Url | None = None
    command: Annotated[list[str], CommandLine] = Field(default_factory=list)


class WorkerTable(PolicyTable):
    add_on_models: Annotated[bool, Field(strict=True)] | None = None


def _not_months(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"(?i)\s*[\d.]+\s*m\s*", value):
        raise ValueError('"m" could mean months here, so write days or minutes, such as "180d" or "6min"')
    return value


class StoreTable(PolicyTable):
    retention: Annotated[Duration | None, BeforeValidator(_not_months), or_word("forever")] = None
    max_size: Annotated[Size | None, or_word("unlimited")] = None
    gc_interval: Annotated[Duration | None, or_word("never")] = None
    url: BucketUrl | None = None
    endpoint: Url | None = None
    region: Annotated[str, Word, Field(pattern=r"^[a-z0-9_-]{0,60}$")] | None = None
    movable: Annotated[bool, Field(strict=True)] | None = None


class ProviderTable(PolicyTable):
    args: Arguments | None = None
    env: Variables | None = None
    models: Models | None = None


class ExitCodesTable(PolicyTable):
    limit: ExitCodes | None = None
    context: ExitCodes | None = None
    login: ExitCodes | None = None
    question: ExitCodes | None = None
    gone: ExitCodes | None = None


class AgentTable(ProviderTable):
    adapter: Annotated[str, Word] | None = None
    command: Arguments | None = None
    providers: dict[str, ProviderTable] | None = None
    resume: Arguments | None = None
    open: Arguments | None = None
    model_args: Arguments | None = None
    exit_codes: ExitCodesTable | None = None


class PolicyDocument(PolicyTable):
    recovery: RecoveryTable = Field(default_factory=RecoveryTable)
    workspace: WorkspaceTable = Field(default_factory=WorkspaceTable)
    notify: NotifyTable = Field(default_factory=NotifyTable)
    supervision: SupervisionTable = Field(default_factory=SupervisionTable)
    fallback: FallbackTable = Field(default_factory=FallbackTable)
    worker: WorkerTable = Field(default_factory=WorkerTable)
    agents: Any = None
    """Each is read apart, so that a wrong one stops only the runs that need it."""


_HOMES: dict[str, type[PolicyTable]] = {
    "[recovery]": RecoveryTable,
    "[workspace]": WorkspaceTable,
    "[supervision]": SupervisionTable,
    "[fallback]": FallbackTable,
    "[[fallback.chain]]": FallbackStepTable,
    "[notify]": NotifyTable,
    "[worker]": WorkerTable,
    "[agents.NAME]": AgentTable,
    "[store]": StoreTable,
}
_MAY_HOLD_SECRETS = ("notify", "agents", "store")


def table_at(place: KeyPath) -> type[PolicyTable] | None:
    """The table that belongs at a path. None where there is a value, or where the keys are the user's own names."""
    match place:
        case ():
            return PolicyDocument
        case (str(name),):
            return _HOMES.get(f"[{name}]")
        case ("fallback", "chain", int()):
            return FallbackStepTable
        case ("agents", str()):
            return AgentTable
        case ("agents", str(), "exit_codes"):
            return ExitCodesTable
        case ("agents", str(), "providers", str()):
            return ProviderTable
    return None


def is_duration(table: type[PolicyTable], key: str) -> bool:
    return Duration in get_args(table.model_fields[key].annotation)


@dataclass
class Spelling:
    """How a file writes its keys, so that a message names what its reader will find there. This is TOML's."""

    written: dict[KeyPath, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    """What is valid in the file, but has no effect."""

    def path(self, place: KeyPath) -> str:
        if not place or place in self.written:
            return self.written.get(place, "")
        key = place[-1][:60] if isinstance(place[-1], str) else ""
        return ".".join(filter(None, [self.path(place[:-1]), key]))

    def of(self, place: KeyPath) -> str:
        step = f" (step {place[2] + 1})" if len(place) > 2 and place[1] == "chain" and isinstance(place[2], int) else ""
        return self.path(place) + step

    def keys_of(self, table: type[PolicyTable]) -> list[str]:
        return list(table.model_fields)

    def under(self, header: str) -> str:
        return header

    def must_be_table(self, place: KeyPath) -> str:
        header = "[fallback.chain]" if place[:2] == ("fallback", "chain") else self.of(place)
        return f"{self.of(place)} must be a table, written [{header}]"

    def explain(self, error: ValidationError, within: KeyPath = ()) -> str:
        return "; ".join(self._explain(detail, (*within, *detail["loc"])) for detail in error.errors()[:5])

    def _explain(self, detail: Any, place: KeyPath) -> str:
        if detail["type"] in ("model_type", "dict_type"):
            return self.must_be_table(place)
        if detail["type"] == "list_type" and place[0] == "agents":
            return f"{self.of(place)} must be a list of words, or a string"
        if detail["type"] == "extra_forbidden":
            return f"{self.of(place)} is not a setting ({self._hint(place)})"
        if detail["type"] == "missing":
            return f"{self.of(place)} is missing"
        value = "" if place[0] in _MAY_HOLD_SECRETS else f" = {_shown(detail['input'])}"
        return f"{self.of(place)}{value}: {detail['msg'].removeprefix('Value error, ')}"

    def _hint(self, place: KeyPath) -> str:
        key = str(place[-1])
        known = self.keys_of(table_at(place[:-1]) or PolicyDocument)
        homes = [header for header, table in _HOMES.items() if key in (*table.model_fields, *self.keys_of(table))]
        known += [] if place[:-1] else ["store", "http", "mail"]  # These are read apart.
        close = difflib.get_close_matches(key[:60].lower() if key.isupper() else key[:60], known, 1)
        if homes and not (close and place[0] == "agents"):
            meant = [homes[0], "[store]"] if "[store]" in homes[1:] else homes[:1]
            return f"it belongs under {' or '.join(map(self.under, meant))}"
        return f"did you mean {close[0]}" if close else f"use {', '.join(known)}"


def _shown(value: object) -> str:
    """Quote a value for a message, but never what is inside a table or a list, which may be a misplaced secret."""
    value = value.value if isinstance(value, Milliseconds) else value
    return "{…}" if isinstance(value, dict) else "[…]" if isinstance(value, list) else repr(str(value)[:60])
