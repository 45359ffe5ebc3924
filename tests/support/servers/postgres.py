"""A real PostgreSQL server, from conda-forge. It listens on a socket in a temporary folder."""

import atexit
import itertools
import os
import pwd
import re
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from support.servers.postgres_versions import VERSION, programs
from support.system.memory_folders import memory_folder

PASSWORD = "dummy p@ss/word"
_LOGINS = "local all test trust\nlocal all all password\nhost all all 127.0.0.1/32 password\n"
_PUBLIC_PRIVILEGES = """select unnest(coalesce(nspacl, acldefault('n', nspowner)))::text from pg_namespace
  where nspname = 'public' order by 1"""
_numbers = itertools.count()
_session = {}


class Postgres:
    """`workspace` holds the data folder. It is not under pytest's folders, which `nobody` cannot enter."""

    def __init__(self, folder, version=VERSION, tcp=False):
        """With `tcp` it also listens on 127.0.0.1, at `port`."""
        self.version, self.bin, self.sockets = version, programs(version), folder / "sockets"
        self.host, self.port = ("127.0.0.1", _free_port()) if tcp else ("", 5432)
        self.workspace, self.data = folder / "project", folder / "project" / "pgdata"
        self._user = {}
        for each in (self.data, self.sockets):
            each.mkdir(parents=True)
        for each in (folder, self.workspace):
            each.chmod(0o755)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for each in (self.data, self.sockets):
                os.chown(each, nobody.pw_uid, nobody.pw_gid)
        self.psql = f"{self.bin}/psql -XAtq -h {self.sockets} -p {self.port} -U test postgres"

    def start(self, fsync=False):
        """`test` is a superuser. Every other role needs its password."""
        if not (self.data / "PG_VERSION").exists():
            self._call("initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8")
            (self.data / "pg_hba.conf").write_text(_LOGINS)
        options = f"-c listen_addresses={self.host} -c fsync={fsync} -p {self.port} -k {self.sockets}"
        options += " -c autovacuum=off"  # It commits at moments of its own, and some tests depend on who has committed.
        self._call("pg_ctl", "start", "--wait", "--log", self.sockets / "log", "--options", options)

    def url(self, database="postgres", user="test"):
        login = user if user == "test" else f"{user}:{quote(PASSWORD, safe='')}"
        return f"postgresql://{login}@/{database}?host={self.sockets}&port={self.port}"

    def tcp_url(self, database="postgres", user="app"):
        """There every role needs a password, so `test` cannot log in."""
        assert self.host, "the server was started without tcp"
        return f"postgresql://{user}:{quote(PASSWORD, safe='')}@{self.host}:{self.port}/{database}"

    def new_database(self):
        """It is owned by `app`, who is no superuser."""
        name = f"db{next(_numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            if not connection.execute("select from pg_roles where rolname = 'app'").rowcount:
                connection.execute(f"set password_encryption = md5; create role app login password '{PASSWORD}'")
            connection.execute(f"create database {name} owner app")
        return Database(self, name)

    def stop(self):
        if (self.data / "postmaster.pid").exists():
            self._call("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _call(self, program, *arguments):
        command = [self.bin / program, "--pgdata", self.data, *arguments]
        env = {"PATH": os.defpath, "LC_ALL": "C"}
        done = subprocess.run(command, cwd=self.sockets, env=env, capture_output=True, text=True, **self._user)
        assert done.returncode == 0, done.stdout + done.stderr


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Database:
    """Its methods act as a person would, untracked."""

    def __init__(self, server, name):
        self.server, self.name, self.bin = server, name, server.bin
        self.url, self.superuser_url = server.url(name, "app"), server.url(name)
        self.psql = f"{self.bin}/psql -XAtq -v ON_ERROR_STOP=1 '{self.url}'"

    def sql(self, statements, url=None):
        """Returns the rows of the first statement."""
        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statements)
            return cursor.fetchall() if cursor.description else None

    def own_public(self):
        """`app` may then drop that schema, as a database's owner may from 15 on."""
        if self.server.version < 15:
            self.sql("alter schema public owner to app", self.superuser_url)

    def dump(self, sequences=False, create=False):
        """`pg_dump`, with each table's rows sorted. The positions of sequences are left out unless asked for."""
        command = [self.bin / "pg_dump", *["--create"] * create, self.superuser_url]
        done = subprocess.run(command, capture_output=True, check=True)
        unwanted = r"\\(un)?restrict |--" + ("" if sequences else r"|SELECT pg_catalog\.setval")
        text = "\n".join(line for line in done.stdout.decode().split("\n") if line and not re.match(unwanted, line))
        if self.server.version < 15:
            # It lists the privileges of `public` as they differ from initdb's, unless that schema was made again.
            text = re.sub(r"\n(GRANT|REVOKE) \S+ ON SCHEMA public .*", "", text)
            text += f"\n{self.sql(_PUBLIC_PRIVILEGES, self.superuser_url)}"
        rows = re.compile(r"(?<=FROM stdin;\n).*?(?=^\\\.$)", re.DOTALL | re.MULTILINE)
        return rows.sub(lambda match: "".join(sorted(match[0].splitlines(keepends=True))), text)


@pytest.fixture(scope="session")
def postgres(request):
    """One server of each version, however many test files import this."""
    version = getattr(request, "param", VERSION)
    if version not in _session:
        stack = ExitStack()
        atexit.register(stack.close)
        if folder := stack.enter_context(memory_folder()):
            folder.chmod(0o711)
        _session[version] = stack.enter_context(running_postgres(version=version, within=folder))
    return _session[version]


@pytest.fixture
def database(postgres):
    return postgres.new_database()


@contextmanager
def running_postgres(fsync=False, version=VERSION, tcp=False, within=None):
    with tempfile.TemporaryDirectory(dir=within or "/tmp") as folder:
        server = Postgres(Path(os.path.realpath(folder)), version, tcp)
        try:
            server.start(fsync)
            yield server
        finally:
            server.stop()
