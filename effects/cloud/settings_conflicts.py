"""Telling someone's change of a resource's settings from the run's own."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from takeback.effects.base.effect import Unavailable
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.base.restored_versions import Aliases
from takeback.effects.cloud.failures import may_pass

SettingDigests = dict[str, str]
"""A digest of each setting that could be read."""

NOT_SET = "none"
_UNANSWERED = "unanswered"


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]


def read_settings(readers: Mapping[str, Callable[[], Any]]) -> SettingDigests:
    settings = {}
    for name, read in readers.items():
        try:
            settings[name] = digest_of(value) if (value := read()) else NOT_SET
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
                settings[name] = NOT_SET
            elif may_pass(error):
                settings[name] = _UNANSWERED
    return settings


@dataclass(frozen=True)
class OwnChanges:
    """What the run's own calls have made of one resource's settings. Those are no conflict."""

    recorder: EffectRecorder
    endpoint: str
    resource: str

    def note(self, before: SettingDigests, after: SettingDigests) -> None:
        for name in before.keys() & after.keys():
            if _UNANSWERED not in (before[name], after[name]):
                self._aliases(name).add(after[name], before[name])

    def others(self, left: SettingDigests, now: SettingDigests) -> list[str]:
        """The names of the settings that someone else has changed."""
        names = sorted(name for name in left.keys() & now.keys() if left[name] != _UNANSWERED)
        if unread := [name for name in names if now[name] == _UNANSWERED]:
            raise Unavailable(f"The service does not show the {unread[0]} of the {self.resource} just now.")
        return [name for name in names if left[name] not in self._aliases(name).of(now[name])]

    def _aliases(self, name: str) -> Aliases:
        run = self.recorder.run.key if self.recorder.run else "steps"  # A workflow's steps have a recorder each.
        return Aliases(self.recorder, f"{run} {self.endpoint} {self.resource} {name}")
