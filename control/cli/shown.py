"""The failure and the question that this terminal was last shown, and so what a command with no flag can mean.

Nobody can mean what they have not seen. So a retry or an answer names what was shown here, or else what is open now,
unless it is likely that its sender was thinking of an earlier one.
"""

import os
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from takeback.contract.errors import TakebackError
from takeback.contract.event_ids import NO_QUESTION
from takeback.contract.plain import Json
from takeback.control.cli.session import signed
from takeback.store.durable import locked, read_hint, write_json
from takeback.store.home import Home

_MOST_KEPT = 200

Subject = Literal["failure", "question"]


class Shown:
    def __init__(self, home: Home) -> None:
        self._file = home.services / "shown.json"
        self._name = signed(None).get("by")

    def note(self, status: Json) -> None:
        """Remember what a status has open, in place of what was shown before."""
        question = status.get("question")
        ids = {"failure": status.get("failureId"), "question": question and question["id"]}
        entry = {**ids, "startedAt": status.get("startedAt")} if any(ids.values()) else {}
        self._write(status["runId"], entry)

    def forget(self, run_id: str, subject: Subject) -> None:
        """Forget what this terminal has itself dealt with."""
        self._write(run_id, {name: value for name, value in self._read(run_id).items() if name != subject})

    def failure_meant(self, status: Json, started: datetime) -> str | None:
        """The `ifFailure` of a retry whose command was started at that time."""
        if not (status["failure"] and status.get("failureId")):
            return None
        if status["attempts"] and _is_since(status["failedAt"], started):
            reason = "Another retry has failed since this command was started. Look at that failure first."
            raise TakebackError("stale_failure", reason, status["can"])
        return self._last_shown(status, "failure") or str(status["failureId"])

    def question_meant(self, status: Json, started: datetime) -> str:
        """The `ifQuestion` of a message whose command was started at that time."""
        if shown := self._last_shown(status, "question"):
            return shown
        question = status["question"]
        answer = status["lastAnswer"]
        if answer and _is_since(answer["at"], started):
            return str(answer["question"])
        if answer and question and answer["by"] != self._name:
            # It may have been read on the page or in a notification, before the other person answered.
            return str(answer["question"])
        return str(question["id"]) if question else NO_QUESTION

    def _last_shown(self, status: Json, subject: Subject) -> str | None:
        entry = self._read(status["runId"])
        is_same_run = entry.get("startedAt") == status["startedAt"]  # A run's id can be used again.
        return entry.get(subject) if is_same_run else None

    def _key(self, run_id: str) -> str:
        """The commands of one terminal share a session."""
        return f"{self._name} {os.getsid(0)} {run_id}"

    def _read(self, run_id: str) -> Json:
        return dict((read_hint(self._file) or {}).get(self._key(run_id), {}))

    def _write(self, run_id: str, entry: Json) -> None:
        if entry == self._read(run_id):
            return
        with suppress(OSError), locked(self._file.with_suffix(".lock")):  # A full disk must not hide a status.
            entries = read_hint(self._file) or {}
            entries.pop(self._key(run_id), None)
            if entry:
                entries[self._key(run_id)] = entry
            write_json(self._file, dict(list(entries.items())[-_MOST_KEPT:]), durable=False)


def _is_since(at: str, started: datetime) -> bool:
    """Whether something happened while this command ran. A time in the future is from a clock that tells nothing."""
    return started < datetime.fromisoformat(at) <= datetime.now(UTC)
