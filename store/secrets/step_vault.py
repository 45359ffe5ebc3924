"""The vault of a step whose effects travel with its run. It is in memory, so no credential reaches a worker's disk."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.contract.policy.placeholders import REFERENCE
from takeback.store.secrets.derived_credentials import derivation_of, derive, missing_variable
from takeback.store.secrets.vault import OWN_PREFIX, Vault, how_to_renew

_OWN_NAME = re.compile(rf"\$\{{({OWN_PREFIX}\w+)")


class StepVault(Vault):
    """Says what another worker needs to resolve each of its references.

    A store may hold any value. A history holds a credential only as the variables that it is made from, and what
    merely looks like a secret only if a codec encodes it.
    """

    def __init__(self, environment: Mapping[str, str], is_stored: bool, is_encoded: bool) -> None:
        super().__init__(Path(os.devnull), environment)
        self.keeps_credentials = is_stored
        self._is_encoded = is_encoded
        self._values: dict[str, str] = {}
        self._unresolved: dict[str, TakebackError] = {}
        self.entries: dict[str, bytes] = {}
        """What may be sent along for each reference, by its name."""

    def take(self, name: str, entry: bytes) -> None:
        """Resolve a reference that another worker has made."""
        self.entries[name] = entry
        fields = json.loads(entry)
        try:
            self._values[name] = fields["value"] if "value" in fields else derive(fields, self._given)
        except TakebackError as error:
            self._unresolved[name] = error

    def cannot_travel(self, text: str) -> bool:
        return any(name not in self.entries for name in _OWN_NAME.findall(text))

    def reveal(self, text: str, renewed: bool = False) -> str:
        known = self._all() if "${" in text else {}
        for name in REFERENCE.findall(text):
            if name in known or (renewed and self.is_renewed(name)):
                continue
            if not name.startswith(OWN_PREFIX):
                raise missing_variable(name)
            hint = how_to_renew({name: "that secret"}, "start the workers")
            reason = f"It needs a secret that was in no variable, and that the history may not hold. {hint}"
            raise self._unresolved.get(name) or TakebackError("missing_credential", reason)
        return super().reveal(text, renewed)

    def empty(self) -> None:
        self._values.clear()
        self._concealed.clear()

    def _all(self) -> dict[str, str]:
        return {**self._given, **self._values}

    def _keep(self, secret: str, is_credential: bool) -> str:
        if known := next((name for name, value in self._values.items() if value == secret), None):
            return known
        name = OWN_PREFIX + os.urandom(6).hex()
        self._values[name] = secret
        entry: object = None if self.keeps_credentials else derivation_of(secret, self._given)
        if entry is None and (self.keeps_credentials or (self._is_encoded and not is_credential)):
            entry = {"value": secret}
        if entry:
            self.entries[name] = json.dumps(entry).encode()
        return name
