"""What a traced command changes outside its workspace is undone and redone like any other change."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from support.checks.repositories import repository_tree
from support.checks.trees import tree, whole_tree, write
from support.harness.project import until
from support.in_process import outside_run
from support.in_process.outside_run import OutsideRun
from support.in_process.traced_command import python
from takeback.store.runs.file_versions import LEFT

outside = outside_run.outside

LINES = "".join(f"line {number}\n" for number in range(12))
FILES = {".bashrc": LINES, "Documents/thesis.txt": "years\n", "Documents/old/big": os.urandom(3 << 19), "empty": ""}
EXCHANGE = "import ctypes, sys; assert not ctypes.CDLL(None).renameat2(-100, b'../home/Documents', -100, b'src', 2)"
CHANGES = {
    "files": "cd; echo more >> .bashrc; rm empty; mkdir -p new/bin; echo 1 > new/bin/tool; ln -s tool new/bin/link",
    "twice": "cd; sed -i s/line/row/ .bashrc; rm .bashrc; mkdir .bashrc; echo x > empty; truncate -s 9 empty",
    "modes": "cd; chmod -R go= Documents; chmod 755 .bashrc",
    "deleted folder": "cd; rm -r Documents twin",
    "renamed folder": "cd; mv Documents Papers; echo more >> Papers/old/big; mv Papers/old .; rm Papers/fifo",
    "folder made a link": "cd; mv Documents elsewhere; ln -s elsewhere Documents; echo x > Documents/old/big",
    "through a link": "echo x >> settings",
    "into the workspace": "mv ~/Documents ~/.bashrc .; echo more >> .bashrc",
    "out of the workspace": "mv src ~/Documents/; mv ~/Documents/src/a.py ~/.bashrc",
    "exchanged": python(EXCHANGE),
}


@pytest.mark.parametrize("command", CHANGES.values(), ids=CHANGES)
def test_undo_and_redo_are_exact(outside, command):
    def state():
        return whole_tree(outside.home), whole_tree(outside.workspace)

    write(outside.home, FILES)
    write(outside.workspace, {"src/a.py": "a = 1\n"})
    outside.by_hand("ln ~/Documents/thesis.txt ~/twin; mkfifo ~/Documents/fifo; ln -s ~/.bashrc settings")
    before = state()
    action = outside.act(command)
    after = state()
    assert after != before
    outside.undo_cleanly(action)
    assert state() == before
    outside.undo_cleanly(action, redo=True)
    assert tree(outside.home) == {name: entry[:2] for name, entry in after[0].items()}
    assert tree(outside.workspace) == {name: entry[:2] for name, entry in after[1].items()}


def test_a_write_through_a_hard_link_is_undone_under_all_its_names_or_named(outside):
    write(outside.home, {"a": "old\n"})
    outside.by_hand("ln ~/a ~/twin")
    outside.undo_cleanly(outside.act("echo new > ~/a"))
    assert (outside.home / "twin").read_text() == "old\n"
    assert "its other names" in outside.move(outside.act("mv ~/a ~/b; echo new > ~/b")).problem
    assert (outside.home / "a").read_text() == "old\n"


@pytest.mark.parametrize("link", ["link", "~/link", "$TMPDIR/link"])
@pytest.mark.parametrize("then", ["rm", "true"])
def test_a_write_through_a_hard_link_that_the_run_has_made_is_undone(outside, link, then):
    write(outside.home, {"a": "old\n", "only linked": "old\n"})
    before = tree(outside.home), tree(outside.workspace)
    action = outside.act(f"ln ~/only* ~/second; rm ~/second; ln ~/a {link}; echo new >> {link}; {then} {link}")
    assert outside.changed(action) - {"link", "../project/link"} == {"a"}
    outside.undo_cleanly(action)
    assert (tree(outside.home), tree(outside.workspace)) == before


def test_each_action_has_its_own_originals_and_later_edits_are_merged(outside):
    write(outside.home, FILES)
    first = outside.act("sed -i 's/line 1$/first/' ~/.bashrc")
    outside.by_hand("sed -i 's/line 5$/mine/' ~/.bashrc")
    outside.act("sed -i 's/line 9$/second/' ~/.bashrc; echo x > inside")
    outside.act("echo y > inside")
    assert outside.changed(first) == {".bashrc"}
    assert outside.rollback() == []
    assert (outside.home / ".bashrc").read_text() == LINES.replace("line 5\n", "mine\n")


def test_a_persons_edits_of_the_same_time_are_kept_merged_or_stuck(outside):
    write(outside.home, dict.fromkeys(["merged", "opened", "same line", "untouched"], LINES))
    script = "cd; sed -i 's/line 1$/run/' merged same*; : >> opened; mkdir new; touch new/own; echo; read go"
    command = outside.begin(script, stdin=subprocess.PIPE)
    command.process.stdout.readline()
    until(lambda: any(str(outside.home / "new/own") in each.fields["versions"] for each in command.record.notes(LEFT)))
    outside.by_hand("cd; sed -i 's/line 9$/mine/' merged opened untouched; sed -i s/run/mine/ same*; touch new/mine")
    print(file=command.process.stdin, flush=True)
    command.wait()
    problem = outside.move(outside.end()).problem
    assert problem == f"{outside.home}/same line: it has been changed since, in the same place"
    for name in ("merged", "opened", "untouched"):
        assert (outside.home / name).read_text() == LINES.replace("line 9\n", "mine\n")
    assert "mine" in (outside.home / "same line").read_text() and os.listdir(outside.home / "new") == ["mine"]


def test_one_path_can_be_undone_and_force_makes_its_folder_again(outside):
    write(outside.home, FILES)
    action = outside.act("cd; rm Documents/thesis.txt .bashrc")
    outside.by_hand("rm -r ~/Documents")
    thesis = str(outside.home / "Documents/thesis.txt")
    assert "its folder has been removed" in outside.move(action, paths=[thesis]).problem
    outside.undo_cleanly(action, paths=[thesis], force=True)
    assert tree(outside.home).keys() == {"", "empty", "Documents", "Documents/thesis.txt"}


def test_a_folder_around_the_workspace_comes_back_with_it(tmp_path):
    outside = OutsideRun(tmp_path, workspace="home/work/project")
    write(outside.home, {"work/notes": "notes\n", "work/project/a.py": "a = 1\n"})
    before = tree(outside.home)
    for command in ("cd; mv work moved", "cd; rm -r work"):
        outside.undo_cleanly(outside.act(command))
        assert tree(outside.home) == before


def test_what_exceeds_a_limit_is_stuck_or_moved_back_and_the_call_goes_on(outside):
    write(outside.home, {"large": "x" * 2000, "a": "a" * 600, "b": "b" * 600, "moved/c": "c" * 600})
    outside.start(max_file_size=1000, max_size=1000)
    action = outside.act("cd; rm large a b; mv moved elsewhere")
    assert tree(outside.home).keys() == {"", "elsewhere", "elsewhere/c"}
    problem = outside.move(action).problem
    assert "large: not protected, because it is larger than" in problem
    assert "b: not protected, because the action changed more than" in problem
    assert tree(outside.home).keys() == {"", "a", "moved", "moved/c"}


def test_the_only_copy_of_an_ignored_file_is_not_deleted(outside):
    write(outside.workspace, {"data/rows.csv": "1,2\n"})
    outside.start(ignore=["data/"])
    assert "may be the only copy" in outside.move(outside.act("mv data ~/data")).problem
    assert (outside.home / "data/rows.csv").read_text() == "1,2\n"


def test_a_repository_outside_follows_gits_rules(outside):
    def state():
        return repository_tree(outside, outside.home)

    outside.by_hand("git init -qb main ~/other; cd ~/other; echo a > a; git add a; git commit -qm one")
    before = state()
    action = outside.act("cd ~/other; echo b > a; git commit -qam two; git branch side; git clone -q . ../clone")
    assert "git state" in action.effect.summary and "objects" not in action.effect.summary
    outside.undo_cleanly(action)
    assert state() == before
    outside.undo_cleanly(action, redo=True)
    outside.by_hand("cd ~/other; git commit -q --allow-empty -m mine")
    assert "refs/heads/main" in outside.move(action).problem
    assert outside.by_hand("git -C ~/other log --format=%s").split() == ["mine", "two", "one"]

    before = state()
    outside.undo_cleanly(outside.act("cd ~/other; git gc -q; cd; rm -rf other"))
    assert state() == before


def test_a_reset_that_reaches_a_sibling_package_is_undone_and_a_push_is_not(tmp_path):
    outside = OutsideRun(tmp_path, workspace="repository/app")
    write(outside.workspace.parent, {"app/a": "a\n", "lib/b": "b\n", "lib/gone": "c\n"})
    outside.by_hand("git init -q --bare ~/remote.git; cd ..; git init -qb main; git add .; git commit -qm one")
    outside.by_hand("echo unsaved | tee -a a ../lib/b; rm ../lib/gone")
    before = repository_tree(outside, outside.workspace.parent)
    outside.act("git reset -q --hard; git push -q ~/remote.git main")
    assert ["`git push`" in problem for problem in outside.rollback()] == [True]
    assert repository_tree(outside, outside.workspace.parent) == before
    assert outside.by_hand("git -C ~/remote.git log --format=%s main") == "one\n"


def test_a_database_outside_goes_back_as_a_whole_and_not_while_it_is_open(outside):
    path = outside.home / "notes.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (1);")
    script = "import sqlite3, sys, os; sqlite3.connect(sys.argv[1]).executescript('DELETE FROM t'); os._exit(0)"
    action = outside.act(python(script, path))
    holder = outside.begin([sys.executable, "-c", f"f = open({str(path)!r}); print(flush=True); input()"], stdin=-1)
    holder.process.stdout.readline()
    assert "has this database open" in outside.move(action).problem
    holder.wait(None)
    outside.undo_cleanly(action)
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT x FROM t").fetchall() == [(1,)]


def test_a_live_servers_folder_is_named_and_the_rest_comes_back(outside):
    write(outside.home, {"db/data/postmaster.pid": "1\n", "db/data/PG_VERSION": "18\n", "db/data/base/1": "rows"})
    write(outside.home, {"db/notes": "notes\n"})
    action = outside.act("cd ~/db; rm data/postmaster.pid; rm -r data notes")
    assert "db/data: not protected, because it holds a running PostgreSQL server's data" in outside.move(action).problem
    assert tree(outside.home).keys() == {"", "db", "db/notes"}


def test_a_renewed_token_is_named_and_stays_and_a_lost_one_comes_back(outside):
    def login(number, server="one"):
        return f'{{"server": "{server}", "access_token": "at-{number}x9", "refresh_token": "rt-{number}x9"}}'

    names = ".config/tool/login.json", ".claude/.credentials.json", ".other/login.json", ".codex/auth.json"
    write(outside.home, dict.fromkeys(names, login(1)))
    outside.act(
        f"cd; echo '{login(2)}' | tee {names[0]} {names[1]}; echo '{login(2, 'two')}' > {names[2]}; rm -r .codex"
    )
    assert outside.rollback() == []
    assert [(outside.home / name).read_text().strip() for name in names] == [login(2), login(2), login(1), login(1)]
    assert [text for text in outside.notices if "token was renewed" in text and names[0] in text and names[1] in text]
    assert [text for text in outside.notices if ".codex, and not the agent's own state" in text]
