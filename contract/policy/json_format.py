"""Reads a policy in JSON, and puts it into the shape that the TOML has."""

import json
import re
from typing import Any, get_args

from takeback.contract.bounded_parsing import (
    LONGEST_WORD,
    MOST_SETTINGS_ITEMS,
    TOO_DEEP,
    OverLimit,
    check_depth,
    odd_space_at,
    parse_json,
)
from takeback.contract.policy.settings import StepKind
from takeback.contract.policy.tables import (
    FallbackStepTable,
    KeyPath,
    PolicyDocument,
    PolicyTable,
    Spelling,
    SupervisionTable,
    is_duration,
    table_at,
)
from takeback.contract.policy.values import Milliseconds

_DEEPEST = 20
_TARGETS = ("agent", "provider", "model")

# Fallback chains come in the execution policies of other orchestrators, which have these too.
_LIMIT_OR_ZERO = "max_execution_ms"
_SYNONYMS = {"recovery_required": "escalate"}
_FOREIGN = (
    *("heartbeatMs", "offlineThresholdMs", "maxRemediationAttempts", "concurrency", "models", "git"),
    *("verification", "capabilities", "requireApprovalFor", "sandbox", "budget"),
)
_FOREIGN_LISTS = ("preferred", "allowed", "blocked")


def is_json(text: str) -> bool:
    """Whether a text starts like JSON, as no TOML does."""
    return re.match(r"\s*+(?:#.*+\s*+)*+(?:\{|/[/*]|\[\s*\{)", text) is not None


def read_json(text: str) -> tuple[dict[str, Any], Spelling]:
    """Return a JSON policy's tables, and how it spells their keys. A ValueError says what is wrong."""
    try:
        document = parse_json(
            text, MOST_SETTINGS_ITEMS, object_pairs_hook=_unique, parse_constant=_refuse_constant, parse_int=_integer
        )
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"it is not valid JSON: {_cause(error)} (at {place})") from None
    check_depth(document)
    if not isinstance(document, dict):
        raise ValueError('it must be an object, such as {"fallback": {"chain": […]}}')
    if re.search("[\ud800-\udfff]", json.dumps(document, ensure_ascii=False)):
        raise ValueError("one of its \\u escapes is half of a character")
    translation = _Translation(document)
    return translation.tables, translation.spelling


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"{key.partition('=')[0][:60]} is given twice")
        members[key] = value
    return members


def _integer(digits: str) -> int:
    if len(digits) > LONGEST_WORD:
        raise OverLimit(f"a number is longer than {LONGEST_WORD:,} characters")
    return int(digits)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"it is not valid JSON: {name} is not a number. For no limit, leave the key out")


def _cause(error: json.JSONDecodeError) -> str:
    if odd_space := odd_space_at(error.doc, error.lineno, error.colno):
        return odd_space
    before = error.doc[: error.pos].rstrip()
    after = error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if re.match(r",\s*[]}]", after) or (before.endswith(",") and after.startswith(("]", "}"))):
        return "there can be no comma after the last item"
    if after.startswith(("'", "\u2018", "\u201c", "\u201d")):
        return "use straight double quotes"
    return error.msg.removesuffix(" at").removesuffix(" starting")


def _snake(key: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])|-", "_", key).lower()


def _camel(key: str) -> str:
    return re.sub("_(.)", lambda letter: letter[1].upper(), key)


def _suffix(table: type[PolicyTable], key: str) -> str:
    return "_ms" if is_duration(table, key) else "_id" if table is FallbackStepTable and key in _TARGETS else ""


def _setting(table: type[PolicyTable] | None, written: str) -> str | None:
    if table is None:
        return None
    key = _snake(written)
    if table is SupervisionTable and key == _LIMIT_OR_ZERO:
        return "max_duration"
    return next((name for name in table.model_fields if key in (name, name + _suffix(table, name))), None)


def _is_foreign(place: KeyPath, written: str, value: object) -> bool:
    if place == ("agents",):
        return written in _FOREIGN_LISTS and isinstance(value, list)
    return not place and written in _FOREIGN


def _word(value: str) -> str:
    word = _snake(value.strip())
    return word if word in get_args(StepKind) else _SYNONYMS.get(word, value)


class _JsonSpelling(Spelling):
    def keys_of(self, table: type[PolicyTable]) -> list[str]:
        keys = [_camel(key + _suffix(table, key)) for key in table.model_fields]
        return [*keys, *self.keys_of(SupervisionTable)] if table is PolicyDocument else keys

    def under(self, header: str) -> str:
        return f'"{header.strip("[]")}"'

    def must_be_table(self, place: KeyPath) -> str:
        return f"{self.of(place)} must be an object"


class _Translation:
    def __init__(self, document: dict[str, Any]) -> None:
        self.spelling = _JsonSpelling()
        self._strays: list[tuple[KeyPath, str, Any]] = []
        """Keys of `supervision` that stand at the top level, or beside the chain."""
        self.tables: dict[str, Any] = self._translate(document, ())
        if self._strays and isinstance(supervision := self.tables.setdefault("supervision", {}), dict):
            for found_in, written, value in self._strays:
                self._put(supervision, ("supervision",), written, value, found_in)

    def _translate(self, value: Any, place: KeyPath) -> Any:
        if len(place) > _DEEPEST:
            raise OverLimit(TOO_DEEP)
        if isinstance(value, list):
            return [self._translate(item, (*place, index)) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        members: dict[str, Any] = {}
        for written, member in value.items():
            if member is None or (not place and written == "$schema"):
                continue
            if _is_foreign(place, written, member):
                self.spelling.unused.append(self.spelling.path((*place, written)))
            elif place in ((), ("fallback",)) and _setting(SupervisionTable, written):
                self._strays.append((place, written, member))
            else:
                self._put(members, place, written, member, place)
        return members

    def _put(self, members: dict[str, Any], place: KeyPath, written: str, value: Any, found_in: KeyPath) -> None:
        setting = _setting(table_at(place), written)
        key = setting or written
        name = ".".join(filter(None, [self.spelling.path(found_in), written[:60]]))
        if key in members:
            raise ValueError(f"{self.spelling.of((*place, key))} is given twice, the second time as {name}")
        self.spelling.written[(*place, key)] = name
        means_no_limit = _snake(written) == _LIMIT_OR_ZERO and value == 0 and value is not False
        if setting and means_no_limit:
            members[key] = None
        elif setting and _snake(written).endswith("_ms"):
            members[key] = Milliseconds(value)
        elif setting in ("kind", "on_worker_lost") and isinstance(value, str):
            members[key] = _word(value)
        else:
            members[key] = self._translate(value, (*place, key))
