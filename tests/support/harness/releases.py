"""The homes that earlier releases have recorded. A store names absolute paths, so each is unpacked at a fixed one."""

import fcntl
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

from support.checks.trees import tree
from support.paths import TESTS

FOLDER = TESTS / "releases"
RECORDED = sorted(path.name.removesuffix(".tar.xz") for path in FOLDER.glob("*.tar.xz"))


@contextmanager
def place_of(release):
    """Empty, and nobody else's until the end."""
    root = Path(f"/tmp/takeback-release-{release}")
    with open(f"{root}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(root, ignore_errors=True)  # What a killed test has left.
        root.mkdir(mode=0o700)
        try:
            yield root
        finally:
            shutil.rmtree(root, ignore_errors=True)


@contextmanager
def recorded_worker(project, python, program, address):
    worker = subprocess.Popen([python, program, address], env=project.env, stdin=subprocess.PIPE, cwd=project.path)
    with worker:
        yield


def contents_of(folder):
    """What a person would find there, judged without takeback: files, a repository's history, a database's rows."""
    found = {name: list(entry) for name, entry in tree(folder, skip=[".git", ".claude"]).items()}
    for name in [name for name in found if name.endswith(".db")]:
        with closing(sqlite3.connect(folder / name)) as db:
            found[name] = list(db.iterdump())
    if (folder / ".git").exists():
        env = {"PATH": os.environ["PATH"], "GIT_OPTIONAL_LOCKS": "0", "GIT_CONFIG_NOSYSTEM": "1"}
        commands = (["show-ref", "--head"], ["status", "--porcelain", "--branch"])
        found[".git"] = [subprocess.check_output(["git", *each], cwd=folder, env=env, text=True) for each in commands]
    return found
