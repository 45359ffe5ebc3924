"""What a watched command sends beyond itself. Each server is the test's own, on loopback or on a Unix socket."""

import os
import socket
import struct
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support.harness.project import environment_for, until
from support.in_process.traced_command import TracedCommand, python, stored_run
from support.servers.private_network import new_network
from support.system import build_tools
from support.system.superuser import as_root
from takeback.effects.commands import outward
from takeback.effects.tracking import outward_journal
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs import effect_log
from takeback.store.runs.outward_notes import daemons_used
from takeback.supervision.tracer.name_lookups import names_in

REPOSITORY = (
    "git init -q --bare ../remote; git init -q; git commit -q --allow-empty -m a; git remote add origin ../remote"
)
PUSHED = "`git push` sends commits to another repository. It exited with status 0."
CONNECT = "import socket, sys\nfor port in sys.argv[2:]: socket.create_connection((sys.argv[1], int(port))).close()"


class Calls:
    """Journals each command as a supervisor does."""

    def __init__(self, folder):
        self.run = stored_run(folder, command=["agent"])
        self.folder, self.workspace = folder, Workspace(self.run)
        self.env = {name: value for name, value in environment_for(folder, "").items() if "proxy" not in name.lower()}
        self.env["PATH"] = os.pathsep.join([str(folder / "bin"), self.env["PATH"], build_tools.folder_of("make")])
        self.env["TAKEBACK_LAUNCH"] = self.run.key
        with self.run.log.transaction() as log:
            log.state.launch, log.state.watch, log.state.phase = 1, "processes", "running"
            self.workspace.take_first_snapshot(log)

    def program(self, name, script):
        (path := self.folder / "bin" / name).parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def call(self, command, **variables):
        """Returns its hosts."""
        with self.run.log.transaction() as log:
            self.workspace.begin_action(log, "a call")
            outward.note(self.run, log, command if isinstance(command, str) else "")
        assert not TracedCommand(self.run, command, env=self.env | variables).wait().unseen()
        with self.run.log.transaction() as log:
            outward_journal.finish(self.run, log)
            self.workspace.record_changes(log, keep_counting=False)
            return next(entry["hosts"] for entry in log.entries if "hosts" in entry)

    @property
    def commands(self):
        return [(each.data["line"], each.data.get("status")) for each in effect_log.load_all(self.run.log)]


@pytest.fixture
def calls(tmp_path):
    return Calls(tmp_path)


@pytest.fixture
def web():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response(200)
            self.end_headers()

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"localhost:{server.server_port}"
        server.shutdown()


def listen(stack, address, family=socket.AF_INET):
    return stack.enter_context(socket.create_server(address, family=family)).getsockname()


def test_a_command_is_journaled_once_wherever_it_starts_and_only_if_it_does(calls):
    calls.program("twine", 'exec "$(dirname "$0")/../real/twine" "$@"')
    calls.program("pnpm", "npm publish --ignore-scripts; exit 4")
    calls.program("npm", "true")
    (calls.folder / "real").mkdir()
    (calls.folder / "real/twine").symlink_to("/bin/true")
    calls.call(
        f"""{REPOSITORY}
        printf 'all:\\n\\tgit push -q origin HEAD\\n' > Makefile; make -s
        timeout 60 env A=b git push -q nowhere HEAD || true
        git push -q --dry-run origin HEAD; if false; then git push; fi
        twine upload "$PYPI_TOKEN"; pnpm publish || true""",
        PYPI_TOKEN="a-long-secret",
    )
    assert calls.commands == [
        ("git push -q origin HEAD", 0),
        ("git push -q nowhere HEAD", 128),
        ("twine upload '[redacted]'", 0),
        ("pnpm publish", 4),
    ]
    assert effect_log.load_all(calls.run.log)[0].irreversible == PUSHED
    assert b"a-long-secret" not in (calls.run.folder / "trace").read_bytes()


def test_a_command_that_the_library_has_journaled_is_not_journaled_again(calls):
    calls.program("npm", "true")
    source = """if True:
        import subprocess
        from takeback.effects import commands
        commands.run(["npm", "publish", "a"])
        commands.run(["sh", "-c", "npm publish b"], undo=["true"])
        commands.run(["sh", "-c", "x=publish; npm $x c"])
        subprocess.run(["npm", "publish", "a"])
    """
    calls.call([sys.executable, "-c", source], TAKEBACK_RUN="run")
    seen = [each.data["line"] for each in effect_log.load_all(calls.run.log) if each.kind == "command.outward"]
    assert seen == ["npm publish c", "npm publish a"]


def test_a_movable_run_journals_a_command_ahead_and_not_again(calls):
    calls.program("npm", "true")
    with calls.run.log.transaction() as log:
        log.state.guard, log.state.phase = "0:0", "claimed"
    calls.call("npm publish a; x=publish; npm $x b")
    assert calls.commands == [("npm publish a", None), ("npm publish b", 0)]


def test_a_database_command_counts_by_its_words_or_by_its_input(calls):
    calls.program("psql", "true")
    calls.call("psql -c 'drop table protected'")
    with calls.run.log.transaction() as log:
        log.state.unprotected_databases = [{"name": "shop", "why": "It is too large."}]
    calls.call("psql -c 'drop table a'; echo 'select 1' | psql one; echo 'drop table b' | psql two")
    assert calls.commands == [("psql two", None), ("psql -c 'drop table a'", 0)]


def test_a_download_has_its_host_and_only_a_post_is_outward(calls, web):
    assert calls.call(f"curl -s {web}/file") == [web] and not calls.commands
    TracedCommand(calls.run, f"curl -s {web}/between-calls", env=calls.env).wait()
    assert calls.call("true") == []
    assert calls.call(f"x=-d; curl -s $x a=b {web}/orders") == [web]
    assert calls.commands == [(f"curl -X POST {web}/orders", 0)]


def test_many_ports_of_a_host_are_one_entry_and_a_datagram_socket_is_none(calls):
    with ExitStack() as stack:
        ports = [listen(stack, ("127.0.0.9", 0))[1] for _ in range(5)]
        assert calls.call(python(CONNECT, "127.0.0.9", *ports)) == ["127.0.0.9"]
        probe = f"import socket; socket.socket(type=socket.SOCK_DGRAM).connect(('127.0.0.9', {ports[0]}))"
        assert calls.call(python(probe)) == []


def test_a_daemon_is_known_by_its_socket_or_by_the_variable_that_names_it(calls):
    connect = "import socket, sys\nfor path in sys.argv[1:]: socket.socket(socket.AF_UNIX).connect_ex(path)"
    folder = os.path.realpath(calls.folder)
    with ExitStack() as stack:
        near = f"/proc/self/fd/{(fd := os.open(folder, os.O_RDONLY))}"  # A socket's path must be short.
        stack.callback(os.close, fd)
        for name in ("podman.sock", "engine", "other"):
            listen(stack, f"{near}/{name}", socket.AF_UNIX)
        assert calls.call(python(connect, "../other", "../docker.sock")) == [] == daemons_used(calls.run.folder)
        hosts = calls.call(python(connect, "../podman.sock", "../engine"), DOCKER_HOST=f"unix://{folder}/engine")
    assert hosts == [f"{folder}/podman.sock", f"{folder}/engine"]
    assert daemons_used(calls.run.folder) == ["Podman", "Docker"]


def answer_to(question):
    """By way of an alias, as most names have one."""
    alias = b"\xc0\x0c" + struct.pack(">HHIH", 5, 1, 60, 6) + b"\x03cdn\xc0\x0c"
    address = b"\x03cdn\xc0\x0c" + struct.pack(">HHIH", 1, 1, 60, 4) + socket.inet_aton("127.0.0.7")
    records = [alias, address] if question.endswith(b"\0\1\0\1") else []
    return question[:2] + struct.pack(">5H", 0x8180, 1, len(records), 0, 0) + question[12:] + b"".join(records)


@as_root
def test_a_host_has_the_name_by_which_the_command_looked_it_up(tmp_path):
    new_network()
    calls, asked = Calls(tmp_path), []
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    (tmp_path / "nsswitch.conf").write_text("hosts: dns\n")
    with ExitStack() as stack:
        name_server = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        name_server.bind(("127.0.0.1", 53))

        def serve():
            question, sender = name_server.recvfrom(512)
            asked.append(question)
            name_server.sendto(answer_to(question), sender)

        for _ in ("A", "AAAA"):
            threading.Thread(target=serve, daemon=True).start()
        port = listen(stack, ("127.0.0.7", 0))[1]
        # This thread has mounts and a network of its own.
        calls.call("for name in resolv.conf nsswitch.conf; do mount --bind ../$name /etc/$name; done")
        assert calls.call(python(CONNECT, "api.shop.test", port)) == [f"api.shop.test:{port}"]
    whole = answer_to(next(each for each in asked if each.endswith(b"\0\1\0\1")))
    assert not any(names_in(whole[:length]) for length in range(len(whole)))


def test_a_rollback_names_a_push_inside_make_and_a_download_leaves_it_complete(project, web):
    build_tools.provide(project, "make")
    project.env["no_proxy"] = "localhost"
    project.run(f"curl -s {web}/file > file", "--watch", "processes")
    assert f"connected to {web}" in project.takeback("log").stdout
    assert project.json("rollback", "--dry-run")["hosts"] == [web]
    said = project.takeback("rollback", "--yes").stdout
    assert f"Connected to {web}." in said and "not watched" not in said

    project.sh(f"{REPOSITORY}; printf 'all:\\n\\tgit push -q origin HEAD\\n' > Makefile")
    project.start("make; sleep 600", "--watch", "processes")
    until(lambda: [action["outcome"] for action in project.status()["actions"]] == ["running", "ok"])
    [stays] = project.json("rollback", "--yes", expect=3)["stays"]
    assert (stays["label"], stays["problem"]) == ("git push -q origin HEAD", f"It is irreversible: {PUSHED}")
    assert project.sh("git -C ../remote log --all --format=%s") == "a"
