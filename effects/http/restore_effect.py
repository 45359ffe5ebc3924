"""The effect of `http.Restore`: a resource is read before it is written, and put back unless someone changed it."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from takeback.contract.bounded_parsing import check_depth, parse_json
from takeback.contract.text import some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck, check_stays_gone
from takeback.effects.base.restored_versions import Aliases
from takeback.effects.files.line_matching import unified_hunks
from takeback.effects.http.delete_compensation import IF_HANDLED
from takeback.effects.http.edits import stamps_of
from takeback.effects.http.idempotency import Key, send_once
from takeback.effects.http.redaction import as_bytes, shown, unredact
from takeback.effects.http.request_effect import RequestEffect, path_of
from takeback.effects.http.sending import GONE, StoredRequest, fetch, refused
from takeback.effects.http.stored_body import StoredBody, parsed, previewed_bodies
from takeback.store.system.atomic_files import write_json

_MOST_ITEMS_INDENTED = 200_000
_TIME_OF_CHANGE = re.compile(r"(?i)^(?:last_?)?(?:updated|modified)(?:_?(?:at|on|time|date))?$")
_UNFINISHED = (None, 502, 504)
"""With no reply, or one from a gateway that gave up, the server may still be working on it."""


@dataclass(frozen=True)
class _State:
    body: bytes | None
    digest: str
    fields: dict[str, str] | None = None
    """Of a JSON object: each value, spelled in one way."""


class RestoreEffect(RequestEffect):
    kind = "http.restore"

    read: StoredRequest
    before: StoredBody
    sent: StoredBody | None = None
    after: StoredBody | None = None
    ignore: Sequence[str] = ()

    @property
    def resources(self) -> Sequence[Sequence[str]]:
        return [path_of(self.read.url)]

    @property
    def compares_first(self) -> bool:
        return True

    def describe(self, site: Site) -> Iterable[str]:
        yield f"{self.method} {self.url} ({self.status or 'no reply'})"
        old, new = (
            _lines(kept.redacted(site.recorder)) for kept in (self.before, self.after or self.sent or StoredBody())
        )
        yield from (line.removesuffix("\n") for line in unified_hunks(old, new))
        yield f"No compensation. {self.why_not}" if self.why_not else f"Compensation: {self._will}"

    def in_clear(self, site: Site) -> None:
        return None

    def check(self, site: Site) -> Sequence[str]:
        previewed = previewed_bodies(site)
        url = self._url(site)
        now = self._state(previewed[url]) if url in previewed else self._fetch(site, retry=False)[0]
        needed = self._is_needed(site, now)
        previewed[url] = self.before.body(site.recorder)
        self._check_nothing_hidden(site)
        if not needed:
            return [f"Nothing: {self._place} is as it was before"]
        return [self._will + ("" if self._is_ours(site, now) else ". A later change is lost for good")]

    def revert(self, site: Site) -> str | None:
        before = self._load(site, self.before)
        (now, tag) = self._fetch(site)
        if needed := self._is_needed(site, now):
            write_json(site.folder / "sent", True)
            status = self._write(site, before, now, tag)
            now = self._fetch(site)[0]
            if differences := self._differences(site, now):
                if status == 412:
                    raise Stuck(f"Someone changed {self._place} while it was being put back. It is left as it is.")
                hint = (
                    " If the server sets those itself, list them in `ignore`." if now.fields and before.fields else ""
                )
                raise Stuck(f"It was put back, but {self._place} differs from before in {some(differences)}.{hint}")
        self._aliases(site).add(now.digest, before.digest)
        stamps = (name for name, _ in (now.fields or {}).items() ^ (before.fields or {}).items())
        stamps_of(site.recorder, self._url(site)).add([*stamps, *self.ignore])
        self._check_nothing_hidden(site)
        return None if needed or (site.folder / "sent").exists() else "It was as before already."

    @property
    def _place(self) -> str:
        return self.url.partition("?")[0]

    @property
    def _will(self) -> str:
        if self.before.blob is None:
            return f"DELETE {self._place}, which it created, for good"
        return f"PUT {self._place} back as it was"

    def _is_needed(self, site: Site, now: _State) -> bool:
        if self._load(site, self.before).digest in self._aliases(site).of(now.digest):
            self._check_not_under_way(site, now)
            if not (site.folder / "sent").exists():
                check_stays_gone(site)
            return False
        if self._is_ours(site, now):
            return True
        if (site.folder / "sent").exists() and not self._differences(site, now):
            return False
        if site.force:
            return True
        if self.after is None:
            raise Stuck(f"{self._place} is neither as it was before nor as it was sent. Someone may have changed it.")
        raise Stuck(f"Someone has {'deleted' if now.body is None else 'changed'} {self._place} since.")

    def _check_not_under_way(self, site: Site, now: _State) -> None:
        may_be_under_way = self.status in _UNFINISHED and not (site.folder / "sent").exists()
        if may_be_under_way and not self._is_ours(site, now):
            reason = f"{self._place} is as it was before, but the request may still be carried out, so try again later."
            raise Stuck(f"{reason} {IF_HANDLED}")

    def _is_ours(self, site: Site, now: _State) -> bool:
        if (left := self.after or self.sent) is None:
            return False
        expected = self._load(site, left)
        before = self._load(site, self.before)
        if expected.digest in self._aliases(site).of(now.digest):
            return True
        if self.after or not expected.fields or now.fields is None:
            return False
        # It was never read back, and a server may keep the fields that were not sent.
        return expected.fields.items() <= now.fields.items() <= {**(before.fields or {}), **expected.fields}.items()

    def _differences(self, site: Site, now: _State) -> list[str]:
        """How the resource differs from `before`, apart from what the server sets at each write, such as a version."""
        before = self._load(site, self.before)
        if now.digest == before.digest:
            return []
        if now.fields is None or before.fields is None:
            return ["its contents"]
        sent, after = (self._load(site, kept or StoredBody()).fields or {} for kept in (self.sent, self.after))
        was, is_now = before.fields, now.fields

        def is_stamp(name: str) -> bool:
            if not sent or not all(name in each for each in (was, after, is_now)):
                return False
            # A clock may not have moved between two writes.
            changes_at_each_write = was[name] != after[name] != is_now[name] or _TIME_OF_CHANGE.search(name)
            return bool(changes_at_each_write) and sent.get(name, was[name]) == was[name]

        return sorted({name for name, _ in is_now.items() ^ was.items() if not is_stamp(name)})

    def _check_nothing_hidden(self, site: Site) -> None:
        """Raise `Stuck` if the request set a field that cannot be read, and so not put back, such as a password."""
        sent, after = (self._load(site, kept or StoredBody()).fields for kept in (self.sent, self.after))
        if sent and after is not None and self.before.blob:
            hidden = [name for name, value in sent.items() if name not in after and value != "null"]
            if hidden:
                raise Stuck(f"It set {some(hidden)}, which the server does not show, so only the rest is put back.")

    def _write(self, site: Site, before: _State, now: _State, tag: str | None) -> int:
        headers = dict(self.read.headers)
        if now.body is None:
            headers["if-none-match"] = "*"
        elif tag and not tag.startswith("W/"):
            headers["if-match"] = tag.replace("$", "$$")
        if self.before.content_type:
            headers["content-type"] = self.before.content_type.replace("$", "$$")
        call = StoredRequest(method="DELETE" if before.body is None else "PUT", url=self.read.url, headers=headers)
        key = Key(site.key, self._key(site).maybe_used).for_another(
            now.digest
        )  # With force it may find other contents.
        response = send_once(site, call, key, before.body)
        if not response.is_success and response.status_code not in (412, *(GONE if before.body is None else ())):
            raise refused(call, response)
        return response.status_code

    def _fetch(self, site: Site, retry: bool = True) -> tuple[_State, str | None]:
        response = fetch(site.recorder, self.read, retry)
        if response.status_code not in (200, *GONE):
            raise refused(self.read, response, "It cannot be compared with what is there now:")
        return self._state(response.content if response.is_success else None), response.headers.get("etag")

    def _load(self, site: Site, kept: StoredBody) -> _State:
        return self._state(kept.body(site.recorder))

    def _state(self, body: bytes | None) -> _State:
        if body is None:
            return _State(None, "absent")
        fields, spelled = None, body
        if isinstance(document := parsed(body), dict):
            fields = {
                name: json.dumps(each, sort_keys=True) for name, each in document.items() if name not in self.ignore
            }
            spelled = json.dumps(fields, sort_keys=True).encode()
        return _State(body, hashlib.sha256(spelled).hexdigest(), fields)

    def _aliases(self, site: Site) -> Aliases:
        return Aliases(site.recorder, repr((self._url(site), sorted(self.ignore))))

    def _url(self, site: Site) -> str:
        return unredact(site.recorder.vault, self.read.url)


def _lines(redacted: str | None) -> list[str]:
    text = shown(redacted or "")
    if "\0" in text:
        return [f"(binary, {hashlib.sha256(as_bytes(text)).hexdigest()[:12]})"]
    try:  # Indentation multiplies the size by the depth.
        document = parse_json(text, _MOST_ITEMS_INDENTED)
        check_depth(document)
    except ValueError:
        document = None
    return (
        text if document is None else json.dumps(document, indent=1, sort_keys=True, ensure_ascii=False)
    ).splitlines()
