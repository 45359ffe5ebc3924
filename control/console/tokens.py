"""The console's users and their tokens. The home's owner has one, and can give others their own."""

import getpass
import hashlib
import hmac
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from takeback.contract.errors import TakebackError
from takeback.contract.text import LABEL_LIMIT, clean, printable
from takeback.control.console.settings import TOKEN_VARIABLE
from takeback.store.home import Home
from takeback.store.system.atomic_files import read_json, write_json
from takeback.store.system.file_locks import locked

Role = Literal["operator", "viewer"]
SHORTEST_SECRET = 24


@dataclass(frozen=True)
class ConsoleUser:
    name: str
    role: Role


class ConsoleUsers:
    """The users of a home's console, kept in `people.json`.

    The file is read at each request and while one waits, so that a token that is removed stops working at once.
    """

    def __init__(self, home: Home) -> None:
        self._file = home.services / "people.json"

    def owners_token(self) -> str:
        """Return the owner's token, and make one if need be.

        One that is set in the environment takes the place of the stored one.
        """
        given = secret_from(TOKEN_VARIABLE)
        found = read_json(self._file)
        if given and not re.fullmatch(r"[\w.~+/=-]+", given, re.ASCII):  # It has to fit a link and a header as it is.
            raise TakebackError("bad_settings", f"{TOKEN_VARIABLE} may have only letters, digits and . ~ + / = - _")
        if found and given in (None, found["ownersToken"]):
            return str(found["ownersToken"])
        with self._changing() as users:
            users["ownersToken"] = given or users["ownersToken"]
            return str(users["ownersToken"])

    def add(self, name: str, role: Role) -> str:
        """Give a user a new token, in place of any that they had. Only its digest is kept."""
        if clean(name, LABEL_LIMIT) != name or name != name.strip():
            raise TakebackError("bad_name", f"A name is one line of up to {LABEL_LIMIT} characters, with no secret.")
        token = secrets.token_urlsafe(32)
        with self._changing() as users:
            if name == owners_name() and role == "operator":
                users["ownersToken"] = token
            else:
                users["others"][name] = {"role": role, "digest": _digest(token)}
        return token

    def remove(self, name: str) -> None:
        with self._changing() as users:
            if users["others"].pop(name, None) is None:
                if name == owners_name():
                    reason = f"{name} owns this console. `takeback console --add-user {name}` replaces that link."
                    raise TakebackError("unknown_user", reason)
                known = ", ".join(users["others"]) or "nobody"
                raise TakebackError("unknown_user", printable(f"{name} has no token. Those who have one: {known}."))

    def with_token(self, token: str) -> ConsoleUser | None:
        if (users := read_json(self._file)) is None:
            return None
        digest = _digest(token)
        others = users["others"]
        if hmac.compare_digest(digest, _digest(users["ownersToken"])):
            return ConsoleUser(owners_name(), "operator")
        matching = (
            ConsoleUser(name, it["role"]) for name, it in others.items() if hmac.compare_digest(digest, it["digest"])
        )
        return next(matching, None)

    def operators_digests(self) -> dict[str, str]:
        """Return the digest of each operator's token, by name."""
        if (users := read_json(self._file)) is None:
            return {}
        others = {name: it["digest"] for name, it in users["others"].items() if it["role"] == "operator"}
        return {**others, owners_name(): _digest(users["ownersToken"])}

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Any]]:
        with locked(self._file.with_suffix(".lock")):
            users = read_json(self._file) or {"ownersToken": secrets.token_urlsafe(32), "others": {}}
            yield users
            write_json(self._file, users)


def secret_from(variable: str) -> str | None:
    secret = os.environ.get(variable, "").strip()
    if secret and len(secret) < SHORTEST_SECRET:
        raise TakebackError("bad_settings", f"{variable} needs at least {SHORTEST_SECRET} characters.")
    return secret or None


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def owners_name() -> str:
    try:
        return clean(getpass.getuser(), LABEL_LIMIT)
    except (KeyError, OSError):
        return "owner"
