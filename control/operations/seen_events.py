"""Remembering which failure or question a user has seen, so that a retry or an answer with no flag applies to that one.

Nobody can mean what they have not seen. So a retry or an answer names what was shown to its sender, or else what is
open now, unless it is likely that they were thinking of an earlier one.
"""

import os
from contextlib import suppress
from datetime import datetime
from typing import Literal

from takeback.contract.errors import TakebackError
from takeback.contract.event_ids import NO_QUESTION
from takeback.contract.json_type import Json
from takeback.control.client.operator import is_since
from takeback.control.operations.session import signed
from takeback.store.home import Home
from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.file_locks import locked

_MOST_KEPT = 800

Subject = Literal["failure", "question", "approval"]
SUBJECTS: tuple[Subject, ...] = ("failure", "question", "approval")


class SeenEvents:
    """Keeps what a sender last saw of each subject, for their terminal and for their name.

    A record of a status has the id of what was `open`, and of the retry or answer that it came `after`. A record of the
    output, which is read without Temporal, has only the time that it was read `at`. Either is `pending` until the
    sender has acted on it.
    """

    def __init__(self, home: Home) -> None:
        self._file = home.services / "shown.json"
        self._name = signed(None).get("by")

    def note(self, status: Json, subjects: tuple[Subject, ...] = SUBJECTS) -> None:
        """Remember what a status has open, in place of what was shown before."""
        question = status.get("question")
        ids = {
            "failure": status.get("failureId"),
            "question": question and question["id"],
            "approval": [each["id"] for each in status.get("approvals", ())],
        }
        seen_by_subject: dict[Subject, Json] = {}
        for subject in subjects:
            opened = ids[subject]
            response = _last_response(status, subject)
            seen = {"open": opened, "pending": bool(opened), "after": response and response["id"]}
            seen_by_subject[subject] = {**seen, "startedAt": status.get("startedAt")} if opened or response else {}
        self._write(status["runId"], seen_by_subject)

    def note_output(self, run_id: str, at: datetime, has_ended: bool) -> None:
        """Remember that the output was read. That of a launch which still runs shows no failure yet."""
        seen = {"at": at.isoformat(), "pending": True}
        self._write(run_id, dict.fromkeys(("failure", "question") if has_ended else ("question",), seen))

    def settle(self, run_id: str, subject: Subject) -> None:
        """Record that the sender has dealt with what they saw, so that their next command is not about that."""
        if seen := self._read(run_id, subject):
            self._write(run_id, {subject: {**seen, "pending": False}})

    def failure_meant(self, status: Json, started: datetime) -> str | None:
        """Return the `ifFailure` of a retry whose command was started at that time."""
        if not (status["failure"] and status.get("failureId")):
            return None
        seen = self._last_seen(status, "failure")
        retry = _last_response(status, "failure")
        failed_again_meanwhile = retry and status["attempts"] and is_since(status["failedAt"], started)
        if retry and failed_again_meanwhile:
            raise _already_retried(retry, status)
        if seen.get("pending") and seen.get("open"):
            return str(seen["open"])
        if retry and status["state"] != "retrying" and self._has_missed(retry, seen):
            raise _already_retried(retry, status)
        return str(status["failureId"])

    def question_meant(self, status: Json, started: datetime) -> str:
        """Return the `ifQuestion` of a message whose command was started at that time."""
        seen = self._last_seen(status, "question")
        answer = _last_response(status, "question")
        if seen.get("pending") and seen.get("open"):
            return str(seen["open"])
        if answer and (is_since(answer["at"], started) or self._has_missed(answer, seen)):
            return str(answer["id"])
        return str(status["question"]["id"]) if status["question"] else NO_QUESTION

    def approval_meant(self, status: Json, started: datetime) -> str | None:
        """Return the `action` of an approve or a reject that names none. With None, the run says why it must."""
        waiting = [each["id"] for each in status.get("approvals", ())]
        if len(waiting) != 1:
            return None
        seen = self._last_seen(status, "approval")
        decision = _last_response(status, "approval")
        if seen.get("pending") and seen.get("open"):
            return str(waiting[0] if waiting[0] in seen["open"] else seen["open"][0])
        if decision and (is_since(decision["at"], started) or self._has_missed(decision, seen)):
            return str(decision["actions"][0])
        return None if is_since(status["approvals"][0]["askedAt"], started) else str(waiting[0])

    def _has_missed(self, response: Json, seen: Json) -> bool:
        """Whether the sender may still mean what this retry or answer has dealt with."""
        if "at" in seen:
            has_seen = datetime.fromisoformat(response["at"]) <= datetime.fromisoformat(seen["at"])
        else:
            has_seen = seen.get("after") == response["id"]
        # With nothing pending, they may have read it on the page or in a notification, before the other person acted.
        return not has_seen and bool(seen.get("pending") or response["by"] != self._name)

    def _last_seen(self, status: Json, subject: Subject) -> Json:
        """Return what the sender last saw of this run. An id can be used again, so a record may be of another run."""
        seen = self._read(status["runId"], subject)
        if "at" in seen:
            is_same_run = datetime.fromisoformat(seen["at"]) >= datetime.fromisoformat(status["startedAt"])
        else:
            is_same_run = seen.get("startedAt") == status["startedAt"]
        return seen if is_same_run else {}

    def _keys(self, run_id: str, subject: Subject) -> list[str]:
        """Return the record's keys, for this terminal and for anywhere.

        The commands of one terminal share a session. Over ssh or from cron, they share only the name.
        """
        return [f"{subject} {self._name} {session} {run_id}" for session in (os.getsid(0), "anywhere")]

    def _read(self, run_id: str, subject: Subject) -> Json:
        kept = read_hint(self._file) or {}
        return next((kept[key] for key in self._keys(run_id, subject) if key in kept), {})

    def _write(self, run_id: str, seen_by_subject: dict[Subject, Json]) -> None:
        changes = {key: seen for subject, seen in seen_by_subject.items() for key in self._keys(run_id, subject)}
        kept = read_hint(self._file) or {}
        if all(kept.get(key, {}) == seen for key, seen in changes.items()):
            return
        with suppress(OSError), locked(self._file.with_suffix(".lock")):  # A full disk must not hide a status.
            others = [(key, seen) for key, seen in (read_hint(self._file) or {}).items() if key not in changes]
            entries = [(key, seen) for key, seen in (*others, *changes.items()) if seen]
            write_json(self._file, dict(entries[-_MOST_KEPT:]), durable=False)


def _last_response(status: Json, subject: Subject) -> Json | None:
    """Return the latest retry, approve or reject, or the latest answer, which is known by its question's id."""
    if subject == "approval":
        return next((request for request in reversed(status.get("requests", ())) if "actions" in request), None)
    if subject == "question":
        answer = status.get("lastAnswer")
        return {"id": answer["question"], "by": answer["by"], "at": answer["at"]} if answer else None
    retries: list[Json] = [request for request in status.get("requests", ()) if request["command"] == "retry"]
    if not retries and status.get("attempts") and status.get("failedAt"):  # A status has only the newest requests.
        return {"id": status["failureId"], "by": None, "at": status["failedAt"]}
    return retries[-1] if retries else None


def _already_retried(retry: Json, status: Json) -> TakebackError:
    reason = f"{retry['by'] or 'Someone'} has already retried, and the run has failed again."
    return TakebackError("stale_failure", reason, status["can"])
