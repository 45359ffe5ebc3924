"""Queueing a mail in its run's outbox or, where no run would deliver it, sending it at once."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from typing import Any

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.policy.mail import hold_seconds
from takeback.contract.policy.values import LONGEST_DURATION
from takeback.contract.text import clean, some
from takeback.effects.base.recorder import EffectRecorder, current, worker_tables
from takeback.effects.mail import capacity, smtp
from takeback.effects.mail.message import prepare
from takeback.effects.mail.outbox import HeldMail
from takeback.store.blobs.store import Blobs
from takeback.store.policy_files import load_one, user_policy_path

DEFAULT_HOLD = 300.0


@dataclass(frozen=True)
class Receipt:
    message_id: str
    action_id: str | None = None
    """None if it was sent at once."""
    due: datetime | None = None
    refused: dict[str, str] = field(default_factory=dict)
    """If it was sent at once: the recipients that the server refused, with its words."""


def send(message: EmailMessage, hold: timedelta | str | float | None = None) -> Receipt:
    """Queue a mail. Until `hold` has passed (a number is seconds), an undo means that it never leaves."""
    seconds = None if hold is None else _seconds(hold)
    recorder = current()
    if recorder is None:
        return _send_now(message, _own_settings(), os.environ)
    return _queue(recorder, message, seconds)


def _queue(recorder: EffectRecorder, message: EmailMessage, seconds: float | None) -> Receipt:
    recorder.check_gate()
    settings = recorder.settings("mail")
    site = recorder.new_site()
    # An attached run takes this process's variables when an effect begins.
    adopted = os.environ if recorder.run and recorder.run.attached else {}
    smtp.Server.of(settings, {**recorder.vault.environment, **adopted})
    prepared = prepare(message, settings.get("sender"), site.key)
    if earlier := recorder.take_repeat(lambda each: each.kind == HeldMail.kind and each.data["gist"] == prepared.gist):
        return Receipt(earlier.data["message_id"], earlier.id, datetime.fromisoformat(earlier.data["until"]))
    capacity.check_capacity(recorder)
    with Blobs(recorder.home) as blobs:
        blob = blobs.put(prepared.data, verify=True).hex()
        blobs.commit()
    hold = timedelta(seconds=settings.get("hold", DEFAULT_HOLD) if seconds is None else seconds)
    mail = HeldMail(
        sender=prepared.sender,
        recipients=prepared.recipients,
        blind=prepared.blind,
        international=prepared.international,
        message_id=prepared.message_id,
        blob=blob,
        gist=prepared.gist,
        until=datetime.now(UTC) + hold,
    )
    entry = recorder.begin(mail, f"Mail {some(mail.recipients, 2)}: {prepared.subject or '(no subject)'}", site)
    entry.end()
    with suppress(OSError):  # The mail is queued, so the caller must not see a failure.
        capacity.note_held(site)
    return Receipt(mail.message_id, entry.action_id, mail.until)


def _send_now(message: EmailMessage, settings: Mapping[str, Any], environment: Mapping[str, str]) -> Receipt:
    server = smtp.Server.of(settings, environment)
    prepared = prepare(message, settings.get("sender"), os.urandom(16).hex())
    envelope = smtp.Envelope(prepared.sender, prepared.recipients, prepared.international)
    try:
        refused = smtp.transmit(server, envelope, prepared.data, lambda: None)
    except smtp.NotSent as failure:
        raise TakebackError("mail_not_sent", clean(f"The mail was not sent. {failure}")) from None
    except smtp.MaybeSent as maybe_sent:
        reason = (
            f"Whether the mail was sent is not known. {maybe_sent} Look for {prepared.message_id} in the server's log."
        )
        raise TakebackError("mail_unknown", clean(reason)) from None
    if refused:
        logging.getLogger("takeback").warning("%s", clean(f"A mail was refused for {smtp.listed(refused)}."))
    return Receipt(prepared.message_id, refused=refused)


def _own_settings() -> Mapping[str, Any]:
    path = user_policy_path()
    settings = (worker_tables.get() or {}).get("mail", {})
    if not settings and os.path.lexists(path):
        settings = load_one(path).effects.get("mail", {})
    if names.UNUSABLE in settings:
        raise TakebackError("bad_policy", settings[names.UNUSABLE])
    if "host" not in settings:
        raise TakebackError("bad_policy", clean(f"No mail server is set. Put [mail] with a host in {path}."))
    return settings


def _seconds(hold: object) -> float:
    seconds = hold.total_seconds() if isinstance(hold, timedelta) else hold
    try:
        if isinstance(seconds, bool) or not isinstance(seconds, int | float):
            return hold_seconds(seconds)
        if not 0 <= seconds <= LONGEST_DURATION:
            raise ValueError("it must be from zero to 100 years")
    except ValueError as error:
        raise TakebackError("bad_mail", clean(f"The mail was not sent. hold = {hold!r}: {error}.")) from None
    return seconds
