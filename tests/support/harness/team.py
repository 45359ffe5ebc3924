"""A team on one host: a Temporal server, an S3 server, and machines with a home, a worker and links each.

    with closing(Team(folder, temporal_cli, s3)) as team:
        a, b = team.machine("a"), team.machine("b")
        run = a.start("…", "--movable", "--retry-safe")
        a.die()
        b.status("--run", run)

Any command on a machine starts its worker again, so ask the others while it is meant to be away.
"""

import asyncio
import os
import signal
import subprocess
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path

import psutil
import pytest

from support.harness.project import Project, environment_for, until
from support.servers.cuttable_proxy import CuttableProxy
from support.servers.s3 import BUCKET, KEYS
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.process_id import is_alive, pid_of
from takeback.supervision.process.process_tree import ProcessTree
from takeback.worker.daemons import Daemon
from takeback.worker.embedded.server import EmbeddedServer

LEASE = 6
STORE_KEY = "dummy-store-key-0123456789abcdef-0123"


def aws_environment(folder):
    """Nothing of the developer's is read, and nothing but loopback is reached."""
    files = {"AWS_CONFIG_FILE": str(folder / "aws"), "AWS_SHARED_CREDENTIALS_FILE": str(folder / "aws-keys")}
    return {**KEYS, **files, "AWS_EC2_METADATA_DISABLED": "true", "TAKEBACK_STORE_KEY": STORE_KEY}


class Team:
    def __init__(self, folder, temporal_cli, s3=None, lease=LEASE):
        self.folder, self.temporal_cli, self.s3, self.lease = folder, temporal_cli, s3, lease
        self.prefix, self.workspace = os.urandom(6).hex(), folder / "project"
        self.machines = []
        self.server = EmbeddedServer(Home(folder / "cluster"))
        self.start_server()

    def start_server(self):
        os.environ.setdefault("TAKEBACK_TEMPORAL_CLI", self.temporal_cli)
        self.server.spawn(print)
        asyncio.run(self.server.wait_until_ready())

    def machine(self, name, policy=""):
        """Its worker is up. `policy` is added to its own settings."""
        self.machines.append(machine := TeamMachine(self, name, policy))
        machine.start_worker()
        return machine

    def objects(self):
        return self.s3.names(f"{self.prefix}/")

    def objects_but_probes(self):
        """An empty object with which a machine has probed the server may outlast its delete."""
        return [name for name in self.objects() if not name.startswith(f"{self.prefix}/probes/")]

    def close(self):
        for machine in self.machines:
            machine.die()
            for gate in filter(None, (machine.to_temporal, machine.to_s3)):
                gate.close()
        if pid := self.server.daemon.pid:
            os.kill(pid, signal.SIGKILL)


class TeamMachine(Project):
    """All see the workspace at one path. Its commands run outside it, so that it can be lost."""

    def __init__(self, team, name, policy):
        self.team, folder = team, team.folder / name
        folder.mkdir()
        self.to_temporal, self.to_s3 = (
            CuttableProxy(team.server.daemon.facts["port"]),
            team.s3 and CuttableProxy(team.s3.port),
        )
        env = environment_for(folder, team.temporal_cli)
        env = {key: it for key, it in env.items() if not key.startswith("AWS_") and not key.lower().endswith("_proxy")}
        super().__init__(
            folder / "plugin_worker", env | aws_environment(folder) | {"TEMPORAL_ADDRESS": self.to_temporal.address}
        )
        settings = f'[supervision]\nlease = "{team.lease}s"\nrestart_backoff = "0.1s"\n'
        if team.s3:
            settings += f'[store]\nurl = "s3://{BUCKET}/{team.prefix}"\nregion = "us-east-1"\n'
            settings += f'endpoint = "http://{self.to_s3.address}"\n'
        own = Path(env["HOME"], ".config/takeback/takeback.toml")
        own.parent.mkdir(parents=True)
        own.write_text(settings + policy)
        self.id, self.worker = Home(self.home).id, None

    def start_worker(self):
        log = self.beside("worker.log")
        with log.open("wb") as file:
            self.worker = self.spawn("worker", "--json", stdout=file, stderr=subprocess.STDOUT)
        until(lambda: self.worker.poll() is not None or "taskQueue" in log.read_text())
        assert self.worker.poll() is None, log.read_text()

    def start(self, script, *flags):
        self.team.workspace.mkdir(exist_ok=True)
        return super().start(script, "--workspace", self.team.workspace, *flags)

    def runs(self):
        return [StoredRun(Home(self.home), each.name) for each in (self.home / "store" / "runs").glob("*")]

    def pids(self, *roles):
        """Of those of "worker", "supervisor", "guard" and "agent" that live."""
        found = []
        if "worker" in roles:
            found += filter(None, (Daemon(each).pid for each in (self.home / "services").glob("worker*.json")))
        for run in self.runs():
            state = run.log.state()
            own = {"supervisor": state.supervisor, "guard": state.guard}
            found += [pid_of(process) for role, process in own.items() if role in roles and is_alive(process)]
            if "agent" in roles:
                found += [process.pid for process in ProcessTree(run.key, state).members() if self._is_own(process)]
        return found

    def signal(self, number, *roles):
        """Returns whom it went to."""
        pids = self.pids(*roles)
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return pids

    def die(self, *roles):
        """By default everything, and all at once, so that nothing notices the others' end."""
        roles = roles or ("worker", "supervisor", "guard", "agent")
        self.signal(signal.SIGSTOP, *roles)
        until(lambda: not self.signal(signal.SIGKILL, *roles))
        if "worker" in roles and self.worker:
            self.worker.kill()
            self.worker.wait()

    def _is_own(self, process):
        with suppress(psutil.Error):
            return process.environ().get("TAKEBACK_HOME") == str(self.home)
        return False


@pytest.fixture
def team(tmp_path, temporal_cli, s3):
    with closing(Team(tmp_path, temporal_cli, s3)) as made:
        made.workspace.mkdir()
        (made.workspace / "notes").write_text("first\n")
        yield made


class Witness:
    """Outside every workspace and store. Each launch signs it ten times a second, until it is told to finish."""

    def __init__(self, folder):
        self._book, self._finish = folder / "witness", folder / "finish"
        self._book.touch()
        sign = f'echo "$TAKEBACK_HOME $$" >> {self._book}'
        self.script = f"{sign}; while [ ! -e {self._finish} ]; do {sign}; sleep 0.1; done"

    def turns(self):
        """The machine of each unbroken series of one launch's signatures. Two launches at once make many."""
        return [line.split("/")[-2] for line, _ in groupby(self._book.read_text().splitlines())]

    def await_turns(self, *names):
        until(lambda: len(self.turns()) >= len(names), timeout=150)
        assert self.turns() == list(names)

    def await_ticks(self, count):
        """Of the agent's own, which are at least a tenth of a second each."""
        enough = self._book.read_text().count("\n") + count
        until(lambda: self._book.read_text().count("\n") >= enough)

    def let_finish(self):
        self._finish.touch()


def files_in(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def finished(status):
    return status["agent"]["status"] == "finished" and not status["pending"]
