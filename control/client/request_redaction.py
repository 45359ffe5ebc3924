"""Preparing a request's payload so that it holds no secret, because Temporal records a payload exactly as it arrives.

Free text is redacted. A message must reach the agent as it was typed, so its text goes into the run's store, and the
payload has a reference and a redacted preview.
"""

import asyncio
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.message_preview import preview
from takeback.contract.model.payload_redaction import has_free_text, redacted_request
from takeback.contract.secrets.names import secrets_in
from takeback.contract.text import redact
from takeback.store.home import Home
from takeback.store.runs.messages import MessageTexts

if TYPE_CHECKING:
    from takeback.store.runs.stored_run import StoredRun

_NOT_FROM_HERE = (
    "The message seems to hold a secret, and the run's store is not on this machine, so Temporal's history would keep "
    "it as typed. Nothing was sent. Send it from the run's machine and home, or leave the secret out."
)


class OutgoingRequest:
    """One request's payload. It is made once, however often it has to be sent."""

    def __init__(self, command: names.Command, fields: Json, home: Home | None, codec: PayloadCodec | None) -> None:
        self._command = command
        self._fields = fields
        self._home = home
        self._codec = codec
        self._payload: Json | None = None
        self._kept: tuple[MessageTexts, str] | None = None

    @property
    def status_query(self) -> Json | None:
        """The argument of the status query that `payload` needs. Only the overview has the key of the run's folder."""
        return {"overview": True} if has_free_text(self._fields, keep=()) else None

    async def payload(self, status: Json) -> Json:
        if self._payload is None:
            self._payload = await self._make_payload(status)
        return self._payload

    def discard_text(self) -> None:
        """Remove the stored text of a message that the run has not taken."""
        if self._kept:
            texts, ref = self._kept
            texts.discard(ref)
            self._kept = None

    async def _make_payload(self, status: Json) -> Json:
        run = self._run_in_store(status)
        secrets = secrets_in(os.environ)
        if run:
            from takeback.store.secrets.run_secrets import all_secrets

            secrets += await asyncio.to_thread(all_secrets, run)
        # A workflow's code gets the result of a hand-back as data. Any other run only quotes it.
        payload = redacted_request(self._fields, secrets, keep=("result",) if status.get("inWorkflow") else ())
        text = self._fields.get("text")
        has_conversation = "name" in status["agent"]
        if self._command == "message" and isinstance(text, str) and has_conversation:
            payload |= await self._message_fields(text, run, secrets)
        return payload

    async def _message_fields(self, text: str, run: "StoredRun | None", secrets: list[str]) -> Json:
        if run and text.strip() and (ref := await asyncio.to_thread(self._keep, run, text)):
            return {"text": preview(text, secrets), "stored": {"ref": ref, "length": len(text)}}
        if redact(text, secrets) != text and not await self._encrypts():
            raise TakebackError("secret_in_message", _NOT_FROM_HERE)
        return {"text": text}

    def _keep(self, run: "StoredRun", text: str) -> str | None:
        """Store a text where the run's next launch will find it. None if the run has just left this machine."""
        from takeback.control.movable_runs import can_move

        texts = MessageTexts(run.folder)
        ref = texts.keep(text)
        self._kept = (texts, ref)
        if can_move(run):
            from takeback.activities.movable_runs import upload

            try:
                upload(run)  # First, so that whichever machine takes the run has every text that its queue names.
            except TakebackError as error:
                if error.code != names.MOVED_AWAY:
                    raise
                self.discard_text()
                return None
        return ref

    def _run_in_store(self, status: Json) -> "StoredRun | None":
        """Return the stored run, if this machine has it now."""
        if "overview" not in status or status["inWorkflow"]:
            return None
        from takeback.store.runs.stored_run import StoredRun

        with suppress(TakebackError, OSError):
            home = self._home or Home.locate()
            if not (home.path / "store").is_dir():
                return None  # Looking further would set a home up.
            if "machine" in status and status["machine"]["id"] != home.id:
                return None
            run = StoredRun(home, status["overview"]["key"])
            return run if run.spec.run_id == status["runId"] else None
        return None

    async def _encrypts(self) -> bool:
        """Whether the client encrypts payloads with takeback's keys. Any other codec may only compress them."""
        encoded = await self._codec.encode([Payload()]) if self._codec else []
        return any(each.metadata.get("encoding") == names.ENCRYPTED_ENCODING for each in encoded)
