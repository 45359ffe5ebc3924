"""A resource's body in the store, with its credentials taken out."""

import json
from contextlib import nullcontext, suppress
from typing import Any

from pydantic import BaseModel

from takeback.effects.base.context import Site
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.http.redaction import RequestRedactor, as_bytes, as_text, unredact
from takeback.store.blobs.store import Blobs


class StoredBody(BaseModel):
    blob: str | None = None
    """Of the redacted body. None where there was no such resource."""
    content_type: str | None = None

    @classmethod
    def of(
        cls, recorder: EffectRecorder, redactor: RequestRedactor, body: bytes, content_type: str | None
    ) -> "StoredBody":
        with Blobs(recorder.home) as blobs:
            digest = blobs.put(as_bytes(redactor.redact(as_text(body))), verify=True)
            blobs.commit()
        return cls(blob=digest.hex(), content_type=content_type)

    def redacted(self, recorder: EffectRecorder) -> str | None:
        if self.blob is None:
            return None
        with Blobs(recorder.home) as blobs:
            return as_text(blobs.get(bytes.fromhex(self.blob)))

    def body(self, recorder: EffectRecorder) -> bytes | None:
        redacted = self.redacted(recorder)
        return None if redacted is None else as_bytes(unredact(recorder.vault, redacted))


def previewed_bodies(site: Site) -> dict[str, bytes | None]:
    """The bodies that this preview's earlier checks would have written, by address."""
    return site.preview.shared("http.bodies", lambda: nullcontext({})) if site.preview else {}


def parsed(text: str | bytes) -> Any:
    """Parse JSON, or return None if it is not JSON."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
