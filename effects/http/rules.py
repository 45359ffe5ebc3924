"""Choosing a request's compensation: its caller's, or that of the first rule in the policy that matches."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import httpx
from pydantic import ValidationError

from takeback.contract.errors import TakebackError
from takeback.contract.policy.http import RESTORABLE, Rule, Template, covers, explain
from takeback.contract.text import printable


class Undo:
    """A compensating request. Its text may have placeholders, such as `{response.id}`.

    For a DELETE, PUT or PATCH, `ignore` names JSON fields that the server changes by itself, and that are no edit.
    """

    def __init__(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
        data: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
    ) -> None:
        self._ignore = [ignore] if isinstance(ignore, str) else list(ignore)
        if not all(isinstance(name, str) for name in self._ignore):
            raise TakebackError("bad_undo", "ignore must be a list of the names of fields.")
        self._template = _checked({"method": method, "url": url, "headers": headers, "json": json, "data": data})


@dataclass(frozen=True)
class Restore:
    """Read the resource first, and put that back. `ignore` names JSON fields that the server changes by itself."""

    ignore: Sequence[str] = ()


@dataclass(frozen=True)
class CompensationPlan:
    how: Template | Restore | None
    """None for a request that only reads."""
    path: Mapping[str, str] = field(default_factory=dict)
    status: Sequence[int] = ()
    by_policy: bool = False
    any_host: bool = False
    ignore: Sequence[str] = ()


def given(undo: object, method: str) -> CompensationPlan | None:
    if undo is None:
        return None
    if isinstance(undo, Restore):
        if method not in RESTORABLE:
            raise TakebackError("bad_undo", printable(f"Restore is for PUT, PATCH and DELETE, not for {method}."))
        return CompensationPlan(Restore([undo.ignore] if isinstance(undo.ignore, str) else undo.ignore))
    if not isinstance(undo, Undo | Mapping):
        raise TakebackError("bad_undo", f"An undo must be an http.Undo or an http.Restore, not {type(undo).__name__}.")
    template = undo._template if isinstance(undo, Undo) else _checked(undo)
    if name := next((name for name in template.placeholders() if name.startswith("path.")), None):
        raise TakebackError("bad_undo", printable(f"{{{name}}} is only for a rule, whose url names the segment."))
    return CompensationPlan(template, ignore=undo._ignore if isinstance(undo, Undo) else ())


def by_rule(rules: Sequence[Mapping[str, Any]], request: httpx.Request) -> CompensationPlan | None:
    for stored in rules:
        if stored["method"] == request.method and (path := _match(stored["url"], request.url)) is not None:
            rule = Rule.model_validate(stored)
            how = Restore(rule.ignore) if rule.restore else rule.undo
            return CompensationPlan(
                how, path, rule.status, by_policy=True, any_host=rule.url.startswith("/"), ignore=rule.ignore
            )
    return None


def _match(pattern: str, url: httpx.URL) -> dict[str, str] | None:
    start = re.match(r"(?i)https?://[^/]*", pattern)
    if start and not covers([start[0]], str(url)):
        return None
    wanted = pattern[start.end() if start else 0 :].rstrip("/").split("/")
    found = [unquote(each) for each in url.raw_path.decode().partition("?")[0].removesuffix("/").split("/")]
    if wanted[-1] == "**":
        wanted, found = wanted[:-1], found[: len(wanted) - 1]
    if len(wanted) != len(found):
        return None
    named = {}
    for want, segment in zip(wanted, found, strict=True):
        if want.startswith("{") and segment:
            named[want[1:-1]] = segment
        elif unquote(want) != segment and not (want == "*" and segment):
            return None
    return named


def _checked(fields: Mapping[str, Any]) -> Template:
    try:
        return Template.model_validate(dict(fields))
    except ValidationError as error:
        raise TakebackError("bad_undo", printable(f"{explain(error, 'undo')}.")) from None
