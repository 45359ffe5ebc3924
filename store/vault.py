"""The credentials that a run's reversals need. The journal has only references to them, such as `${NAME}`."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.contract.placeholders import REFERENCE
from takeback.contract.text import secrets_in
from takeback.store.durable import locked, read_json, write_json
from takeback.store.secret_digests import SecretDigests

_OWN = "TAKEBACK_SECRET_"
_SHORTEST_SECRET = 6


class Vault:
    """The run's environment, and a private file for what is not in it. The file goes when the run closes."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._path, self._given = folder / "secrets.json", environment
        self._concealed: dict[str, str] = {}

    @property
    def environment(self) -> dict[str, str]:
        return {name: value for name, value in self._all().items() if not name.startswith(_OWN)}

    def secrets(self) -> list[str]:
        """To redact, longest first."""
        known = self._all()
        own = (value for name, value in known.items() if name.startswith(_OWN) and len(value) >= _SHORTEST_SECRET)
        return sorted({*own, *secrets_in(known)}, key=len, reverse=True)

    def conceal(self, secret: str) -> str:
        """A reference for `reveal`."""
        if secret not in self._concealed:
            self._concealed[secret] = self._from_environment(secret) or f"${{{self._keep(secret)}}}"
        return self._concealed[secret]

    def reveal(self, text: str) -> str:
        """With each `${NAME}` replaced."""
        known = self._all() if "${" in text else {}

        def value(match: re.Match[str]) -> str:
            if match[1] not in known:
                raise TakebackError("missing_credential", f"The variable {match[1]} is not set for this run.")
            return known[match[1]]

        return REFERENCE.sub(value, text)

    def adopt(self, environment: Mapping[str, str]) -> None:
        """For a run that has no environment of its own."""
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

    def _keep(self, secret: str) -> str:
        with locked(self._path.with_suffix(".lock")):
            kept: dict[str, str] = read_json(self._path) or {}
            name = next((name for name, value in kept.items() if name.startswith(_OWN) and value == secret), None)
            if name is None:
                name = _OWN + os.urandom(6).hex()
                write_json(self._path, {**kept, name: secret})
        return name
