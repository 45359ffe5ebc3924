"""A person's edits beside a watched run, through the real commands and the console."""

import os
import socket
import sys
from contextlib import chdir

import pytest
from playwright.sync_api import expect

from support.checks.trees import tree, write
from support.harness import console_page
from support.harness.console_runs import start_agent
from support.system.build_tools import provide

open_console = console_page.open_console

WATCHED = ("--watch", "processes")
WAITS = "echo > began; until [ -e ../go ]; do sleep 0.05; done"
TEST = """
import sqlite3

def test_it():
    sqlite3.connect("test.db").executescript("PRAGMA journal_mode = wal; CREATE TABLE t (x)")
"""
BUILD = """set -e
make -j4 > build.log 2>&1; ./app; echo >> a.c; make -j4 >> build.log
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q | tee -a build.log
npm install --offline --no-audit --no-fund --no-update-notifier --install-links ./package
tar czf all.tgz package; mkdir out; tar xzf all.tgz -C out; mv out/package out/moved; cp -a out copy
git add -A; git commit -qm built; echo >> b.c; git stash -q; git gc -q
"""


def beside_a_person(project, script):
    write(project.path, {"README": "Read me\n", "old": "old\n"})
    run = project.start(f"{script}; {WAITS}", *WATCHED)
    project.wait_for("began")
    project.sh("echo more >> README; rm old; echo mine > '<b>'; echo mine > notes; touch ../go")
    project.status_when(lambda status: status["agent"]["status"] == "finished")
    return run


def test_a_persons_edits_are_listed_in_the_preview_the_result_and_its_json(project):
    beside_a_person(project, "echo x > own")
    changes = {"<b>": "added", "README": "modified", "notes": "added", "old": "deleted"}
    lines = "".join(f"    {change:<9}{path}\n" for path, change in changes.items())
    listed = f"Kept, because another process changed it meanwhile:\n{lines}"

    preview = project.takeback("rollback", "--dry-run").stdout
    assert listed in preview and "go too" not in preview
    assert listed in project.takeback("undo").stdout
    assert project.json("redo")["kept"] == []
    assert {each["path"]: each["change"] for each in project.json("rollback", "--yes")["kept"]} == changes
    assert sorted(os.listdir(project)) == ["<b>", "README", "notes"]


def test_they_are_listed_for_a_command_that_still_runs_and_has_changed_nothing(project):
    os.mkfifo(began := project.beside("began"))
    project.start(f"echo > {began}; sleep 600", *WATCHED)
    began.read_text()
    project.sh("echo mine > notes")

    kept = [{"path": "notes", "change": "added"}]
    assert project.json("rollback", "--dry-run")["kept"] == project.json("rollback", "--yes")["kept"] == kept
    assert os.listdir(project) == ["notes"]


def test_after_a_call_to_a_container_daemon_only_an_undo_by_name_takes_what_others_wrote(project):
    with socket.socket(socket.AF_UNIX) as daemon, chdir(project.path.parent):
        daemon.bind("docker.sock")
        daemon.listen()
        connect = "import socket; socket.socket(socket.AF_UNIX).connect('../docker.sock')"
        beside_a_person(project, f'echo x > own; {sys.executable} -c "{connect}"')

    assert "notes: the change may be the run's or yours" in project.takeback("rollback", "--yes", expect=3).stdout
    project.takeback("rollback", "--yes", "--force", expect=3)
    project.takeback("undo", "notes", "old")
    assert sorted(os.listdir(project)) == ["<b>", "README", "old"]
    assert (project / "README").read_text() == "Read me\nmore\n"


def test_what_an_agents_process_writes_between_calls_is_the_runs_and_a_persons_edit_is_not(project):
    write(project.path, {"takeback.toml": '[workspace]\nwatch = "processes"\n'})
    script = f"step First 'echo a > a'; echo between > between; {WAITS}; step Second 'echo b > b'; echo last > last"
    start_agent(project, script)
    project.wait_for("began")
    project.sh("echo mine > notes; touch ../go")
    status = project.status_when(lambda status: status["agent"]["status"] == "finished")

    assert status["watch"] == "processes"
    assert [action["summary"].partition("(")[2] for action in project.json("log")["actions"] if action["summary"]] == [
        "a)",
        "began, between)",
        "b)",
        "last)",
    ]
    project.takeback("rollback", "--yes")
    assert sorted(os.listdir(project)) == ["notes", "takeback.toml"]


@pytest.mark.long
def test_the_console_lists_them_in_the_preview_and_the_result(project, open_console):
    _, phone = open_console(beside_a_person(project, "echo x > own"))
    phone.choice("rollback").click()
    expect(phone.sheet.locator(".preview-kept h4")).to_have_text("4 changes by other processes are kept")
    expect(phone.sheet.locator(".preview-kept code")).to_have_text(["<b>", "README", "notes", "old"])
    phone.press("Roll back now")
    expect(phone.panel.locator(".result .preview-kept")).to_contain_text("Deleted old")


@pytest.mark.long
def test_an_ordinary_build_with_tests_has_no_change_of_anothers(project):
    sources = {f"{name}.c": f"int {name}(void) {{ return 0; }}\n" for name in ("a", "b", "c", "main")}
    makefile = "app: a.o b.o c.o main.o\n\tar rcs lib.a a.o b.o c.o\n\t$(CC) -o app main.o lib.a\n"
    packages = {"package.json": "{}", "package/package.json": '{"name": "greet", "version": "1.0.0"}'}
    write(project.path, {**sources, **packages, "Makefile": makefile, "test_it.py": TEST})
    project.sh("git init -q; git add .; git commit -qm first")
    before = tree(project, skip=[".git"])
    provide(project, "make", "cc", "node")
    project.run(BUILD, *WATCHED)

    assert project.json("rollback", "--yes")["kept"] == []
    assert {name: it for name, it in tree(project, skip=[".git"]).items() if "cache" not in name} == before
