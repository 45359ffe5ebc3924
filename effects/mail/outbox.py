"""The effect of a mail that waits in the outbox, and its delivery.

One file holds its state, and a revert never overlaps a delivery.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

from takeback.contract.errors import TakebackError
from takeback.contract.text import count, some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Effect, Stuck, TooLate
from takeback.effects.mail import message, smtp
from takeback.store.blobs.store import Blobs
from takeback.store.system.atomic_files import read_json, write_json

PAUSES = (5, 30, 120, 600, 1800)
"""Seconds between attempts that certainly sent nothing."""
_CUT_OFF = "The program was cut off while it queued the mail, and may queue it again."


def when(moment: datetime | None = None) -> str:
    return f"{(moment or datetime.now(UTC)).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


@dataclass(frozen=True)
class Delivery:
    """How far a mail has got. It is stored in `fate.json`."""

    state: Literal["held", "withdrawn", "abandoned", "leaving", "sent"] = "held"
    at: str = ""
    why: str = ""
    failures: int = 0
    refused: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, site: Site) -> Self:
        return cls(**read_json(site.folder / "fate.json") or {})

    def write(self, site: Site) -> Self:
        write_json(site.folder / "fate.json", asdict(self))
        return self


class HeldMail(Effect):
    kind = "mail"

    sender: str
    recipients: list[str]
    blind: list[str]
    international: bool
    message_id: str
    blob: str
    gist: str
    until: datetime

    @property
    def summary(self) -> str:
        return f"Queued for {some(self.recipients)}, due at {when(self.until)}"

    @property
    def due(self) -> datetime:
        return self.until

    @property
    def resources(self) -> Sequence[Sequence[str]]:
        return ()

    def describe(self, site: Site) -> Iterable[str]:
        yield self._describe_delivery(Delivery.read(site))
        yield from (f"+{line}" for line in message.shown(self._data(site), self.blind))

    def check(self, site: Site) -> Sequence[str]:
        delivery = self._check_not_sent(site)
        if delivery.state == "held":
            return [f"Withdraw the mail to {some(self.recipients)} for good. It is due at {when(self.until)}."]
        return [self._describe_delivery(delivery)]

    def revert(self, site: Site) -> str:
        self._check_not_sent(site)
        Delivery("withdrawn").write(site)
        return "It never left."

    def deliver(self, site: Site) -> str | datetime:
        delivery = Delivery.read(site)
        if delivery.state == "held":
            delivery = self._attempt(site, delivery).write(site)
            is_first_failure = delivery.state == "held" and delivery.failures == 1
            if delivery.refused or is_first_failure:
                site.recorder.notice(f"The mail to {some(self.recipients)}: {self._describe_delivery(delivery)}")
        if delivery.state == "held":
            return datetime.now(UTC) + timedelta(seconds=PAUSES[delivery.failures - 1])
        if delivery.state in ("leaving", "abandoned"):
            raise Stuck(self._describe_delivery(delivery))
        return self._describe_delivery(delivery).rstrip(".")

    def _attempt(self, site: Site, delivery: Delivery) -> Delivery:
        if site.outcome != "ok":
            return Delivery("abandoned", why=_CUT_OFF)

        def note_leaving() -> None:
            Delivery("leaving", when(), "The worker stopped before it had the server's answer.").write(site)

        try:
            server = smtp.Server.of(site.recorder.settings("mail"), site.recorder.vault.environment)
            envelope = smtp.Envelope(self.sender, self.recipients, self.international)
            refused = smtp.transmit(server, envelope, self._data(site), note_leaving)
        except smtp.MaybeSent as maybe_sent:
            return replace(Delivery.read(site), why=str(maybe_sent))
        except smtp.NotSent as failure:
            will_retry = failure.is_transient and delivery.failures < len(PAUSES)
            return Delivery("held" if will_retry else "abandoned", when(), str(failure), delivery.failures + 1)
        except TakebackError as error:
            return Delivery("abandoned", why=f"{error.reason.rstrip('.')}.")
        return Delivery("sent", when(), refused=refused)

    def _check_not_sent(self, site: Site) -> Delivery:
        delivery = Delivery.read(site)
        if delivery.state == "sent":
            raise TooLate(f"It was sent at {delivery.at}, to {self._reached(delivery)}. Nothing can call it back.")
        if delivery.state == "leaving":
            raise Stuck(self._describe_delivery(delivery))
        return delivery

    def _describe_delivery(self, delivery: Delivery) -> str:
        match delivery.state:
            case "held" if delivery.failures:
                return f"It could not leave at {delivery.at}, and was kept for another attempt. {delivery.why}"
            case "held":
                return f"{self.summary}."
            case "withdrawn":
                return "Withdrawn before it left."
            case "abandoned":
                attempts = f" in {count(delivery.failures, 'attempt')}" if delivery.failures > 1 else ""
                return f"It was not sent{attempts}, and will not be. {delivery.why}"
            case "leaving":
                return (
                    f"Whether it was sent at {delivery.at} is not known, so it is not sent again. {delivery.why} "
                    f"Look for {self.message_id} in the server's log."
                )
        refused = f", but refused for {smtp.listed(delivery.refused)}" if delivery.refused else ""
        return f"Sent at {delivery.at} to {self._reached(delivery)}{refused}."

    def _reached(self, delivery: Delivery) -> str:
        return some(each for each in self.recipients if each not in delivery.refused)

    def _data(self, site: Site) -> bytes:
        with Blobs(site.recorder.home) as blobs:
            return blobs.get(bytes.fromhex(self.blob))
