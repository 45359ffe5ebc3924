"""A policy in JSON, put into the shape that the TOML has."""

import json
import re
from typing import Any

from takeback.contract.policy_tables import File, Place, Spelling, Step, Supervision, Table, is_duration, table_at
from takeback.contract.policy_values import Milliseconds

_DEEPEST = 20
_TARGETS = ("agent", "provider", "model")


def is_json(text: str) -> bool:
    """No TOML starts like this."""
    return re.match(r"\s*+(?:#.*+\s*+)*+(?:\{|/[/*]|\[\s*\{)", text) is not None


def read_json(text: str) -> tuple[dict[str, Any], Spelling]:
    """A ValueError says what is wrong."""
    try:
        document = json.loads(text, object_pairs_hook=_unique, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"it is not valid JSON: {_cause(error)} (at {place})") from None
    if not isinstance(document, dict):
        raise ValueError('it must be an object, such as {"fallback": {"chain": […]}}')
    spelling = _JsonSpelling()
    return spelling.translate(document, ()), spelling


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"{key.partition('=')[0][:60]} is given twice")
        members[key] = value
    return members


def _refuse_constant(name: str) -> None:
    raise ValueError(f"it is not valid JSON: {name} is not a number. For no limit, leave the key out")


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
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


def _suffix(table: type[Table], key: str) -> str:
    return "_ms" if is_duration(table, key) else "_id" if table is Step and key in _TARGETS else ""


def _setting(table: type[Table], written: str) -> str | None:
    key = _snake(written)
    return next((name for name in table.model_fields if key in (name, name + _suffix(table, name))), None)


class _JsonSpelling(Spelling):
    def __init__(self) -> None:
        super().__init__()
        self.at_top: set[Place] = set()

    def translate(self, value: Any, place: Place) -> Any:
        if len(place) > _DEEPEST:
            raise RecursionError
        if isinstance(value, list):
            return [self.translate(item, (*place, index)) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return _snake(value) if place[-1] == "kind" and place[0] == "fallback" and isinstance(value, str) else value
        table, members = table_at(place), dict[str, Any]()
        for written, member in value.items():
            if member is None or (table is File and (written == "$schema" or _setting(Supervision, written))):
                continue
            self._put(members, place, written, member)
        if table is File:
            self._gather_supervision(value, members)
        return members

    def _put(self, members: dict[str, Any], place: Place, written: str, value: Any) -> str:
        table = table_at(place)
        setting = table and _setting(table, written)
        key = setting or written
        if key in members:
            raise ValueError(f"{self.of((*place, key))} is given twice, the second time as {written[:60]}")
        self.written[(*place, key)] = written
        value = self.translate(value, (*place, key))
        members[key] = Milliseconds(value) if setting and _snake(written).endswith("_ms") else value
        return key

    def _gather_supervision(self, document: dict[str, Any], tables: dict[str, Any]) -> None:
        """Its keys may stand at the top level too."""
        for written, value in document.items():
            if value is not None and _setting(Supervision, written):
                members = tables.setdefault("supervision", {})
                if isinstance(members, dict):
                    self.at_top.add(("supervision", self._put(members, ("supervision",), written, value)))

    def of(self, place: Place) -> str:
        return self.written[place] if place in self.at_top else super().of(place)

    def keys_of(self, table: type[Table]) -> list[str]:
        keys = [_camel(key + _suffix(table, key)) for key in table.model_fields]
        return [*keys, *self.keys_of(Supervision)] if table is File else keys

    def under(self, header: str) -> str:
        return f'"{header.strip("[]")}"'

    def must_be_table(self, place: Place) -> str:
        return f"{self.of(place)} must be an object"
