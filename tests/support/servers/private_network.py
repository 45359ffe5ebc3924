"""A network of a test's own, with real PostgreSQL, tunnels that count connections, and stand-ins for Docker."""

import ctypes
import fcntl
import functools
import json
import os
import socket
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from support.servers.postgres import programs
from support.system.superuser import OTHER, as_root

PORT = 6543
_NEW_NETWORK, _SET_FLAGS, _SET_ADDRESS, _UP = 0x40000000, 0x8914, 0x8916, 0x41
_TUNNEL = """
import ctypes, os, select, socket, sys
name, user, address, port = sys.argv[1:5]
ctypes.CDLL(None).prctl(15, name.encode())
os.setuid(int(user))
if address.startswith("/"):
    listening = socket.create_server(f"{address}/.s.PGSQL.{port}", family=socket.AF_UNIX)
else:
    listening = socket.create_server((address, int(port)), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
while True:
    print(len(select.select([listening], [], [], 0)[0]), flush=True)
    if not sys.stdin.readline():
        break
"""


def new_network(address=None):
    """For this thread, and the programs that it starts."""
    assert ctypes.CDLL(None).unshare(_NEW_NETWORK) == 0
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        if address:
            request = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton(address))
            fcntl.ioctl(any_socket, _SET_ADDRESS, request)


def in_own_network(test):
    """The test takes a `machine`. In the end, no tunnel may have had a connection."""

    @as_root
    @functools.wraps(test)
    def run(machine, **arguments):
        with machine.stack:
            machine.programs = programs()
            machine.folder = Path(machine.stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
            machine.folder.chmod(0o777)
            new_network()
            test(machine=machine, **arguments)
            assert not any(each.was_contacted() for each in machine.tunnels)

    return run


class Tunnel:
    """A process of that name and user. It accepts nothing, so a connection would wait in its queue."""

    def __init__(self, name, user, address, port, arguments):
        command = [sys.executable, "-IS", "-c", _TUNNEL, name, str(user), address, str(port), *arguments]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        assert self._process.stdout.readline() == "0\n"

    def was_contacted(self):
        self._process.stdin.write("\n")
        return self._process.stdout.readline() != "0\n"

    def stop(self):
        if self._process.returncode is None:
            self._process.communicate()


class PrivateNetwork:
    def __init__(self, engine_path):
        self.stack, self.tunnels, self._engine_path = ExitStack(), [], engine_path
        self.programs = self.folder = None

    def postgres(self, addresses, port=PORT):
        """As another user, with its Unix socket in `folder`. Returns a function that stops it."""

        def call(program, *arguments):
            command = [self.programs / program, "--pgdata", data, *arguments]
            user = {"user": 65534, "group": OTHER, "extra_groups": []}
            return subprocess.run(command, cwd="/", env={"PATH": os.defpath}, capture_output=True, **user)

        data = self.folder / f"data-{port}"
        if not data.exists():
            assert call("initdb", "--no-sync", "--auth=trust", "--username=app").returncode == 0
        options = f"-c listen_addresses='{addresses}' -p {port} -k {self.folder}"
        stop = self.stack.callback(functools.partial(call, "pg_ctl", "stop", "--mode=immediate"))
        assert call("pg_ctl", "start", "--log", data / "log", "--options", options).returncode == 0
        return stop

    def tunnel(self, name, address, port=PORT, user=0, arguments=()):
        self.tunnels.append(Tunnel(name, user, str(address), port, arguments))
        self.stack.callback(self.tunnels[-1].stop)
        return self.tunnels[-1]

    def docker(self, containers):
        """Answers as Docker's engine does. Returns the paths that are asked for."""
        asked = []

        class Engine(BaseHTTPRequestHandler):
            def do_GET(self):
                asked.append(self.path)
                answers = {"/containers/json": containers}
                for each in containers:
                    rows = [["999", "7", command] for command in each["commands"]]
                    answers[f"/containers/{each['Id']}/top"] = {"Titles": ["UID", "PID", "CMD"], "Processes": rows}
                    answers[f"/containers/{each['Id']}/json"] = {"Config": {"Env": each["variables"]}}
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(answers[self.path]).encode())

        server = self.stack.enter_context(socketserver.UnixStreamServer(str(self._engine_path), Engine))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.stack.callback(server.shutdown)
        return asked


def container(name, port, commands=("postgres", "postgres: checkpointer"), ips=("0.0.0.0", "::"), inner=5432, **more):
    ports = [{"IP": ip, "PrivatePort": inner, "PublicPort": port, "Type": "tcp"} for ip in ips]
    listed = {"Id": os.urandom(32).hex(), "Names": [f"/{name}"], "Ports": [{"PrivatePort": 1, "Type": "tcp"}, *ports]}
    return {**listed, "commands": commands, "variables": [], **more}
