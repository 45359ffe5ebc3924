"""Describes a credential by the variables that it is made from, so that another worker can make it from its own.

A Basic header encodes a key, and a driver spells a database's address anew around its password.
"""

import base64
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NotRequired, TypedDict
from urllib.parse import quote, unquote

from takeback.contract.errors import TakebackError
from takeback.contract.secrets.names import is_secret_name

_SHORTEST = 6
_IN_AN_ADDRESS = re.compile(r"://[^/:@\s]*:([^\s/]+)@|password\s*=\s*(?:'((?:[^'\\]|\\.)+)'|([^\s&']+))")
_ADDRESS = re.compile(r"(?s)postgres\S*://.*|(?:.*\s)?(?:dbname|host)=.*|\w+://[^/?]*/?")
_MORE_THAN_AN_ADDRESS = re.compile(r"(?i);|(?:secret|token|_key)\s*=|^(?!postgres)\w+://[^:@]+:?@")
"""Outside the passwords: a list of cookies, another secret field, or a token in the place of a user."""
_AFTER_A_LABEL = re.compile(r'(?:[A-Za-z-]{1,16} )?(?:[A-Za-z_-]{1,24}[=:]"?)?(\S+?)"?')


def _password_in(value: str) -> str:
    found = _IN_AN_ADDRESS.search(value)
    return (unquote(found[1]) if found[1] else found[2] or found[3]) if found else ""


_FORMS: dict[str, Callable[[str], str]] = {
    "whole": str,
    "stripped": str.strip,
    "quoted": lambda value: quote(value, safe="", errors="surrogateescape"),
    "password": _password_in,
    "quoted password": lambda value: quote(_password_in(value), safe="", errors="surrogateescape"),
}


class Derivation(TypedDict):
    parts: list[str | list[str]]
    """Each is plain text, or a variable's name and the form of its value."""
    basic: NotRequired[bool]
    """The parts are a user and a password, for a Basic header."""


def derivation_of(credential: str, environment: Mapping[str, str]) -> Derivation | None:
    """Describe a credential with no secret, or return None if some of what is secret in it is in no variable."""

    def around(text: str, spans: list[tuple[int, int]]) -> list[str | list[str]] | None:
        parts: list[str | list[str]] = []
        done = 0
        for start, end in spans:
            if (variable := _variable_for(text[start:end], environment)) is None:
                return None
            parts += [text[done:start], variable]
            done = end
        return [*parts, text[done:]]

    if parts := around(credential, [(0, len(credential))]):
        return {"parts": parts}
    if _is_plain_but_for_passwords(credential):
        parts = around(credential, [each.span(each.lastindex or 0) for each in _IN_AN_ADDRESS.finditer(credential)])
    elif labelled := _AFTER_A_LABEL.fullmatch(credential):
        parts = around(credential, [labelled.span(1)])
    if parts:
        return {"parts": parts}
    if pair := _user_and_password(credential):
        colon = pair.index(":")
        user, password = (0, colon), (colon + 1, len(pair))
        key_is_the_user = len(pair[colon + 1 :]) <= 1  # Such an API takes no password, or an X.
        if parts := around(pair, [user, password]) or around(pair, [user if key_is_the_user else password]):
            return {"parts": parts, "basic": True}
    return None


def _is_plain_but_for_passwords(address: str) -> bool:
    rest = _IN_AN_ADDRESS.sub(lambda found: "://user:password@" if found[1] else "", address)
    return bool(_ADDRESS.fullmatch(address)) and not _MORE_THAN_AN_ADDRESS.search(rest)


def derive(derivation: Derivation, environment: Mapping[str, str]) -> str:
    """Make the credential again. Raises if one of its variables is not set."""
    text = ""
    for part in derivation["parts"]:
        if isinstance(part, str):
            text += part
        elif value := _FORMS[part[1]](environment.get(part[0], "")):
            text += value
        else:
            raise missing_variable(part[0])
    return f"Basic {base64.b64encode(text.encode()).decode()}" if derivation.get("basic") else text


def missing_variable(name: str) -> TakebackError:
    reason = f"It needs the variable {name}, which its step had. Set that on every worker, and ask again."
    return TakebackError("missing_credential", reason)


def _variable_for(secret: str, environment: Mapping[str, str]) -> list[str] | None:
    """A variable that holds a secret, and the form in which it does. A short value may be in one by chance."""
    for name in sorted(environment, key=lambda name: (not is_secret_name(name), name)) if secret else ():
        for form, spell in _FORMS.items():
            is_meant = len(secret) >= _SHORTEST or is_secret_name(name) or "password" in form
            if is_meant and spell(environment[name]) == secret:
                return [name, form]
    return None


def _user_and_password(header: str) -> str | None:
    with suppress(ValueError):
        if header.startswith("Basic ") and ":" in (pair := base64.b64decode(header[6:], validate=True).decode()):
            return pair
    return None
