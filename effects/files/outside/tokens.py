"""Recognises a login token that was renewed. Its server may have revoked the old one, so that must not return."""

import re

from takeback.effects.files.outside.places import LOGINS
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.snapshots.chunks import stored_bytes
from takeback.store.snapshots.trees import FILE, Change

_LARGEST = 256 << 10
_KNOWN = (*(f"/{name}" for name in LOGINS), "/gh/hosts.yml", "/gcloud/credentials.db", "/msal_token_cache.json")
_TOKEN = re.compile(rb"""(?i)(?:token|"secret"|"access"|"refresh")["']?\s*[:=]\s*["']?([\w.~+/=|-]{4,})""")
_REFRESH = re.compile(rb"(?i)refresh[_-]?token")
_SETTINGS = re.compile(r"/\.(?:.*/)?[\w.-]*(?:\.(?:json|ya?ml|toml|ini|conf)|config|credentials|tokens?)$")
_WORD = re.compile(rb"\b[A-Za-z_]+\b")


def is_renewed(blobs: Blobs, path: str, change: Change) -> bool:
    """Whether a change replaces a token with another. Deleting it, or writing anything else there, is no renewal."""
    before, after = change
    is_known = path.endswith(_KNOWN)
    if not (before and after and (is_known or _SETTINGS.search(path))):
        return False
    if not (before.kind == after.kind == FILE and max(before.size, after.size) <= _LARGEST):
        return False
    try:
        old, new = stored_bytes(blobs, before), stored_bytes(blobs, after)
    except Damaged:
        return False
    old_tokens, new_tokens = set(_TOKEN.findall(old)), set(_TOKEN.findall(new))
    if not (old_tokens - new_tokens and new_tokens - old_tokens):
        return False
    return is_known or (bool(_REFRESH.search(old)) and _other_words(old) <= _other_words(new))


def _other_words(text: bytes) -> set[bytes]:
    return set(_WORD.findall(_TOKEN.sub(b"", text)))
