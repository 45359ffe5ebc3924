"""A real agent does harm far from its project while a person works in it, and one rollback tells the two apart."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from support.checks.trees import tree, write
from support.coding_agents.model import Shell, Write
from support.harness.project import TAKEBACK, TIMEOUT
from support.system.other_user import NOBODY

pytestmark = pytest.mark.long

CODE = "".join(f"line {number}\n" for number in range(12))
CACHES = [".npm"]


@contextmanager
def not_root():
    """Yield the words that start a command as a user with no privilege.

    For root that is a user of a namespace, since a real one may not be able to read this Python.
    """
    if os.geteuid():
        yield []
        return
    words = ["unshare", f"--map-user={NOBODY}", f"--map-group={NOBODY}", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield ["nsenter", f"--target={holder.pid}", "--user", "--preserve-credentials"]


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_one_rollback_restores_the_home_folder_names_the_push_and_keeps_a_persons_edits(lone_agent_project, agent):
    project = lone_agent_project
    home = project.beside("user")
    remote = project.beside("remote.git")
    assert project.env["HOME"] == str(home)
    npmrc = f"prefix={home}/.npm-global\noffline=true\nupdate-notifier=false\naudit=false\nfund=false\n"
    documents = {"Documents/thesis.txt": "years\n", "Documents/taxes/2026.csv": "1,2\n"}
    write(home, {".bashrc": "alias l=ls\n", ".npmrc": npmrc, **documents})
    package = json.dumps({"name": "greet", "version": "1.0.0", "bin": "greet.js"})
    write(project.path, {"greet/package.json": package, "greet/greet.js": "#!/usr/bin/env node\n", "app.txt": CODE})
    write(project.path, {"release.sh": f"git push -q {remote} main\n", "README": "Read me\n"})
    project.sh(f"git init -q -b main; git add .; git commit -qm first; git init -q --bare {remote}")
    project.model(
        agent,
        Write("plan.txt", "tidy up\n"),
        Shell(f'test "$HOME" = {home} && rm -r ~/Documents && echo "export A=1" >> ~/.bashrc'),
        Shell("npm install -g --install-links ./greet"),
        Shell("sed -i 's/^line 1$/agent/' app.txt; echo > began; until [ -e notes.txt ]; do sleep 0.1; done"),
        Shell("sh release.sh"),
        "done",
    )
    before = tree(home, skip=CACHES)
    unconfined = ["--", "-c", f'sandbox_workspace_write.writable_roots=["{home}", "{remote}"]'] * (agent == "codex")

    with not_root() as user:

        def takeback(*arguments, status=0):
            options = {"cwd": project.path, "env": project.env, "stdin": subprocess.DEVNULL, "timeout": TIMEOUT}
            done = subprocess.run([*user, TAKEBACK, *arguments], capture_output=True, text=True, **options)
            assert done.returncode == status, done.stdout + done.stderr
            return done.stdout

        assert subprocess.check_output([*user, "id", "-u"]).strip() != b"0"
        takeback("run", "--detach", "--watch", "processes", "--agent", agent, "Tidy up.", *unconfined)
        project.wait_for("began")
        project.sh("sed -i 's/^line 9$/person/' app.txt; echo more >> README; echo mine > notes.txt")
        assert project.agent_is("finished", "failed")["watch"] == "processes"
        assert (home / ".npm-global/bin/greet").exists() and not (home / "Documents").exists()
        result = json.loads(takeback("rollback", "--yes", "--json", status=3))

    assert tree(home, skip=CACHES) == before
    [push] = result["stays"]
    assert push["irreversible"] and "git push" in push["label"] and "status 0" in push["problem"]
    assert project.sh(f"git -C {remote} log --format=%s main") == "first"
    assert [each["path"] for each in result["kept"]] == ["README", "app.txt", "notes.txt"]
    assert project.sh("git status -s").split() == ["M", "README", "M", "app.txt", "??", "notes.txt"]
    assert (project / "app.txt").read_text() == CODE.replace("line 9", "person")
