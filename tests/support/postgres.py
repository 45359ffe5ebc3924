"""A real PostgreSQL server, which listens only on a socket in a temporary folder."""

import glob
import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from support import conda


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

    def start(self):
        self._call("initdb", "--no-sync", "--auth=trust", "--username=test")
        options = f"-c listen_addresses= -c fsync=off -p 5432 -k {self._sockets}"
        self._call("pg_ctl", "start", "--wait", "--log", self._sockets / "log", "--options", options)

    def stop(self):
        if (self.data / "postmaster.pid").exists():
            self._call("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _call(self, program, *arguments):
        command = [self._bin / program, "--pgdata", self.data, *arguments]
        env = {"PATH": os.defpath, "LC_ALL": "C"}
        done = subprocess.run(command, cwd=self._sockets, env=env, capture_output=True, text=True, **self._user)
        assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        server = Postgres(Path(os.path.realpath(folder)))
        try:
            server.start()
            yield server
        finally:
            server.stop()
