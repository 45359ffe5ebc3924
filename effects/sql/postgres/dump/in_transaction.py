"""Running `pg_dump` inside a transaction of ours.

It connects to a private socket, and its queries run on our connection. So it sees what we see, committed or not, it
needs no password, and the settings and prepared statements that it would leave in a pooler's connection are taken back.
"""

import os
import re
import socket
import struct
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.sql.postgres.query_runner import OwnRunner

_REPORTED = ("server_version", "client_encoding", "standard_conforming_strings", "is_superuser")
_OUR_BUSINESS = re.compile(rb"BEGIN|SET TRANSACTION |SET lock_timeout|LOCK TABLE ")
"""Without its locks, it also dumps the definition of a table that the role cannot read."""
_PREPARED = re.compile(rb"^(PREPARE|EXECUTE) (\w+)")
_NULL = struct.pack("!i", -1)


def dump_schema(db: OwnRunner, pg_dump: Path) -> bytes:
    """Run `pg_dump --schema-only`, and return its archive in the custom format."""
    relay = _Relay(db)
    # A socket's path is limited to about 100 bytes, which TMPDIR may exceed.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/.s.PGSQL.1")
        listener.listen()
        listener.settimeout(0.1)
        address = f"host={folder} port=1 user=takeback dbname=takeback"
        command = [str(pg_dump), "--schema-only", "--format=custom", "--no-sync", f"--file={folder}/archive", address]
        env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        with open(f"{folder}/errors", "w+") as errors:
            program = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=errors, stderr=errors)
            try:
                while program.poll() is None:
                    with suppress(TimeoutError), listener.accept()[0] as client:
                        relay.serve(client)
                        program.wait()
            finally:
                program.kill()
                program.wait()
            if program.returncode:
                errors.seek(0)
                raise TakebackError("postgres_program", clean(f"pg_dump failed: {errors.read(500)}"))
        return Path(folder, "archive").read_bytes()


class _Relay:
    """As much of the server's side of the protocol as simple queries need."""

    def __init__(self, db: OwnRunner) -> None:
        self._db = db
        self._suffix = b"_" + os.urandom(4).hex().encode()
        self._prepared: list[str] = []

    def serve(self, client: socket.socket) -> None:
        try:
            with self._db.reading(), client.makefile("rb") as incoming:
                incoming.read(int.from_bytes(incoming.read(4), "big") - 4)
                client.sendall(self._greeting())
                while incoming.read(1) == b"Q":
                    query = incoming.read(int.from_bytes(incoming.read(4), "big") - 4)[:-1]
                    client.sendall(self._answer(query) + _message(b"Z", b"T"))
        finally:
            with suppress(psycopg.Error):
                self._db.run("select;" + "".join(f"deallocate {each};" for each in self._prepared))

    def _greeting(self) -> bytes:
        values = self._db.json(f"select json_build_array({', '.join(f'current_setting({n!r})' for n in _REPORTED)})")
        reports = (_message(b"S", f"{name}\0{value}\0".encode()) for name, value in zip(_REPORTED, values, strict=True))
        return b"".join([_message(b"R", bytes(4)), *reports, _message(b"Z", b"I")])

    def _answer(self, query: bytes) -> bytes:
        done = _message(b"C", b"\0")
        if _OUR_BUSINESS.match(query):
            return done
        query = _PREPARED.sub(rb"\g<0>" + self._suffix, query)
        result = self._db.connection.pgconn.exec_(query)
        if result.status == ExecStatus.FATAL_ERROR:
            error = psycopg.errors.error_from_result(result)
            raise error if error.sqlstate else psycopg.OperationalError(str(error))
        if (named := _PREPARED.match(query)) and named[1] == b"PREPARE":
            self._prepared.append(named[2].decode())
        return _rows(result) + done if result.status == ExecStatus.TUPLES_OK else done


def _rows(result: PGresult) -> bytes:
    columns = range(result.nfields)
    count = struct.pack("!h", result.nfields)
    value = result.get_value
    pack = struct.pack
    fields = ((result.fname(at) or b"") + pack("!xIhIhih", 0, 0, result.ftype(at), -1, -1, 0) for at in columns)
    messages = [_message(b"T", count + b"".join(fields))]
    for row in range(result.ntuples):
        cells = [_NULL if (cell := value(row, at)) is None else pack("!i", len(cell)) + cell for at in columns]
        messages.append(_message(b"D", count + b"".join(cells)))
    return b"".join(messages)


def _message(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack("!i", len(body) + 4) + body
