"""Reverting the creation of a resource that goes by its name.

A call to create one may as well find one that exists, and a name may be used again.
"""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar, Self

from takeback.contract.text import some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck
from takeback.effects.cloud.call import FAILURES, LONGEST_CALL, CloudCall, NoWayBack, ReversibleCloudEffect
from takeback.effects.cloud.settings_conflicts import OwnChanges, SettingDigests
from takeback.store.system.atomic_files import write_file

OWNER_TAG = "takeback:created-by"
_LONGEST_TEARDOWN = 75


@dataclass(frozen=True)
class ResourceIdentity:
    """What tells a resource from a later one of the same name."""

    created: float | None
    """By the service's clock. None where it may not be read, as for `tags`."""
    tags: dict[str, str] | None


class CreatedResource(ReversibleCloudEffect):
    noun: ClassVar[str]
    named_by: ClassVar[str]

    name: str
    began: float
    ended: float | None = None
    created: float | None = None
    marked: bool = False
    settings: SettingDigests = {}  # noqa: RUF012

    @classmethod
    @abstractmethod
    def look(cls, client: Any, name: str) -> tuple[bool, dict[str, Any]]:
        """Whether it exists, and the service's reply or error."""

    @abstractmethod
    def inspect(self, client: Any) -> ResourceIdentity: ...

    @abstractmethod
    def set_tags(self, client: Any, tags: dict[str, str]) -> None: ...

    @abstractmethod
    def losses(self, client: Any, site: Site) -> str:
        """Say what would be deleted with it.

        Raises `Stuck` if it holds what is someone else's, or is not being taken back.
        """

    @abstractmethod
    def destroy(self, client: Any, site: Site) -> None: ...

    @classmethod
    def read_settings(cls, client: Any, name: str) -> SettingDigests:
        """Read the settings that someone may change later, and that would be lost with it."""
        return {}

    @classmethod
    def alters(cls, parameters: dict[str, Any]) -> bool:
        """Whether the call would change a resource that exists already."""
        return False

    @classmethod
    def before(cls, call: CloudCall) -> Self | None:
        exists, reply = cls.look(call.client, name := call.parameters[cls.named_by])
        if exists and cls.alters(call.parameters):
            raise NoWayBack(f"The {cls.noun} existed before, and this may have changed its settings.")
        return None if exists else cls(**call.basics(), name=name, began=_time_of(reply))

    def after(self, call: CloudCall, reply: dict[str, Any] | None) -> None:
        exists, answer = self.look(call.client, self.name)
        if exists or not self.under_way_until:
            self.ended = _time_of(answer) + bool(exists or reply)
        if exists:
            found = ResourceIdentity(None, None)
            with suppress(*FAILURES):
                found = self.inspect(call.client)
            if found.created is not None and found.created < self.began - 5:
                self.why_not = f"Someone else created the {self.noun} at the same time, so it is never deleted."
                return
            self.created = found.created
            if found.tags is not None:
                with suppress(*FAILURES):
                    self.set_tags(call.client, {**found.tags, OWNER_TAG: call.key})
                    self.marked = True
            self.settings = self.read_settings(call.client, self.name)

    @property
    def resources(self) -> Sequence[Sequence[str]]:
        return [[self.access.service, self.name]]

    def preview(self, client: Any, site: Site) -> Sequence[str]:
        if not self._is_there(client, site):
            return [f"Nothing: there is no {self._what}"]
        losses = self.losses(client, site)
        changed = self._compare_settings(client, site)
        lost = f". Someone's change of its {some(changed)} is lost" if changed else ""
        return [f"Delete the {self._what} for good, {losses}{lost}"]

    def take_back(self, client: Any, site: Site) -> str | None:
        if not self._is_there(client, site):
            return f"There is no {self._what}."
        self.losses(client, site)
        self._compare_settings(client, site)
        write_file(site.folder / "found", b"")
        self.destroy(client, site)
        wait_until(lambda: not self.look(client, self.name)[0], f"The {self._what} was deleted, but is still there.")
        return None

    @property
    def _what(self) -> str:
        return f"{self.noun} {self.name}"

    def _compare_settings(self, client: Any, site: Site) -> list[str]:
        """Return the settings that someone has changed. Raises `Stuck` if there are any, unless it is forced."""
        own = OwnChanges(site.recorder, self.access.endpoint, self._what)
        changed = own.others(self.settings, self.read_settings(client, self.name)) if self.settings else []
        if changed and not site.force:
            raise Stuck(f"Someone has changed the {some(changed)} of the {self._what} since. --force deletes it.")
        return changed

    def _is_there(self, client: Any, site: Site) -> bool:
        if not self.look(client, self.name)[0]:
            if not (site.folder / "found").exists():
                self.check_absence(site)
            return False
        found = self.inspect(client)
        if not site.force and not self._is_ours(found, site):
            raise Stuck(
                f"The {self._what} is not known to be the one that the agent made. Someone may have made it anew."
            )
        return True

    def _is_ours(self, found: ResourceIdentity, site: Site) -> bool:
        if found.tags and OWNER_TAG in found.tags:
            # AWS moves a bucket's date when its settings change. Other servers may keep a deleted one's tags.
            dated = self.access.is_aws or None in (found.created, self.created) or found.created == self.created
            return dated and found.tags[OWNER_TAG] == site.key
        # A new set of tags may have replaced ours. Times are only to the second, so our tag counts first.
        has_no_tags_any_more = self.marked and found.tags == {}
        if found.created is None or has_no_tags_any_more:
            return False
        if self.created is not None:
            return found.created == self.created
        return self.began - 1 <= found.created < (self.ended or self.began + LONGEST_CALL)


def wait_until(condition: Callable[[], bool], otherwise: str) -> None:
    deadline = time.monotonic() + _LONGEST_TEARDOWN
    pause = 0.1
    while not condition():
        if time.monotonic() > deadline:
            raise Stuck(otherwise)
        time.sleep(pause)
        pause = min(pause * 2, 5)


def _time_of(reply: dict[str, Any]) -> float:
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()
    return time.time()
