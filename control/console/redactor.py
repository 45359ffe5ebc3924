"""Hiding one run's secrets in what the console shows of it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.secrets.names import WHOLE_LINE, is_ambiguous, is_secret_name, secrets_in, spellings
from takeback.contract.secrets.nested_values import Span
from takeback.contract.text import REDACTED, masked, secret_spans
from takeback.control.console.secret_detection import token_spans
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun, newest_called
from takeback.store.secrets import run_secrets
from takeback.store.secrets.digests import SecretDigests
from takeback.store.secrets.files import secrets_on_disk

MOST_ENTRIES_IN_A_SNAPSHOT = 200_000
"""More than a worker looks at, since no request waits for the console."""
_LINE = re.compile(r"[^\s\ufeff](?:[^\n\r\x1c-\x1f]*\S)?")
"""A line of output also ends where the cursor leaves it."""
_OWN_WORDS = frozenset(
    {
        *("id", "runId", "workflowId", "actionId", "eventId", "traceId", "stamp", "next", "order"),
        *("at", "now", "startedAt", "endedAt", "until", "undoUntil", "deadline", "lastRevertAt"),
        *("type", "kind", "state", "status", "outcome", "phase", "way", "role", "code", "can", "pending", "standing"),
    }
)
"""Fields with ids, times and fixed words, which the page acts on. A password may happen to be part of one."""


class RunRedactor:
    def __init__(self, secrets: Iterable[str] = (), digests: SecretDigests | None = None) -> None:
        # The console's own variables are often those of the worker that runs a plugin's steps.
        known = spellings([*secrets, *secrets_in(os.environ)])
        self.secrets = [secret for secret in known if not secret.startswith(WHOLE_LINE)]
        self._lines = {secret for secret in known if secret.startswith(WHOLE_LINE)}
        self._digests = digests
        self._shown: dict[str, str] = {}

    @classmethod
    def of(cls, run: StoredRun | None) -> "RunRedactor":
        """Make a redactor with all the known secrets of a run. It reads the store and the workspace."""
        if run is None:
            return cls()
        # In this order, because a run that is closing writes its digests before it forgets.
        secrets = run_secrets.all_secrets(run, MOST_ENTRIES_IN_A_SNAPSHOT)
        return cls(secrets, SecretDigests(run.folder))

    def spans(self, text: str) -> list[Span]:
        forgotten = self._digests.spans(text) if self._digests else ()
        return secret_spans(text, self.secrets, chain(forgotten, token_spans(text), self._copied_lines(text)))

    def _copied_lines(self, text: str) -> Iterator[Span]:
        """Find the lines of a text that are lines of a secret file."""
        for line in _LINE.finditer(text):
            marked = WHOLE_LINE + line[0]
            if marked in self._lines or (self._digests and self._digests.has(marked)):
                yield line.span()

    def text(self, text: str) -> str:
        if text not in self._shown:
            self._shown[text] = masked(text, self.spans(text))
        return self._shown[text]

    def json(self, value: Any, name: str = "") -> Any:
        """Redact every string in a reply, however deep and under whatever name."""
        if isinstance(value, dict):
            return {key if key.isalpha() else self.text(key): self.json(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.json(item, name) for item in value]
        if not isinstance(value, str) or _is_own_word(name, value):
            return value
        return REDACTED if is_secret_name(name) and not is_ambiguous(name) else self.text(value)


class ListRedactor:
    """Redacts each run of a list by its own secrets. It reads a workspace once, and no snapshots."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._on_disk = cache(secrets_on_disk)
        self._redactor = cache(self._redactor_for)

    def shown(self, run: Json) -> Json:
        redacted: Json = self._redactor(run["runId"]).json(run)
        return redacted

    def _redactor_for(self, run_id: str) -> RunRedactor:
        with suppress(TakebackError):  # Its folder has been dropped.
            if run := newest_called(self._home, run_id):
                secrets = run_secrets.secrets_in_store(run) | self._on_disk(run.spec.workspace)
                return RunRedactor(secrets, SecretDigests(run.folder))
        return RunRedactor()


def _is_own_word(name: str, value: str) -> bool:
    return name in _OWN_WORDS and (name.endswith("Id") or " " not in value)
