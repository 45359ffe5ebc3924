"""Taking back one write or deletion of an S3 object: compare, restore, and read back."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from takeback.contract.text import size_text, some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck, check_stays_gone
from takeback.effects.base.restored_versions import Aliases
from takeback.effects.cloud.s3_object import ObjectState, S3Object, StoredObject
from takeback.effects.cloud.settings_conflicts import OwnChanges
from takeback.store.blobs.store import Blobs
from takeback.store.system.atomic_files import write_file

_MOST_REPEATS = 20


class ObjectChange(BaseModel):
    key: str
    deletes: bool
    before: ObjectState = ObjectState()
    kept: StoredObject | None = None
    """None if there was no object, or the bucket keeps it as a version."""
    after: ObjectState | None = None
    expected: str | None = None
    """The ETag that it writes."""
    retried: bool = False
    """So it may have made several versions."""
    why_not: str | None = None


@dataclass(frozen=True)
class ObjectReverter:
    change: ObjectChange
    target: S3Object
    site: Site
    endpoint: str
    check_absence: Callable[[Site], None]

    def preview(self, states: dict[Any, ObjectState], removed: dict[Any, bool]) -> str:
        target = self.target
        before = self.change.before
        now = states.get((target.bucket, target.key)) or self._look()
        if not self._is_needed(now):
            self._check_whole(now)
            return f"Nothing: {target} is as it was before"
        self._check_source()
        states[target.bucket, target.key] = before
        removed[target.bucket, target.key, now.version or "null"] = True
        removed[target.bucket, target.key, before.version or "null"] = before.etag is None and not before.version
        whose = "what the agent wrote" if self._is_ours(now) else "someone's later change"
        lost = f", which destroys {whose} ({size_text(now.size)}) for good" if now.etag else ""
        if now.lasting_version and not self._is_ours(now):
            removed[target.bucket, target.key, now.version] = False
            lost = ". Someone's later version stays in the bucket"
        self._check_nothing_unread()
        return (f"Put back {target} ({size_text(before.size)})" if before.etag else f"Delete {target}") + lost

    def revert(self) -> str | None:
        before = self.change.before
        now = self._look()
        if self._is_needed(now):
            self._check_source()
            write_file(self._started, b"")
            now = self._drop_versions(now)
            if not self._is_as_before(now) or self._looks_unchanged(now):
                self._write(now)
            if not self._is_restored(now := self._look()):
                raise Stuck("It was put back, but does not read as it did before.")
        if self._started.exists():
            self._aliases.add(now.state, before.state)
        self._check_whole(now)
        return None if self._started.exists() else f"{self.target} was as before already."

    def _check_whole(self, now: ObjectState) -> None:
        """Raise `Stuck` unless the object has its earlier contents, metadata and tags, as far as those can be read."""
        if not self._started.exists():
            check_stays_gone(self.site)
            if self.change.after is None or now.etag is None:
                self.check_absence(self.site)
        elif self.change.kept:
            before = self.change.before.settings
            if differing := [name for name in before if now.settings.get(name) != before[name]]:
                raise Stuck(f"Its contents are back, but not its {some(differing)}.")
            self._check_nothing_unread()

    def _check_nothing_unread(self) -> None:
        """Raise `Stuck` if the object came back from a copy that is incomplete.

        A copy lacks what could not be read. A version in the bucket has it all.
        """
        if self.change.kept and (unread := self.change.before.unread):
            lost = f"its {' and '.join(unread)} could not be read before the call, so any that it had are lost"
            raise Stuck(f"Its contents are put back, but {lost}.")

    def _look(self) -> ObjectState:
        known = (self.change.before, self.change.after)
        return self.target.look(grants=any(each and "grants" in each.settings for each in known))

    @property
    def _aliases(self) -> Aliases:
        return Aliases(self.site.recorder, f"{self.endpoint} {self.target}")

    @property
    def _started(self) -> Path:
        return self.site.folder / hashlib.sha256(self.target.key.encode()).hexdigest()[:32]

    def _is_needed(self, now: ObjectState) -> bool:
        if self.change.why_not:
            raise Stuck(f"It is irreversible. {self.change.why_not}")
        if self._looks_unchanged(now):
            return True
        if self._is_as_before(now) or (self._started.exists() and self._is_restored(now)):
            return False
        if self._is_ours(now) or self.site.force:
            return True
        if self.change.after is None:
            raise Stuck("It is neither as it was before nor as the call would leave it. Someone may have changed it.")
        raise Stuck(f"Someone has {'changed' if now.etag else 'deleted'} it since.")

    def _looks_unchanged(self, now: ObjectState) -> bool:
        """Whether the call wrote what was there already.

        The same bytes may have been written with other grants, encryption or storage class.
        """
        return bool(self.change.kept and self._is_as_before(now) and self._is_ours(now))

    def _is_as_before(self, now: ObjectState) -> bool:
        return self.change.before.state in self._aliases.of(now.state)

    def _is_ours(self, now: ObjectState) -> bool:
        change = self.change
        if change.after:
            own = OwnChanges(self.site.recorder, self.endpoint, str(self.target))
            readings = (now.comparable | {"state": state} for state in self._aliases.of(now.state))
            if any(not own.others(change.after.comparable, each) for each in readings):
                return True
        if change.after and not (change.retried and self._started.exists()):
            return False
        return now.etag is None if change.deletes else now.etag is not None and now.etag == change.expected

    def _is_restored(self, now: ObjectState) -> bool:
        """Whether the object has its earlier contents.

        An ETag also depends on how the object was uploaded and encrypted.
        """
        before, kept = self.change.before, self.change.kept
        if self._is_as_before(now):
            return True
        if now.etag is None or before.etag is None:
            return now.etag == before.etag and not self._is_ours(now)
        if (now.size, now.attributes) != (before.size, before.attributes) or self._is_own_version(now):
            return False
        if now.etag == before.etag:
            return True
        return self.target.digest(now) == (kept.contents if kept else self.target.digest(before, before.version))

    def _is_own_version(self, now: ObjectState) -> bool:
        return bool(now.version and self.change.after and now.lasting_version == self.change.after.version)

    def _check_source(self) -> None:
        before = self.change.before
        needs_earlier_version = before.etag and not self.change.kept
        if needs_earlier_version and self.target.look(before.version).etag != before.etag:
            raise Stuck("The version that it replaced is no longer in the bucket.")

    def _drop_versions(self, now: ObjectState) -> ObjectState:
        """Delete the agent's versions and delete markers, so that the earlier version is the current one again."""
        before = self.change.before
        for _ in range(_MOST_REPEATS):
            own = now.lasting_version or (now.version and (before.lasting_version or not before.etag))
            if not own or self._is_as_before(now) or not self._is_ours(now):
                break
            self.target.delete_version(str(now.version))
            now = self._look()
        return now

    def _write(self, now: ObjectState) -> None:
        before, kept = self.change.before, self.change.kept
        may_overwrite = self.site.force or self._is_ours(now) or now.etag is None
        if not may_overwrite:
            raise Stuck("The agent's version is gone. Someone else's, from just before it, is the current one.")
        if before.etag is None:
            if now.etag:
                self.target.delete(now)
            return
        with Blobs(self.site.recorder.home) as blobs:
            self.target.write(before.size, kept or self.target.keep(before, blobs, before.version), blobs, over=now)
