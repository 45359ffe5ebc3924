"""A boto3 call that may change something, and the base classes of its effects: irreversible, or reversible."""

import math
import re
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

from botocore.exceptions import BotoCoreError, ClientError

from takeback.contract.text import some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Effect, Stuck, Unavailable, check_stays_gone
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.cloud.access import HOW_TO_RENEW, Access, is_renewed
from takeback.effects.cloud.failures import may_pass
from takeback.store.runs import restore_markers

FAILURES = (BotoCoreError, ClientError)
LONGEST_CALL = 120
"""Seconds for which a service may go on with a call that its caller has given up."""
_BAD_KEYS = re.compile(r"40[03]|Expired.*|RequestExpired|Invalid(?:AccessKeyId|ClientTokenId|Token)|AuthFailure")
"""A reply to HEAD has only its status."""
_IDENTIFIER = re.compile(r"Bucket|Name|QueueUrl|Resources|.*(?:Name|Arn|Identifier)|(?!Access|Client|SSE).*Ids?")


class NoWayBack(Exception):
    """Raised when a call turns out to be irreversible. The text says why."""


@dataclass
class CloudCall:
    """A call that is about to be made, with all that is needed to journal it."""

    recorder: EffectRecorder
    key: str
    client: Any
    """The caller's own. What is asked of it while a call is being journaled is not journaled."""
    session: Any
    operation: str
    parameters: dict[str, Any]
    max_size: int

    @property
    def title(self) -> str:
        service = self.client.meta.service_model.service_name
        given = self.parameters
        if service == "s3" and "Bucket" in given:
            return f"s3 {self.operation} s3://{given['Bucket']}" + (f"/{given['Key']}" if "Key" in given else "")
        values = (value for name, value in given.items() if _IDENTIFIER.fullmatch(name))
        names = [each for value in values for each in (value if isinstance(value, list) else [value])]
        return f"{service} {self.operation} {some(each for each in names if isinstance(each, str))}".strip()

    def basics(self) -> dict[str, Any]:
        return {
            "title": self.recorder.clean(self.title),
            "access": Access.of(self.client, self.session, self.recorder.vault),
        }


class CloudEffect(Effect):
    """A journaled call, which is irreversible unless a subclass knows its inverse.

    Its parameters' values may be secrets, so only their names are kept.
    """

    kind = "cloud"

    title: str
    why_not: str | None = None
    parameters: Sequence[str] = ()

    @classmethod
    def before(cls, call: CloudCall) -> Self | None:
        """Read what the call may change, and return its effect.

        Returns None if it will change nothing. May raise `NoWayBack`.
        """
        return cls.unrecoverable(call, "No inverse of this call is known.")

    @classmethod
    def unrecoverable(cls, call: CloudCall, why: str) -> Self:
        return cls(
            title=call.recorder.clean(call.title), why_not=call.recorder.clean(why), parameters=list(call.parameters)
        )

    def after(self, call: CloudCall, reply: dict[str, Any] | None) -> None:
        """Record what the call made. There is no reply if its outcome is unknown."""

    @property
    def is_empty(self) -> bool:
        return False

    @property
    def summary(self) -> str:
        return self.title

    @property
    def irreversible(self) -> str | None:
        return self.why_not

    def describe(self, site: Site) -> Iterable[str]:
        return [f"+ {self.title}", f"+   with {', '.join(self.parameters) or 'no parameters'}", self.why_not or ""]

    def check(self, site: Site) -> Sequence[str]:
        raise Stuck(self.why_not)

    def revert(self, site: Site) -> str | None:
        raise Stuck(self.why_not)


class ReversibleCloudEffect(CloudEffect):
    """A journaled call that has an inverse."""

    access: Access
    under_way_until: float = 0
    """Nobody has seen the call end, so it may yet be carried out."""

    @property
    def resources(self) -> Sequence[Sequence[str]]:
        return [[self.access.service]]

    @property
    def compares_first(self) -> bool:
        return True

    def describe(self, site: Site) -> Iterable[str]:
        return [f"+ {self.title} (in {self.access.region}, at {self.access.endpoint})"]

    def check(self, site: Site) -> Sequence[str]:
        with explaining():
            return self.preview(self.access.client(site.recorder.vault), site)

    def revert(self, site: Site) -> str | None:
        with explaining():
            return self.take_back(self.access.client(site.recorder.vault), site)

    def check_absence(self, site: Site) -> None:
        """Raises `Stuck` where finding no trace of the call does not show that it has left none."""
        check_stays_gone(site)
        if (left := self.under_way_until - time.time()) > 0:
            raise Unavailable(f"It got no reply, and may still be carried out. Try again in {math.ceil(left)} s.")
        if is_renewed(site.recorder.vault):
            raise Stuck("The renewed keys find no trace of it, but they may be those of another account.")
        if restore_markers.is_of_other_machine(site.folder):
            raise Stuck(f"{restore_markers.OTHER_MACHINE} The service here has no trace of it.")

    def previewed(self, site: Site, topic: str) -> dict[Any, Any]:
        """What the earlier checks of this preview would have done at its endpoint."""
        name = f"cloud {self.access.endpoint} {topic}"
        return site.preview.shared(name, lambda: nullcontext({})) if site.preview else {}

    @abstractmethod
    def preview(self, client: Any, site: Site) -> Sequence[str]: ...

    @abstractmethod
    def take_back(self, client: Any, site: Site) -> str | None: ...


def code_of(error: Exception) -> str:
    return str(error.response.get("Error", {}).get("Code")) if isinstance(error, ClientError) else type(error).__name__


def describe_error(error: Exception) -> str:
    return f"{error.operation_name} got {code_of(error)}" if isinstance(error, ClientError) else code_of(error)


def remedy(error: Exception) -> str:
    return f" {HOW_TO_RENEW}" if _BAD_KEYS.fullmatch(code_of(error)) else ""


@contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        failure = Unavailable if may_pass(error) else Stuck
        raise failure(f"{error}{remedy(error)}") from None


def pages(client: Any, method: str, **parameters: Any) -> Iterator[dict[str, Any]]:
    yield from client.get_paginator(method).paginate(**parameters)
