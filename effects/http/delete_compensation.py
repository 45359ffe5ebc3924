"""Sending a compensation that is a DELETE: compare first, and call the resource gone only if that has been seen."""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path

import httpx

from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck, check_stays_gone
from takeback.effects.http.compare import ResourceComparison, reading
from takeback.effects.http.edits import changed_fields
from takeback.effects.http.idempotency import Key, send_once
from takeback.effects.http.sending import GONE, StoredRequest, credentials_of, fetch, refused, settings_of, status_of
from takeback.store.system.atomic_files import write_file

IF_HANDLED = "If you have made sure yourself, take the run over and hand it back with this ticked as handled."


def listing(undo: StoredRequest) -> StoredRequest:
    path, mark, query = undo.url.partition("?")
    above = path.rstrip("/").rpartition("/")[0] if path.rstrip("/").count("/") > 2 else path
    return reading(undo).model_copy(update={"url": above + mark + query})


def deleted_mark(site: Site, undo: StoredRequest) -> Path:
    """The file that exists once a compensation of this run has deleted that resource."""
    name = hashlib.sha256(repr((undo.url, undo.body)).encode()).hexdigest()[:32]
    return site.recorder.folder / "effects" / f"http-deleted-{name}"


@dataclass(frozen=True)
class Deletion(ResourceComparison):
    key: Key
    confirmed: bool
    """The server said that it had carried the request out."""

    def preview(self) -> str:
        self._check_not_older()
        return f", which deletes it for good{super().preview()}"

    def carry_out(self) -> str | None:
        self._check_not_older()
        now, tag = self.read()
        if now is not None:
            if self._marked.exists():
                return None
            self.check(now)
            write_file(self._was_read, b"")
        elif self.observed.after and not self._was_read.exists():
            check_stays_gone(self.site)
        response = self._delete(now, tag)
        if response.status_code in GONE:
            self._check_gone(response, now)
            return "It was gone already."
        if not response.is_success:
            raise refused(self.undo, response)
        if not self._has_landed:
            self._check_something_was_deleted()
        write_file(self.site.folder / "deleted", b"")
        write_file(deleted_mark(self.site, self.undo), b"")
        if now is not None:
            self._await_change(now, response)
        elif response.status_code == 202:
            return f"{self.undo} was accepted, and the server will carry it out later."
        return None

    @property
    def _was_read(self) -> Path:
        """The file that exists once a revert has found the resource there."""
        return self.site.folder / "read"

    @property
    def _has_landed(self) -> bool:
        return self.confirmed or self._was_read.exists() or (self.site.folder / "deleted").exists()

    @property
    def _marked(self) -> Path:
        """The file that exists once the server has been seen to keep the resource, marked as deleted."""
        return self.site.folder / "marked"

    def _check_not_older(self) -> None:
        if self.observed.existed and not self.site.force:
            reason = f"{self.place} was there before the request, so it is not the run's to delete."
            raise Stuck(f"{reason} --force deletes it regardless.")

    def _delete(self, now: bytes | None, tag: str | None) -> httpx.Response:
        strong_tag = tag if tag and not tag.startswith("W/") else None
        if now is not None and strong_tag and not self.site.force:
            headers = {"if-match": strong_tag.replace("$", "$$"), **self.undo.headers}
            response = send_once(self.site, self.undo.model_copy(update={"headers": headers}), self.key)
            if response.status_code not in (400, 412, 501):
                return response
            # Either it was edited just now, or its ETag is volatile, or the server takes no conditions.
            if (again := self.read()[0]) is not None:
                self.check(again)
        return send_once(self.site, self.undo, self.key)

    def _check_gone(self, response: httpx.Response, now: bytes | None) -> None:
        got = f"Its compensation, {self.undo}, got {status_of(response)}"
        if now is not None and self.read()[0] is not None:
            raise Stuck(f"{got}, but it is still there. Its credentials may not be allowed to delete it.")
        if response.status_code == 410:
            return
        if not self._has_landed:
            raise Stuck(f"{got}. The request may still be carried out, so try again later. {IF_HANDLED}")
        if not (deleted_mark(self.site, self.undo).exists() or self._is_seen_missing(was_just_read=now is not None)):
            caveat = "which may mean a wrong address or a missing right, and not that it is gone"
            raise Stuck(f"{got}, {caveat}. {IF_HANDLED}")

    def _is_seen_missing(self, was_just_read: bool) -> bool:
        """Whether the credentials that once read the resource find nothing now, and still read its collection."""
        recorder = self.site.recorder
        is_renewed = any(recorder.vault.is_renewed(name) for name in credentials_of(self.undo))
        was_read_with_these_credentials = was_just_read or (
            not is_renewed and (self.observed.after or self._was_read.exists())
        )
        if not was_read_with_these_credentials:
            return False
        if fetch(recorder, reading(self.undo)).status_code not in GONE:
            return False
        return not self.observed.listed or fetch(recorder, listing(self.undo)).is_success

    def _check_something_was_deleted(self) -> None:
        """Send the DELETE again, and raise `Stuck` if that is accepted too.

        Some servers accept a DELETE of what is not there. One that refuses a second has carried out the first.
        """
        if send_once(self.site, self.undo, self.key.for_another(f"again {self.site.moves}")).status_code not in GONE:
            reason = f"{self.undo} is accepted also when nothing is there, and the request may still be carried out"
            raise Stuck(f"{reason}, so try again later. {IF_HANDLED}")

    def _await_change(self, before: bytes, response: httpx.Response) -> None:
        """Wait until the resource is gone, or marked as deleted. A server may take a moment to show that."""
        settings = settings_of(self.site.recorder)
        for attempt in range(settings.max_attempts):
            if attempt:
                time.sleep(min(settings.backoff * 2 ** min(attempt - 1, 20), settings.max_wait / settings.max_attempts))
            if (now := self.read()[0]) is None:
                return
            if self.edits_among(changed_fields(before, now)):
                return write_file(self._marked, b"")
        raise Stuck(f"{self.undo} got {status_of(response)}, but it is still there, unchanged. Try again later.")
