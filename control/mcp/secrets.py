"""Letting a model name a database without seeing its password, and keeping secrets out of what it is told."""

import os
import re
from collections.abc import Mapping
from urllib.parse import unquote

from takeback.contract.errors import TakebackError
from takeback.contract.policy.placeholders import REFERENCE
from takeback.contract.secrets.names import secrets_in
from takeback.effects.base.recorder import RunRecorder
from takeback.store.runs.stored_run import StoredRun

_DATABASE_URL = re.compile(r"(?i)(postgres(ql)?|sqlite3?)(\+\w+)?://")
_SHORTEST_SECRET = 6
_PASSWORD_IN_URL = re.compile(r"(://[^\s/:@]*:)([^\s/]+)@|([?&]password=)([^\s&]+)")


def resolved(text: str, run: StoredRun | None) -> str:
    """Replace a ${NAME} by the database URL in that variable.

    It may stand only for a whole URL: as a part of one, it could be sent to any host.
    """
    if "${" not in text:
        return text
    reference = REFERENCE.fullmatch(text)
    if reference is None:
        raise TakebackError("malformed", "A ${NAME} must stand for the whole URL, with nothing around it.")
    url = _environment(run).get(reference[1], "")
    if not _DATABASE_URL.match(url):
        reason = f"The variable {reference[1]} is not set to the URL of a PostgreSQL or SQLite database."
        raise TakebackError("missing_credential", reason)
    return url


def known_secrets(run: StoredRun | None) -> list[str]:
    """Return the secrets to hide from the model, longest first."""
    environment = _environment(run)
    found = {*secrets_in(environment), *(RunRecorder(run).vault.secrets() if run else ())}
    for value in environment.values():
        for match in _PASSWORD_IN_URL.finditer(value):
            password = match[2] or match[4]
            # One such as `postgres` is a common word too, so it is hidden only where it stands in a URL.
            is_common = len(password) < _SHORTEST_SECRET or value.count(password) > 1
            found |= {match[0]} if is_common else {password, unquote(password)}
    return sorted(found, key=len, reverse=True)


def _environment(run: StoredRun | None) -> Mapping[str, str]:
    return {**(run.spec.environment if run else {}), **os.environ}
