"""Salted digests of a closed run's secrets. Its output and files stay, and the secrets in them must stay hidden."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from blake3 import blake3

from takeback.contract.secrets.names import WHOLE_LINE, spellings
from takeback.contract.secrets.nested_values import Span
from takeback.store.system.atomic_files import read_json, write_json
from takeback.store.system.file_locks import locked

FILE_NAME = "secret-digests.json"
_HINT_LENGTH = 12
_LOWEST_BIT = bytes(ord("0") + byte % 2 for byte in range(256))


class SecretDigests:
    """Finds secrets in a text without knowing them.

    Each secret has its length, a digest, and a hint: the lowest bit of each of its first characters.

    A search for the hint leaves few places at which a text has to be hashed.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._load()

    def _load(self) -> None:
        stored = read_json(self._path)
        self.exists = stored is not None
        self._salt = bytes.fromhex(stored["salt"]) if stored else os.urandom(16)
        self._secrets: set[tuple[int, str, str]] = set(map(tuple, stored["secrets"])) if stored else set()
        self._lengths: dict[str, set[int]] = {}
        for length, hint, _ in self._secrets:
            self._lengths.setdefault(hint, set()).add(length)

    def add(self, secrets: Iterable[str]) -> None:
        with locked(self._path.with_suffix(".lock")):
            self._load()
            self._secrets.update(map(self._entry, spellings(secrets)))
            write_json(self._path, {"salt": self._salt.hex(), "secrets": sorted(self._secrets)})
        self._load()

    def has(self, secret: str) -> bool:
        return bool(self._secrets) and self._entry(secret) in self._secrets

    def spans(self, text: str) -> Iterator[Span]:
        """Yield where the secrets stand in a text."""
        bits = _bits(text) if self._secrets else ""
        for hint in filter(bits.__contains__, self._lengths):
            start = bits.find(hint)
            while start >= 0:
                for length in self._lengths[hint]:
                    if (length, hint, self._digest(text[start : start + length])) in self._secrets:
                        yield start, start + length
                start = bits.find(hint, start + 1)

    def _entry(self, secret: str) -> tuple[int, str, str]:
        # No search finds the hint of a whole line, which is looked up instead.
        hint = "line" if secret.startswith(WHOLE_LINE) else _bits(secret[:_HINT_LENGTH])
        return len(secret), hint, self._digest(secret)

    def _digest(self, text: str) -> str:
        return blake3(self._salt + text.encode(errors="surrogatepass")).hexdigest(16)


def _bits(text: str) -> str:
    return text.encode("ascii", errors="replace").translate(_LOWEST_BIT).decode()
