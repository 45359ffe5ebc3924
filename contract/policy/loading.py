"""Reads policy files, and puts one on top of another."""

import io
import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from takeback.contract import names
from takeback.contract.bounded_parsing import OverLimit, line_of, odd_space_at, parse_toml, without_toml_comments
from takeback.contract.errors import TakebackError
from takeback.contract.policy import http, mail, store_table, workspace_limits
from takeback.contract.policy.agents import MergedAgentKeys
from takeback.contract.policy.json_format import is_json, read_json
from takeback.contract.policy.settings import FallbackStep, Policy
from takeback.contract.policy.tables import FallbackStepTable, PolicyDocument, Spelling
from takeback.contract.text import printable

LONGEST_TEXT = 131_072
TRUSTED_TABLES = ("notify", "agents", "http", "mail", "store")
"""The tables that name commands, hosts or credentials, so a file that an agent could write must not have them."""
_EFFECTS = {"http": http.add, "mail": mail.add}
"""Each puts a file's table on top of the settings so far, or raises ValueError."""
_KEYS_OF_KIND = {
    "wait": ("max_wait",),
    "fallback_agent": ("agent", "provider", "model"),
    "fallback_provider": ("provider", "model"),
    "fallback_model": ("model",),
}


@dataclass(frozen=True)
class PolicyFile:
    name: str
    data: bytes
    trusted: bool
    own: bool = False
    """It is the user's own settings file, which the worker reads too."""


@dataclass
class _Reading:
    file: PolicyFile
    tables: PolicyDocument
    spelling: Spelling
    effects: dict[str, Any]
    store: object
    notices: list[str] = field(default_factory=list)

    def note(self, remark: str) -> str:
        self.notices.append(printable(f"{self.file.name}: {remark}."))
        return self.notices[-1]


def combine(files: list[PolicyFile]) -> Policy:
    """Make one policy of several files.

    A later file's keys replace an earlier one's, except `ignore`, whose patterns add up.
    """
    policy = Policy()
    agents: dict[str, MergedAgentKeys] = {}
    untrusted_patterns: list[str] = []
    untrusted_window = None
    gives_up_tracing = False
    for file in files:
        reading = _parse(file)
        store = store_table.add(policy.store, reading.store, reading.spelling, file.own, reading.note)
        if reading.spelling.unused:
            reading.note(f"this release does not act on {', '.join(reading.spelling.unused)}")
        tables = reading.tables
        chain = _chain(reading)
        for name, table in _agents(reading).items():
            agents.setdefault(name, MergedAgentKeys(name)).add(table, file.name, reading.spelling)
        if not file.trusted:
            untrusted_patterns += tables.workspace.ignore
        if window := tables.recovery.given().get("undo_window"):
            untrusted_window = window if not file.trusted and window < policy.recovery.undo_window else None
        if watch := tables.workspace.watch:
            gives_up_tracing = not file.trusted and (policy.workspace.watch, watch) == ("processes", "folder")
        workspace = tables.workspace.given()
        workspace["ignore"] = [*policy.workspace.ignore, *tables.workspace.ignore]
        policy = Policy(
            recovery=replace(policy.recovery, **tables.recovery.given()),
            workspace=replace(policy.workspace, **workspace),
            notify=replace(policy.notify, **tables.notify.given()),
            supervision=replace(policy.supervision, **tables.supervision.given()),
            worker=replace(policy.worker, **tables.worker.given()),
            store=store,
            chain=chain or policy.chain,
            effects=_effects(policy.effects, reading),
            notices=[*policy.notices, *reading.notices],
        )
    for name, agent in agents.items():
        settled = agent.settle()
        if isinstance(settled, str):
            policy.unusable_agents[name] = settled
            policy.notices.append(f"{settled} That agent cannot be used.")
        else:
            policy.agents[name] = settled
    if given_up := workspace_limits.what_is_given_up(untrusted_patterns, untrusted_window, gives_up_tracing):
        policy.notices.append(printable(given_up))
    return replace(policy, workspace=workspace_limits.protecting_policy_file(policy.workspace))


def _effects(earlier: dict[str, dict[str, Any]], reading: _Reading) -> dict[str, dict[str, Any]]:
    settings = dict(earlier)
    for name, table in reading.effects.items():
        try:
            if names.UNUSABLE not in settings.get(name, {}):
                settings[name] = _EFFECTS[name](settings.get(name, {}), table)
        except ValueError as error:
            reading.note(f"{error}. So [{name}] cannot be used")
            settings[name] = {names.UNUSABLE: reading.notices[-1]}
    return settings


def _chain(reading: _Reading) -> list[FallbackStep] | None:
    steps = reading.tables.fallback.chain
    if steps is None:
        return None
    return [_step(step, index, reading) for index, step in enumerate(steps)] or [FallbackStep()]


def _step(step: FallbackStepTable, index: int, reading: _Reading) -> FallbackStep:
    keys = step.given()
    for key in [key for key in keys if key not in ("kind", *_KEYS_OF_KIND.get(step.kind, ()))]:
        reading.note(f"{reading.spelling.of(('fallback', 'chain', index, key))} has no effect with kind {step.kind}")
        del keys[key]
    return FallbackStep(**{key: value for key, value in keys.items() if value})


def _agents(reading: _Reading) -> dict[str, Any]:
    tables = reading.tables.agents
    if isinstance(tables, dict):
        return tables
    if tables:
        reading.note(f"agents has no effect: each agent goes under {reading.spelling.under('[agents.NAME]')}")
    return {}


def _parse(file: PolicyFile) -> _Reading:
    try:
        text = _decode(file.data)
        tables, spelling = read_json(text) if is_json(text) else (_read_toml(text), Spelling())
        _check_texts(tables)
    except OverLimit as error:
        raise _bad(file, f"{error}, which is beyond what a policy may be.") from None
    except ValueError as error:
        raise _bad(file, f"{error}.") from None
    _refuse_misplaced(file, tables)
    try:
        parsed = PolicyDocument.model_validate(
            {name: tables[name] for name in tables if name not in ("store", *_EFFECTS)}
        )
    except ValidationError as error:
        raise _bad(file, f"{spelling.explain(error)}.") from None
    if not file.trusted and workspace_limits.leaves_out_everything(parsed.workspace.ignore):
        way_out = "Name what to leave out, or add exceptions such as !src/"
        raise _bad(file, f"workspace.ignore leaves out every file, so nothing could be taken back. {way_out}.")
    effects = {name: tables[name] for name in _EFFECTS if name in tables}
    return _Reading(file, parsed, spelling, effects, tables.get("store", {}))


def _read_toml(text: str) -> dict[str, Any]:
    try:
        return parse_toml(text)
    except OverLimit:
        raise
    except ValueError as error:
        place = re.search(r"\(at line (\d+), column (\d+)\)$", str(error))
        if place and (cause := odd_space_at(text, int(place[1]), int(place[2]))):
            raise ValueError(f"it is not valid TOML: {cause} {place[0]}") from None
        hint = ". Use straight quotes, not curly ones" if re.search("=\\s*\\[?[\u2018\u201c]", text) else ""
        hint += ". Remove the lines of backticks around it" if text.lstrip().startswith("```") else ""
        raise ValueError(f"it is not valid TOML: {error}{hint}") from None


def _check_texts(value: object) -> None:
    """Refuse a key or a value that is too long for the checks which follow."""
    if isinstance(value, str) and len(value) > LONGEST_TEXT:
        raise OverLimit(f"it has a text of more than {LONGEST_TEXT:,} characters")
    if isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_texts(each)


def _refuse_misplaced(file: PolicyFile, tables: dict[str, Any]) -> None:
    if "worker" in tables and not file.own:
        why = "it is the worker's own switch, which no run can set"
        raise _bad(file, f"[worker] is allowed only in your own settings file, because {why}.")
    trusted_only = [name for name in TRUSTED_TABLES if name in tables]
    if trusted_only and not file.trusted:
        why = "an agent or a cloned repository could have written it. Move it to your own settings, or to --policy"
        raise _bad(file, f"[{trusted_only[0]}] is not allowed in a workspace's file, because {why}.")


def _decode(data: bytes) -> str:
    """Decode UTF-8 or UTF-16, with or without a byte order mark, and with any line ends.

    A byte that is not UTF-8 does no harm in a comment. Anywhere else nobody can tell what it means.
    """
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "surrogateescape").read()
    except UnicodeError:
        raise ValueError("it starts like UTF-16 or UTF-32, but is damaged or is no text. Save it as UTF-8") from None
    settings = without_toml_comments(text)
    if undecoded := re.search("[\udc80-\udcff]", settings):
        raise ValueError(f"line {line_of(undecoded)} is not UTF-8. Save the file as UTF-8")
    return text


def _bad(file: PolicyFile, why: str) -> TakebackError:
    return TakebackError("bad_policy", printable(f"{file.name}: {why}"))
