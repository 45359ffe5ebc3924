"""Letting a model name a database without seeing its password, and keeping secrets out of what it is told."""

import os
import re
from collections.abc import Mapping
from urllib.parse import unquote

from takeback.contract.errors import TakebackError
from takeback.contract.text import secrets_in
from takeback.effects.ledger import RunLedger
from takeback.store.runs import StoredRun

_REFERENCE = re.compile(r"\$\{(\w+)\}", re.ASCII)
_DATABASE_URL = re.compile(r"(?i)(postgres(ql)?|sqlite3?)(\+\w+)?://")
_PASSWORD_IN_URL = re.compile(r"://[^\s/:@]*:([^\s/]{6,})@|[?&]password=([^\s&]{6,})")


def resolved(text: str, run: StoredRun | None) -> str:
    """A variable stands only for a whole database URL. As a part of one, it could be sent to any host."""
    if "${" not in text:
        return text
    reference = _REFERENCE.fullmatch(text)
    if reference is None:
        raise TakebackError("malformed", "A ${NAME} must stand for the whole URL, with nothing around it.")
    url = _environment(run).get(reference[1], "")
    if not _DATABASE_URL.match(url):
        reason = f"The variable {reference[1]} is not set to the URL of a PostgreSQL or SQLite database."
        raise TakebackError("missing_credential", reason)
    return url


def known_secrets(run: StoredRun | None) -> list[str]:
    """Longest first."""
    environment = _environment(run)
    found = {*secrets_in(environment), *(RunLedger(run).vault.secrets() if run else ())}
    for value in environment.values():
        for password in filter(None, (each for groups in _PASSWORD_IN_URL.findall(value) for each in groups)):
            found |= {password, unquote(password)}
    return sorted(found, key=len, reverse=True)


def _environment(run: StoredRun | None) -> Mapping[str, str]:
    return {**(run.spec.environment if run else {}), **os.environ}
