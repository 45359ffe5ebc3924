"""The keys that encrypt payloads: where they come from, and whether they fit a home's runs."""

import base64
import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.worker.isolation.server_key import ServerKey

KEY_VARIABLE = "TAKEBACK_ENCRYPTION_KEY"
FILE_VARIABLE = "TAKEBACK_ENCRYPTION_KEY_FILE"
PLAIN = "plain"
"""In place of the first key: read what is encrypted, but encrypt nothing."""

_KEY_SIZE = 32
_LARGEST_FILE = 1 << 16


@dataclass(frozen=True)
class Keys:
    by_id: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    writing: str | None = None
    """The id of the key that encrypts."""
    required_since: float | None = None
    """From this time on, anybody could write to the server, so only what one of these keys has encrypted counts."""

    @classmethod
    def configured(cls, environment: Mapping[str, str] = os.environ) -> "Keys":
        text, path = environment.get(KEY_VARIABLE), environment.get(FILE_VARIABLE)
        if text and path:
            raise TakebackError("bad_key", f"Set {KEY_VARIABLE} or {FILE_VARIABLE}, not both.")
        if path:
            return _parse(_read(path), printable(path))
        return _parse(text, KEY_VARIABLE) if text else cls()

    def with_server_key(self, key: ServerKey | None) -> "Keys":
        """These keys and the server's. A key of the user's own still does the encrypting."""
        if key is None:
            return self
        key_id = _id_of(key.secret)
        return Keys({**self.by_id, key_id: key.secret}, self.writing or key_id, key.since)

    def lacking(self, key_id: str, what: str) -> TakebackError:
        """The error for `what`, which was encrypted with a key that is not among these."""
        said = f"{what} encrypted with the key {printable(key_id[:16])}"
        if not self.by_id:
            return TakebackError("missing_key", f"{said}, but no key is set. Set {FILE_VARIABLE} or {KEY_VARIABLE}.")
        return TakebackError("wrong_key", f"{said}, which is not among those that are set ({', '.join(self.by_id)}).")


def absolute_file(environment: Mapping[str, str]) -> dict[str, str]:
    """The key file's variable with an absolute path, for a process that starts in another folder."""
    path = environment.get(FILE_VARIABLE)
    return {FILE_VARIABLE: os.path.abspath(os.path.expanduser(path))} if path else {}


def _id_of(key: bytes) -> str:
    return hashlib.sha256(b"takeback key id" + key).hexdigest()[:12]


def _read(path: str) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        reason = f"The key file {path} ({FILE_VARIABLE}) cannot be read: {error.strerror}."
        raise TakebackError("bad_key", printable(reason)) from None
    if len(data) > _LARGEST_FILE:
        raise TakebackError("bad_key", printable(f"{path} is too large to be a key file."))
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")


def _parse(text: str, source: str) -> Keys:
    """Read a list of keys. No error quotes an entry, since a key with a slip in it is still most of a key."""
    entries = re.sub(r"#[^\r\n]*", "", text).replace(",", " ").split()
    how = "Make one with `openssl rand -base64 32`."
    if not entries:
        raise TakebackError("bad_key", f"{source} holds no key. {how}")
    by_id: dict[str, bytes] = {}
    for number, entry in enumerate(entries, 1):
        if number == 1 and entry == PLAIN:
            continue
        try:
            key = base64.b64decode(entry.rstrip("=") + "=", altchars=b"-_", validate=True)
        except ValueError:
            key = b""
        if len(key) != _KEY_SIZE:
            raise TakebackError("bad_key", f"Entry {number} of {source} is not {_KEY_SIZE} bytes in base64. {how}")
        by_id[_id_of(key)] = key
    return Keys(by_id, None if entries[0] == PLAIN else next(iter(by_id)))
