"""Parsing the table of contents of a `pg_dump` archive in the custom format, as pg_backup_archiver.c writes it."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO

from takeback.contract.errors import TakebackError

_OLDEST, _NEWEST = (1, 14), (1, 16)
PRE_DATA, POST_DATA = 2, 4


@dataclass
class TocEntry:
    id: str
    oid: str
    tag: str
    kind: str
    section: int
    create: str
    drop: str
    schema: str
    tablespace: str
    access_method: str
    relkind: str
    owner: str
    needs: list[str]


def items(archive: bytes) -> Iterator[TocEntry]:
    read = BytesIO(archive).read
    magic, (major, minor, _, int_size, offset_size, _) = read(5), read(6)
    version = major, minor
    if magic != b"PGDMP" or not _OLDEST <= version <= _NEWEST:
        raise TakebackError("postgres_program", f"takeback cannot read pg_dump's format {major}.{minor}.")

    def number() -> int:
        return (-1 if read(1)[0] else 1) * int.from_bytes(read(int_size), "little")

    def text() -> str:
        return read(max(0, number())).decode()

    read(1 if version >= (1, 15) else 1 + int_size)  # The compression.
    read(7 * (1 + int_size))  # The time.
    text(), text(), text()  # The database's name, and two versions.
    for _ in range(number()):
        id, _, _, oid, tag, kind, section = str(number()), number(), text(), text(), text(), text(), number()
        create, drop, _, schema, tablespace, access_method = (text() for _ in range(6))
        relkind = chr(number()) if version >= (1, 16) else ""
        owner, _, needs = text(), text(), list(iter(text, ""))
        read(1 + offset_size)
        yield TocEntry(
            id, oid, tag, kind, section, create, drop, schema, tablespace, access_method, relkind, owner, needs
        )
