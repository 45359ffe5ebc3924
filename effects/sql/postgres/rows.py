"""Sets of rows in the store, handled in bounded memory."""

import re
import tempfile
import zlib
from base64 import b64decode
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from takeback.effects.sql.postgres.model import PostgresRows
from takeback.effects.sql.postgres.query_runner import QueryRunner, literal
from takeback.store.home import Home

if TYPE_CHECKING:
    from takeback.store.blobs.store import Blobs

INLINE_LIMIT = 4096
CHUNK = 1 << 20
IN_MEMORY = 4 << 20
_FIELD = re.compile(r'[(,](?:"((?:[^"\\]|""|\\.)*)"|([^,)]*))', re.DOTALL)
_ESCAPED = re.compile(r'["\\](.)', re.DOTALL)
_NEEDS_QUOTES = re.compile(r'[",\\() \t\n\r\f\v]|^$')


class PostgresRowStore:
    """Saves and loads sets of rows. It opens the store only for rows that are too many for the journal."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._blobs: Blobs | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._blobs is not None:
            self._blobs.__exit__(*error)

    def close(self) -> None:
        self.__exit__(None, None, None)

    @property
    def blobs(self) -> "Blobs":
        if self._blobs is None:
            from takeback.store.blobs.store import Blobs

            self._blobs = Blobs(self.home).__enter__()
        return self._blobs

    def commit(self) -> None:
        if self._blobs is not None:
            self._blobs.commit()

    def put(self, parts: Iterable[bytes]) -> PostgresRows:
        """Save rows. Each part is whole rows."""
        count = 0
        size = 0
        chunks = []
        buffer = bytearray()
        for part in parts:
            count = count + part.count(0)
            size = size + len(part)
            buffer += part
            if len(buffer) >= CHUNK:
                chunks.append(self.blobs.put(bytes(buffer), verify=True).hex())
                buffer.clear()
        if size <= INLINE_LIMIT:
            return PostgresRows(count, size, buffer.decode())
        if buffer:
            chunks.append(self.blobs.put(bytes(buffer), verify=True).hex())
        return PostgresRows(count, size, chunks=tuple(chunks))

    def chunks(self, rows: PostgresRows) -> Iterator[bytes]:
        if rows.text:
            yield rows.text.encode()
        for chunk in rows.chunks:
            yield self.blobs.get(bytes.fromhex(chunk))

    def each(self, rows: PostgresRows) -> Iterator[bytes]:
        for chunk in self.chunks(rows):
            yield from chunk.split(b"\0")[:-1]

    def read(self, db: QueryRunner, table: str, row: str = "row(t.*)") -> PostgresRows:
        """Save the rows of a table that nobody can write meanwhile."""
        with db.reading():
            return self.put(b64decode(db.run(select_rows(table, span, row)) or "") for span in spans(db, table))

    def difference(self, one: PostgresRows, other: PostgresRows) -> tuple[PostgresRows, PostgresRows]:
        """The rows that only the one has, and those that only the other has."""
        common = Counter(one.chunks) & Counter(other.chunks)
        images = [replace(each, chunks=tuple((Counter(each.chunks) - common).elements())) for each in (one, other)]
        size = min(one.size + other.size, INLINE_LIMIT + 2 * CHUNK * sum(len(each.chunks) for each in images))
        if size <= IN_MEMORY:
            left, right = (Counter(self.each(each)) for each in images)
            return self.put([_joined(left - right)]), self.put([_joined(right - left)])
        with tempfile.TemporaryDirectory(dir=self.home.store_folder("tmp")) as folder:
            buckets = range(size // IN_MEMORY + 1)
            for image, rows in enumerate(images):
                for chunk in self.chunks(rows):
                    sorted_out: list[list[bytes]] = [[] for _ in buckets]
                    for row in chunk.split(b"\0")[:-1]:
                        sorted_out[zlib.crc32(row) % len(buckets)].append(row + b"\0")
                    for bucket, found in enumerate(sorted_out):
                        with open(f"{folder}/{image}-{bucket}", "ab") as file:
                            file.writelines(found)

            def counted(image: int, bucket: int) -> Counter[bytes]:
                with open(f"{folder}/{image}-{bucket}", "a+b") as file:
                    file.seek(0)
                    return Counter(file.read().split(b"\0")[:-1])

            def only(image: int) -> PostgresRows:
                return self.put(_joined(counted(image, bucket) - counted(1 - image, bucket)) for bucket in buckets)

            return only(0), only(1)


def _joined(rows: Counter[bytes]) -> bytes:
    return b"".join(row + b"\0" for row in rows.elements())


def spans(db: QueryRunner, table: str) -> list[str]:
    """Conditions that cut a table into spans of about a chunk."""
    heap, whole, page = db.json(
        "select json_build_array(pg_relation_size(t), pg_table_size(t), current_setting('block_size')::int)"
        f" from cast({literal(table)} as regclass) t"
    )
    # Long values lie outside the table's own pages.
    pages = max(1, CHUNK // page >> max(0, (whole // max(heap, CHUNK)).bit_length() - 1))
    return [f"t.ctid >= '({at},0)' and t.ctid < '({at + pages},0)'" for at in range(0, heap // page, pages)]


def select_rows(table: str, span: str, row: str = "row(t.*)") -> str:
    joined = f"string_agg(convert_to(({row})::text, 'UTF8') || decode('00', 'hex'), '')"
    return f"select encode({joined}, 'base64') from only {table} t where {span}"


def row_of(alias: str, columns: Iterable[str]) -> str:
    return f"row({', '.join(f'{alias}.{column}' for column in columns)})"


def fields_of(row: bytes) -> list[str | None]:
    found = _FIELD.finditer(row.decode())
    return [(match[2] or None) if match[1] is None else _ESCAPED.sub(r"\1", match[1]) for match in found]


def record_of(fields: Sequence[str | None]) -> bytes:
    def spelled(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text

    return f"({','.join('' if each is None else spelled(each) for each in fields)})\0".encode()
