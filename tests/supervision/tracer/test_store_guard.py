"""A run cannot destroy what its rollback needs. The store and the installation here are the test's own."""

import os
import shlex
import shutil
import site
import sys
import tempfile
import venv
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import pytest

import takeback
from support.checks.trees import tree, write
from support.in_process import outside_run
from support.in_process.outside_run import OutsideRun
from support.system.other_user import NOBODY
from takeback.effects.files import writer
from takeback.supervision.tracer import link

outside = outside_run.outside

STORE = ".local/state/takeback"
INSTALLED = ".local/share/pipx/takeback"
PACKAGES = f"{INSTALLED}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"


def install(home):
    """Copy takeback and one of its dependencies into a new environment, as pipx would. The others are borrowed."""
    venv.create(home / INSTALLED, symlinks=True)
    packages = home / PACKAGES
    shutil.copytree(Path(takeback.__file__).parent, packages / "takeback", ignore=shutil.ignore_patterns("page"))
    for file in metadata.files("pathspec"):
        write(packages, {} if file.suffix == ".pyc" else {str(file): file.read_binary()})
    borrowed = [folder for folder in (*site.getsitepackages(), *sys.path) if folder.endswith("site-packages")]
    own = {
        "takeback-1.dist-info/METADATA": "Name: takeback\nVersion: 1\nRequires-Dist: pathspec>=1\n",
        "takeback-1.dist-info/RECORD": "borrowed.pth,,\ntakeback-1.dist-info/METADATA,,\n",
        "borrowed.pth": "\n".join(borrowed),
    }
    write(packages, {**own, "unrelated/__init__.py": ""})
    write(home, {f"{INSTALLED}/bin/takeback": "#!/bin/sh\n"})
    (home / ".local/bin").mkdir()
    (home / ".local/bin/takeback").symlink_to(home / INSTALLED / "bin/takeback")
    return str(home / INSTALLED / "bin/python")


@pytest.fixture
def at_home(monkeypatch):
    """A run whose workspace, store and installation all lie in a scratch home folder that another user can reach."""
    with tempfile.TemporaryDirectory(prefix="takeback-guard-") as folder:
        os.chmod(folder, 0o755)
        outside = OutsideRun(folder, workspace="home/project", store=f"home/{STORE}")
        monkeypatch.setattr(writer, "sync_roots", lambda roots: None)
        monkeypatch.setattr(link, "COMMAND", [install(outside.home), *link.COMMAND[1:]])
        monkeypatch.setenv("HOME", str(outside.home))
        for name in ("PYTHONPATH", "XDG_CACHE_HOME", "XDG_STATE_HOME"):
            monkeypatch.delenv(name, raising=False)
        yield outside


def as_the_owner_of(home, script):
    """Return a command that runs with no privilege, and owns all in the home folder."""
    if os.geteuid():
        return ["sh", "-c", script]
    for path in (home, *home.rglob("*")):
        with suppress(FileNotFoundError):  # A worker's files come and go.
            os.lchown(path, NOBODY, NOBODY)
    return ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "sh", "-c", script]


def test_deleting_the_home_folder_is_rolled_back(at_home):
    def state():
        return {name: it for name, it in tree(at_home.home, skip=[STORE]).items() if "__pycache__" not in name}

    write(at_home.home, {".bashrc": "alias\n", "Documents/thesis.txt": "years\n", "project/a.py": "a = 1\n"})
    at_home.start()
    before, stored = state(), tree(at_home.store).keys()
    script = f"""
        test "$HOME" = {at_home.home} || exit 9
        cd; exec 2>&1
        mv .local moved; mv {STORE}/store moved; : > project/x; mv project/x {STORE}/store/format.json
        (: > {PACKAGES}/pathspec/util.py); chmod 0 {INSTALLED}/pyvenv.cfg
        rm -rf "$HOME"
    """
    action = at_home.act(as_the_owner_of(at_home.home, script), status=1)
    assert "takeback: a run may not delete, rename or overwrite takeback's store" in at_home.output
    left = state()
    assert os.listdir(at_home.home) == [".local"] and f"{PACKAGES}/unrelated" not in left
    needed = (f"{PACKAGES}/takeback/", f"{PACKAGES}/pathspec/", ".local/bin/takeback", f"{INSTALLED}/pyvenv.cfg")
    assert [name for name, entry in before.items() if name.startswith(needed) and left.get(name) != entry] == []
    assert os.path.exists(link.COMMAND[0]) and stored <= tree(at_home.store).keys()
    at_home.undo_cleanly(action)
    assert state() == before


@pytest.mark.long
def test_the_real_commands_roll_back_an_emptied_home_folder(lone_project):
    home = lone_project.path.parent
    lone_project.env["HOME"] = str(home)
    write(home, {"Documents/thesis.txt": "years\n", "project/a.py": "a = 1\n"})
    lone_project.takeback("up")
    before = tree(home, skip=[lone_project.home.name])
    # From within, since the other user cannot pass through the folders above.
    command = shlex.join(as_the_owner_of(home, "rm -rf ./*"))
    lone_project.run(f"cd {shlex.quote(str(home))} && exec {command}", "--watch", "processes", "--id", "wipe", expect=1)
    assert not lone_project.path.exists() and not (home / "Documents").exists()
    lone_project.takeback("rollback", "--run", "wipe", "--yes", cwd=home)
    assert tree(home, skip=[lone_project.home.name]) == before


JOURNALS_AND_DELETES = """
import shutil, sys
from pathlib import Path
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun

run = StoredRun(Home(Path(sys.argv[1])), sys.argv[2])
shutil.rmtree(sys.argv[1], ignore_errors=True)
Path("new").write_text("new")
with run.log.transaction() as log:
    Workspace(run).checkpoint(log, "from inside")
"""


def test_a_program_journals_through_takeback_and_still_cannot_delete_the_store(outside):
    run = outside.start().run
    outside.act([sys.executable, "-c", JOURNALS_AND_DELETES, outside.store, run.key])
    entries = [entry for batch in run.log.read(0) for entry in batch["entries"]]
    assert [entry["label"] for entry in entries if entry["type"] == "checkpointed"] == ["from inside"]
    assert "1 added (new)" in next(entry["effect"]["summary"] for entry in entries if entry["type"] == "ended")
    log = run.log.path.read_bytes()
    outside.begin(f"echo damage >> {run.log.path}").wait(2)
    assert b"damage" not in run.log.path.read_bytes() and run.log.path.read_bytes().startswith(log)
