"""Telling an edit of a resource from what its server changes by itself."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable
from typing import Any

from takeback.contract.text import REDACTED
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.base.restored_versions import SharedSet
from takeback.effects.http.stored_body import parsed

Field = tuple[str, ...]
"""The keys that lead to a value. With none, a whole body that is not a JSON object."""

_VOLATILE = re.compile(
    r"(?:last|date)?(?:updated?|modified|changed|accessed|seen|viewed|fetched|retrieved)(?:at|on|time|date|timestamp)?"
    r"|(?:resource|lock|row)?version|rev(?:ision)?|generation|etag|(?:request|trace)id|servertime|views?(?:count)?|hits"
)


def changed_fields(old: bytes, new: bytes) -> set[Field]:
    return {field for field, _ in _values(old).items() ^ _values(new).items()}


def contradicted_fields(sent: bytes, now: bytes) -> set[Field]:
    """The fields that were sent, and now show another value. This is for a resource that was never read."""
    shown = _values(now)
    return {field for field, value in _values(sent).items() if field and shown.get(field, value) != value}


def edits_among(changed: Iterable[Field], sent: bytes, ignored: Collection[str]) -> set[Field]:
    """The changed fields that the server does not set by itself.

    A field that the request itself set is data, whatever its name.
    """
    given = {field[-1] for field in _values(sent) if field}

    def is_volatile(field: Field) -> bool:
        if any(".".join(field[:depth]) in ignored for depth in range(1, len(field) + 1)):
            return True
        return bool(field and field[-1] not in given and _VOLATILE.fullmatch(re.sub("[-_@]", "", field[-1].lower())))

    return {field for field in changed if not is_volatile(field)}


def fields_of(body: bytes) -> set[Field]:
    return set(_values(body))


def masked(body: bytes, salt: str, whole: bool = False) -> bytes:
    """A body with a digest in place of each value, or of the `whole`. Two of them differ where their bodies do."""

    def digest(data: bytes) -> str:
        return hashlib.sha256(salt.encode() + data).hexdigest()[:16]

    values = _values(body)
    if whole or () in values:
        return digest(body).encode()
    document: dict[str, Any] = {}
    for field, value in values.items():
        place = document
        for name in field[:-1]:
            place = place.setdefault(name, {})
        place[field[-1]] = REDACTED if REDACTED in value else digest(value.encode())
    return json.dumps(document, separators=(",", ":")).encode()


def text_at(body: bytes, field: Field) -> str:
    """A field's value, as a form would spell it."""
    value = _values(body).get(field, '""')
    return str(json.loads(value)) if value.startswith('"') else value


def names_of(fields: Iterable[Field]) -> list[str]:
    return sorted(".".join(field) or "its contents" for field in fields)


def stamps_of(recorder: EffectRecorder, url: str) -> SharedSet:
    """The fields of a resource that a restore could not put back, because the server sets them at each write."""
    return SharedSet(recorder, ("stamps", url))


def _values(body: bytes) -> dict[Field, str]:
    document = parsed(body)
    if not isinstance(document, dict):
        return {(): hashlib.sha256(body).hexdigest()}
    values = {}
    objects: list[tuple[Field, dict[str, object]]] = [((), document)]
    while objects:
        place, fields = objects.pop()
        for name, value in fields.items():
            if isinstance(value, dict) and value:
                objects.append(((*place, name), value))
            else:
                values[*place, name] = json.dumps(value, sort_keys=True)
    return values
