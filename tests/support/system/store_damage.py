"""Damage to a store, as a failing disk would do it."""

from takeback.store.blobs.index import RECORD_HEADER
from takeback.store.blobs.store import digest_of


def damage(home, contents):
    """Spoil the first byte of some contents in their pack."""
    for pack in home.glob("store/packs/*.pack"):
        if (at := pack.read_bytes().find(digest_of(contents))) >= 0:
            with pack.open("r+b") as file:
                file.seek(at + RECORD_HEADER.size)
                file.write(b"\xff")
            return
    raise AssertionError("these contents are not stored")
