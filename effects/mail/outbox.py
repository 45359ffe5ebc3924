"""A mail in the outbox. One file holds its fate, and `outside` lets no revert overlap a delivery."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

from takeback.contract.errors import TakebackError
from takeback.contract.text import count, some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Effect, Stuck
from takeback.effects.mail import message, smtp
from takeback.store.blobs.store import Blobs
from takeback.store.system.atomic_files import read_json, write_json

PAUSES = (5, 30, 120, 600, 1800)
"""Seconds between attempts that certainly sent nothing."""
_CUT_OFF = "The program was cut off while it queued the mail, and may queue it again."


def when(moment: datetime | None = None) -> str:
    return f"{(moment or datetime.now(UTC)).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


@dataclass(frozen=True)
class Fate:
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

    def describe(self, site: Site) -> Iterable[str]:
        yield self._account(Fate.read(site))
        yield from (f"+{line}" for line in message.shown(self._data(site), self.blind))

    def check(self, site: Site) -> Sequence[str]:
        fate = self._still_here(site)
        if fate.state == "held":
            return [f"Withdraw the mail to {some(self.recipients)} for good. It is due at {when(self.until)}."]
        return [self._account(fate)]

    def revert(self, site: Site) -> str:
        self._still_here(site)
        Fate("withdrawn").write(site)
        return "It never left."

    def deliver(self, site: Site) -> str | datetime:
        fate = Fate.read(site)
        if fate.state == "held":
            fate = self._attempt(site, fate).write(site)
            if fate.refused or (fate.state == "held" and fate.failures == 1):
                site.ledger.notice(f"The mail to {some(self.recipients)}: {self._account(fate)}")
        if fate.state == "held":
            return datetime.now(UTC) + timedelta(seconds=PAUSES[fate.failures - 1])
        if fate.state in ("leaving", "abandoned"):
            raise Stuck(self._account(fate))
        return self._account(fate).rstrip(".")

    def _attempt(self, site: Site, fate: Fate) -> Fate:
        if site.outcome != "ok":
            return Fate("abandoned", why=_CUT_OFF)

        def mark() -> None:
            Fate("leaving", when(), "The worker stopped before it had the server's answer.").write(site)

        try:
            server = smtp.Server.of(site.ledger.settings("mail"), site.ledger.vault.environment)
            envelope = smtp.Envelope(self.sender, self.recipients, self.international)
            refused = smtp.transmit(server, envelope, self._data(site), mark)
        except smtp.Unanswered as doubt:
            return replace(Fate.read(site), why=str(doubt))
        except smtp.NotSent as failure:
            goes_on = failure.may_pass and fate.failures < len(PAUSES)
            return Fate("held" if goes_on else "abandoned", when(), str(failure), fate.failures + 1)
        except TakebackError as error:
            return Fate("abandoned", why=f"{error.reason.rstrip('.')}.")
        return Fate("sent", when(), refused=refused)

    def _still_here(self, site: Site) -> Fate:
        fate = Fate.read(site)
        if fate.state == "sent":
            raise Stuck(f"It was sent at {fate.at}, to {self._reached(fate)}. Nothing can call it back.")
        if fate.state == "leaving":
            raise Stuck(self._account(fate))
        return fate

    def _account(self, fate: Fate) -> str:
        match fate.state:
            case "held" if fate.failures:
                return f"It could not leave at {fate.at}, and was kept for another attempt. {fate.why}"
            case "held":
                return f"{self.summary}."
            case "withdrawn":
                return "Withdrawn before it left."
            case "abandoned":
                attempts = f" in {count(fate.failures, 'attempt')}" if fate.failures > 1 else ""
                return f"It was not sent{attempts}, and will not be. {fate.why}"
            case "leaving":
                return (
                    f"Whether it was sent at {fate.at} is not known, so it is not sent again. {fate.why} "
                    f"Look for {self.message_id} in the server's log."
                )
        refused = f", but refused for {smtp.listed(fate.refused)}" if fate.refused else ""
        return f"Sent at {fate.at} to {self._reached(fate)}{refused}."

    def _reached(self, fate: Fate) -> str:
        return some(each for each in self.recipients if each not in fate.refused)

    def _data(self, site: Site) -> bytes:
        with Blobs(site.ledger.home) as blobs:
            return blobs.get(bytes.fromhex(self.blob))
