"""A real PgBouncer in transaction mode, in front of the tests' PostgreSQL."""

import os
import pwd
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import platformdirs
import psycopg
import pytest

from support.servers.postgres import PASSWORD
from takeback.store.system.file_locks import locked

_CONFIGURATION = """
[databases]
* = host={host} port={port}
[pgbouncer]
listen_addr =
listen_port = 6432
unix_socket_dir = {folder}
auth_type = plain
auth_file = {folder}/users
pool_mode = transaction
default_pool_size = {size}
; Each transaction gets another of the server's connections, if there is one.
server_round_robin = 1
server_login_retry = 2
"""


def program():
    """From PATH, else the system's packages."""

    def found():
        return shutil.which("pgbouncer", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))

    with locked(Path(platformdirs.user_cache_dir("takeback-tests")) / "browser.lock"):  # apt-get runs one at a time.
        if not found():
            apt_get = ["apt-get"] if os.geteuid() == 0 else ["sudo", "-n", "apt-get"]
            env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
            options = {"env": env, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
            subprocess.run([*apt_get, "update"], **options)  # One source that is down does not stop the others.
            done = subprocess.run([*apt_get, "install", "-y", "--no-install-recommends", "pgbouncer"], **options)
            assert found(), f"The tests need pgbouncer on PATH.\n{done.stdout}{done.stderr}"
    return found()


class PgBouncer:
    def __init__(self, folder, size):
        self.folder, self.size = folder, size

    def url(self, database, user="app"):
        return f"postgresql://{user}:{quote(PASSWORD, safe='')}@/{database.name}?host={self.folder}&port=6432"

    def state_of_connections(self, database):
        """What the application finds in each of the pool's connections."""
        connections = [psycopg.connect(self.url(database)) for _ in range(self.size)]
        query = """select (select json_object_agg(name, setting) from pg_settings
            where source = 'session' and setting <> reset_val),
          array(select name from pg_prepared_statements),
          array(select relname from pg_class where relnamespace = pg_my_temp_schema()),
          array(select objid from pg_locks where locktype = 'advisory' and pid = pg_backend_pid())"""
        try:
            return [each.execute(query).fetchone() for each in connections]
        finally:
            for each in connections:
                each.rollback()
                each.close()


@contextmanager
def running_pgbouncer(server, size=2):
    where = psycopg.conninfo.conninfo_to_dict(server.url())
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder, user = Path(os.path.realpath(name)), {}
        text = _CONFIGURATION.format(host=where["host"], port=where["port"], folder=folder, size=size)
        (folder / "pgbouncer.ini").write_text(text)
        (folder / "users").write_text(f'"app" "{PASSWORD}"\n"test" "{PASSWORD}"\n')
        if os.geteuid() == 0:  # It refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for each in (folder, *folder.iterdir()):
                os.chown(each, nobody.pw_uid, nobody.pw_gid)
        with (folder / "log").open("w") as log:
            process = subprocess.Popen([program(), "pgbouncer.ini"], cwd=folder, stdout=log, stderr=log, **user)
        try:
            while "process up" not in (said := (folder / "log").read_text()):
                assert process.poll() is None, said
                time.sleep(0.01)
            yield PgBouncer(folder, size)
        finally:
            process.kill()
            process.wait()


@pytest.fixture
def pgbouncer(postgres):
    with running_pgbouncer(postgres) as running:
        yield running
