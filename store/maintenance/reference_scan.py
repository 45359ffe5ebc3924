"""Find whatever could be a blob's digest in bytes of any form. A false find costs only a look in the index."""

import re
from base64 import b64decode
from collections.abc import Iterator
from pathlib import Path

from takeback.store.snapshots.chunks import DIGEST_SIZE

_BLOCK = 1 << 20
_HEX_SIZE = 2 * DIGEST_SIZE
_LONGEST_LIST = 1 << 16
_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/_-"
_ONLY_LETTERS = bytes(byte if byte in _LETTERS else ord(" ") for byte in range(256))
_WORD = re.compile(rb" ([^ ]{43,})")
_HEX = re.compile(rb"[0-9a-fA-F]{64,}")


def in_text(data: bytes) -> Iterator[bytes]:
    """Yield possible digests that are written in hex or base64, alone or joined."""
    for word in dict.fromkeys(_WORD.findall(b" " + data.translate(_ONLY_LETTERS))):
        for digits in _HEX.findall(word):
            # A prefix or a suffix may look like hex too.
            for start in {0, len(digits) % _HEX_SIZE}:
                whole = digits[start:][: len(digits) - len(digits) % _HEX_SIZE]
                yield from joined(bytes.fromhex(whole.decode()))
        may_be_base64_digests = len(word) * 3 // 4 % DIGEST_SIZE == 0 and len(word) % 4 != 1
        if may_be_base64_digests and len(word) <= _LONGEST_LIST:
            yield from joined(b64decode(word + b"==", altchars=b"-_"))


def in_file(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        block = file.read(_BLOCK)
        if len(block) <= _LONGEST_LIST:
            yield from joined(block)
        while more := file.read(_BLOCK):
            cut = len(block.rstrip(_LETTERS)) or len(block)
            yield from in_text(block[:cut])
            block = block[cut:] + more
        yield from in_text(block)


def joined(data: bytes) -> list[bytes]:
    """Split bytes into digests, if their length allows that."""
    if len(data) % DIGEST_SIZE:
        return []
    return [data[start : start + DIGEST_SIZE] for start in range(0, len(data), DIGEST_SIZE)]
