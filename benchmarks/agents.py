"""What supervision costs an agent, through `takeback run --agent claude` with a stand-in for that program."""

import json
import os
import random
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from measure import Figure, seconds
from snapshots import ShadowGit, copy_some, medians
from startup import TAKEBACK, Project, project_with_server

CALLS, QUIET_SECONDS = 25, 60
LITTLE_OUTPUT, MUCH_OUTPUT = 10**7, 10**9


class Agent:
    def __init__(self, link: socket.socket, foreground: int) -> None:
        self._link = link
        self.processes = [psutil.Process(self.do("supervisor")), psutil.Process(foreground)]

    def do(self, *order: object) -> Any:
        self._link.sendall(json.dumps(order).encode() + b"\n")
        return json.loads(self._link.recv(4096))


@contextmanager
def running_agent(project: Project) -> Iterator[Agent]:
    folder = project.path.parent
    stand_in = [sys.executable, str(Path(__file__).with_name("stand_in_claude.py").absolute())]
    (folder / "claude").write_text(f'#!/bin/sh\nexec {shlex.join(stand_in)} "$@"\n')
    (folder / "claude").chmod(0o755)
    (folder / "orders").unlink(missing_ok=True)
    # Nothing of the user's own: no real agent on the path, and no settings.
    env = {"PATH": f"{folder}:{os.defpath}", "HOME": str(folder / "user"), "TAKEBACK_HOME": str(project.home)}
    command = [TAKEBACK, "run", "--agent", "claude", "../orders"]
    quietly = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with socket.create_server(str(folder / "orders"), family=socket.AF_UNIX) as server:
        server.settimeout(300)
        with subprocess.Popen(command, cwd=project.path, env=env, text=True, **quietly) as foreground:
            with server.accept()[0] as link:
                yield Agent(link, foreground.pid)
            complaint = foreground.communicate()[1]
    assert foreground.returncode == 0, complaint


def time_calls(project: Project, agent: Agent, paths: list[Path]) -> None:
    git = ShadowGit(project.path, project.path.parent / "git")
    git.snapshot()
    pairs = []
    for path in random.Random(1).sample(sorted(path for path in paths if path.suffix == ".py"), CALLS):
        os.sync()
        ours = agent.do("edit", str(path))
        time.sleep(1.1)  # Git re-reads any file that changed in the same second as its index was written.
        pairs.append((ours, seconds(git.snapshot)))
    actions = json.loads(project.call(TAKEBACK, "status", "--json"))["actions"]
    assert actions[-1]["id"] == f"a{CALLS}" and all("1 modified" in action["summary"] for action in actions), actions
    Figure(f"journaling a tool call, {len(paths):,} files", *medians(pairs), 0.2).show()


def time_quiet(project: Project, agent: Agent) -> None:
    services = [process for process in psutil.process_iter(["cwd"]) if works_in(process, project.home)]
    (server,) = (process for process in services if "start-dev" in process.cmdline())
    servers = [server, *(process for process in services if "takeback.worker.isolation.proxy" in process.cmdline())]
    console = next(process for process in services if "takeback.control.console.daemon" in process.cmdline())
    ours = {*agent.processes, *services} - {*servers, console}
    assert len(ours) == 3 and len(servers) <= 2, services
    time.sleep(10)
    before = {process: sum(process.cpu_times()[:4]) for process in (*ours, *servers, console)}
    time.sleep(QUIET_SECONDS)
    used = {process: sum(process.cpu_times()[:4]) - earlier for process, earlier in before.items()}
    budget = QUIET_SECONDS / 100
    Figure("CPU in a quiet minute, beside 1% of a core", sum(used[process] for process in ours), budget, 1.0).show()
    Figure("the Temporal server's, beside the same", sum(used[each] for each in servers), budget, None).show()
    Figure("the console's, with no page open", used[console], budget, None).show()


def works_in(process: psutil.Process, home: Path) -> bool:
    return Path(process.info["cwd"] or "/").is_relative_to(home)


def peak_memory(project: Project, size: int, as_lines: bool) -> int:
    peaks: dict[psutil.Process, int] = {}

    def sample(processes: list[psutil.Process]) -> None:
        while not done.wait(0.005):
            for process in processes:
                with suppress(psutil.Error):
                    peaks[process] = max(peaks.get(process, 0), process.memory_info().rss)

    done = threading.Event()
    with running_agent(project) as agent:
        sampler = threading.Thread(target=sample, args=[agent.processes], daemon=True)
        sampler.start()
        agent.do("say", size, as_lines)
    done.set()
    sampler.join()
    return sum(peaks.values())


def run(scratch: Path, tree: Path) -> None:
    with project_with_server(scratch / "large") as project:
        paths = copy_some(tree, 1, project.path)
        # Git is made to add caches too, so both cover the same files.
        (project.path / "takeback.toml").write_text('[workspace]\nignore = ["!__pycache__/"]\n')
        with running_agent(project) as agent:
            time_calls(project, agent, paths)
            time_quiet(project, agent)
    with project_with_server(scratch / "empty") as project:
        for shape, as_lines in {"lines of 1 kB": True, "one line": False}.items():
            little, much = (peak_memory(project, size, as_lines) for size in (LITTLE_OUTPUT, MUCH_OUTPUT))
            Figure(f"peak memory for 1 GB of output in {shape}, beside 10 MB", much, little, 1.1, "bytes").show()
    shutil.rmtree(scratch)
