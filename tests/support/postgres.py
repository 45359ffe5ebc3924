"""A real PostgreSQL server, which listens only on a socket in a temporary folder."""

import atexit
import glob
import itertools
import os
import pwd
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import platformdirs
import psycopg
import pytest

from support import conda

PASSWORD = "dummy p@ss/word"
_numbers = itertools.count()
_session = []


def programs():
    """The folder that holds `initdb`: the system's, or else conda-forge's."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return Path(os.path.realpath(found)).parent if found else _download()


def _download():
    # Root's own cache is closed to `nobody`, who has to run the server.
    cache = Path("/var/cache/takeback-tests" if os.geteuid() == 0 else platformdirs.user_cache_dir("takeback-tests"))
    cache.mkdir(parents=True, exist_ok=True)
    cache.chmod(0o755)
    return conda.download("postgresql", cache)


class Postgres:
    """`workspace` holds the data folder. It is not under pytest's folders, which `nobody` cannot enter."""

    def __init__(self, folder):
        self._bin, self._sockets = programs(), folder / "sockets"
        self.workspace, self.data = folder / "project", folder / "project" / "pgdata"
        self._user = {}
        for each in (self.data, self._sockets):
            each.mkdir(parents=True)
        for each in (folder, self.workspace):
            each.chmod(0o755)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for each in (self.data, self._sockets):
                os.chown(each, nobody.pw_uid, nobody.pw_gid)
        self.psql = f"{self._bin}/psql -XAtq -h {self._sockets} -p 5432 -U test postgres"

    def start(self, fsync=False):
        """`test` is a superuser. Every other role needs its password."""
        if not (self.data / "PG_VERSION").exists():
            self._call("initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8")
            (self.data / "pg_hba.conf").write_text("local all test trust\nlocal all all password\n")
        options = f"-c listen_addresses= -c fsync={fsync} -p 5432 -k {self._sockets}"
        self._call("pg_ctl", "start", "--wait", "--log", self._sockets / "log", "--options", options)

    def url(self, database="postgres", user="test"):
        login = user if user == "test" else f"{user}:{quote(PASSWORD, safe='')}"
        return f"postgresql://{login}@/{database}?host={self._sockets}&port=5432"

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
        command = [self._bin / program, "--pgdata", self.data, *arguments]
        env = {"PATH": os.defpath, "LC_ALL": "C"}
        done = subprocess.run(command, cwd=self._sockets, env=env, capture_output=True, text=True, **self._user)
        assert done.returncode == 0, done.stdout + done.stderr


class Database:
    """Its methods act as a person would, untracked."""

    def __init__(self, server, name):
        self.server, self.name, self._bin = server, name, programs()
        self.url, self.superuser_url = server.url(name, "app"), server.url(name)
        self.psql = f"{self._bin}/psql -XAtq -v ON_ERROR_STOP=1 '{self.url}'"

    def sql(self, statements, url=None):
        """Returns the rows of the first statement."""
        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statements)
            return cursor.fetchall() if cursor.description else None

    def dump(self, sequences=False):
        """`pg_dump`, with each table's rows sorted. The positions of sequences are left out unless asked for."""
        done = subprocess.run([self._bin / "pg_dump", self.superuser_url], capture_output=True, check=True)
        unwanted = r"\\(un)?restrict |--" + ("" if sequences else r"|SELECT pg_catalog\.setval")
        text = "\n".join(line for line in done.stdout.decode().split("\n") if line and not re.match(unwanted, line))
        rows = re.compile(r"(?<=FROM stdin;\n).*?(?=^\\\.$)", re.DOTALL | re.MULTILINE)
        return rows.sub(lambda match: "".join(sorted(match[0].splitlines(keepends=True))), text)


@pytest.fixture(scope="session")
def postgres():
    """One server, however many test files import this."""
    if not _session:
        stack = ExitStack()
        atexit.register(stack.close)
        _session.append(stack.enter_context(running_postgres()))
    return _session[0]


@pytest.fixture
def database(postgres):
    return postgres.new_database()


@contextmanager
def running_postgres(fsync=False):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        server = Postgres(Path(os.path.realpath(folder)))
        try:
            server.start(fsync)
            yield server
        finally:
            server.stop()
