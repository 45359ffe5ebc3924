"""Keep the credentials that a run's reverts need. The journal has only references to them, such as `${NAME}`."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.contract.policy.placeholders import REFERENCE
from takeback.contract.secrets.names import secrets_in
from takeback.store.secrets.digests import SecretDigests
from takeback.store.system.atomic_files import read_json, write_json
from takeback.store.system.file_locks import locked

OWN_PREFIX = "TAKEBACK_SECRET_"
_RENEWAL = "TAKEBACK_RENEW_"
_SHORTEST_SECRET = 6


def renewals_in(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables by which a person gives new values for credentials that have expired."""
    return {name: value for name, value in environment.items() if name.startswith(_RENEWAL) and value}


def how_to_renew(credentials: Mapping[str, str], how: str = "ask again") -> str:
    """Say how to give new credentials. It takes the names of references, each with what it stands for."""
    wanted = (
        _renewal_of(name) + (f" ({what})" if name.startswith(OWN_PREFIX) else "") for name, what in credentials.items()
    )
    return f"To give new credentials, {how} with {', '.join(wanted)} set." if credentials else ""


def _renewal_of(name: str) -> str:
    return _RENEWAL + name.removeprefix(OWN_PREFIX)


class Vault:
    """The run's environment, and a private file for what is not in it. The file goes when the run closes."""

    keeps_credentials = True
    """Whether it can keep any value for a revert. Otherwise only those of variables can be had back."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._path = folder / "secrets.json"
        self._given = environment
        self._concealed: dict[str, str] = {}

    @property
    def environment(self) -> dict[str, str]:
        return {name: value for name, value in self._all().items() if not name.startswith((OWN_PREFIX, _RENEWAL))}

    def secrets(self) -> list[str]:
        """List the values to redact, longest first."""
        known = self._all()
        kept = (value for name, value in known.items() if name.startswith((OWN_PREFIX, _RENEWAL)))
        own = (value for value in kept if len(value) >= _SHORTEST_SECRET)
        return sorted({*own, *secrets_in(known)}, key=len, reverse=True)

    def conceal(self, secret: str, is_credential: bool = True) -> str:
        """Keep a secret, and return a reference that `reveal` resolves. What is no credential only looks secret."""
        if secret not in self._concealed:
            self._concealed[secret] = self._from_environment(secret) or f"${{{self._keep(secret, is_credential)}}}"
        return self._concealed[secret]

    def with_renewals(self, environment: Mapping[str, str]) -> dict[str, str]:
        known = self._all()
        return {name: known.get(_renewal_of(name)) or value for name, value in environment.items()}

    def is_renewed(self, name: str) -> bool:
        return bool(self._all().get(_renewal_of(name)))

    def reveal(self, text: str, renewed: bool = False) -> str:
        """Replace each `${NAME}` in a text. `renewed` is for logging in: data that held the old value still does."""
        known = self._all() if "${" in text else {}

        def value(match: re.Match[str]) -> str:
            if renewed and (new := known.get(_renewal_of(match[1]))):
                return new
            if match[1] not in known:
                raise TakebackError("missing_credential", f"The variable {match[1]} is not set for this run.")
            return known[match[1]]

        return REFERENCE.sub(value, text)

    def adopt(self, environment: Mapping[str, str]) -> None:
        """Keep these variables: those of a run that has no environment of its own, or renewals."""
        with locked(self._path.with_suffix(".lock")):
            kept = read_json(self._path) or {}
            if (more := {**kept, **environment}) != kept:
                write_json(self._path, more)

    def empty(self) -> None:
        """Forget the credentials. Their digests stay, so that the console can go on hiding them."""
        if self._path.exists():
            with suppress(TakebackError, OSError):  # It goes also if it is damaged, or the disk is full.
                SecretDigests(self._path.parent).add(self.secrets())
        self._path.unlink(missing_ok=True)

    def _all(self) -> dict[str, str]:
        return {**self._given, **(read_json(self._path) or {})}

    def _from_environment(self, secret: str) -> str | None:
        scheme, value = re.fullmatch(r"([A-Za-z]{1,12} )?(.*)", secret, re.DOTALL).groups("")  # type: ignore[union-attr]
        if len(value) < _SHORTEST_SECRET:
            return None
        references = (f"${{{name}}}" for name, given in sorted(self._given.items()) if given == value)
        return next((scheme + each for each in references if REFERENCE.fullmatch(each)), None)

    def _keep(self, secret: str, is_credential: bool) -> str:
        with locked(self._path.with_suffix(".lock")):
            kept: dict[str, str] = read_json(self._path) or {}
            name = next((name for name, value in kept.items() if name.startswith(OWN_PREFIX) and value == secret), None)
            if name is None:
                name = OWN_PREFIX + os.urandom(6).hex()
                write_json(self._path, {**kept, name: secret})
        return name
