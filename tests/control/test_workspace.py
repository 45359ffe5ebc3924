"""`takeback workspace`: the folder that a person is given."""

import json
import os
import shutil
import subprocess

import pytest

from support.checks.trees import tree, write
from support.harness import played_conversation, sqlite_project
from support.harness.played_conversation import stored
from support.harness.project import TAKEBACK
from support.system.store_damage import damage
from takeback.control.workspace import open

chat, chats = played_conversation.chat, played_conversation.chats

COUNTING_AGENT = """
echo "$1 $2 $3" >> ../launches
echo '{"id": "1", "label": "Write"}' | "$TAKEBACK_HOOK" before
echo "$1" >> by-the-agent
echo '{"id": "1"}' | "$TAKEBACK_HOOK" after
[ "$1" = resume ] || { echo "Tea or coffee?"; exit 10; }
"""


def give(project, run_id):
    return project.json("workspace", "--run", run_id, cwd="/")


def lose_and_rebuild(project, but=()):
    """Returns the answer, having checked that the folder is as it was."""
    run_id, expected = stored(project).spec.run_id, tree(project, skip=but)
    around = sorted(os.listdir(project.path.parent))
    shutil.rmtree(project.path)
    given = give(project, run_id)
    assert (given["runId"], given["path"], given["rebuilt"]) == (run_id, str(project.path), True)
    assert tree(project) == expected
    assert sorted(os.listdir(project.path.parent)) == around
    return given


def test_a_failed_runs_folder_is_printed_alone_and_left_as_it_is(project):
    project.run("echo half > done; exit 3", expect=3)
    write(project, {"mine": "since"})
    before, status = tree(project), project.status()
    assert open.is_offered(status) and open.opened(stored(project), status) is None
    printed = project.takeback("workspace")
    assert printed.stdout == f"{project.path}\n" and "The agent remains stopped." in printed.stderr
    given = project.json("workspace")
    assert given == {"runId": status["runId"], "path": str(project.path), "rebuilt": False, "notice": given["notice"]}
    assert (tree(project), project.status()) == (before, status)
    assert open.opened(stored(project), status) == {"path": str(project.path)}


def test_a_lost_folder_is_rebuilt_exactly_with_no_git_command_and_the_run_goes_on_there(project):
    write(project, {"kept": "old", "sub/deep/file": "old", "large": os.urandom(1 << 20) * 2 + b"!", "empty": ""})
    project.sh("git init -q; git add .; git commit -qm one; ln -s /nowhere link; mkfifo pipe; mkdir hollow")
    write(project, {"odd\udcff\n name": "x"})
    start = tree(project)
    script = "echo new >> kept; chmod 751 kept; git commit -qam two; echo x > .env; chmod 500 sub/deep; chmod 750 ."
    project.run(f"{script}; test -e mended", "--retry-safe", expect=1)
    history, status, events = project.sh("git log --all --format=%H"), project.status(), project.events()
    (project / "sub/deep").chmod(0o700)
    left = {**tree(project), "sub/deep": ("dr-x------", None)}
    shutil.rmtree(project.path)

    flag = ("--run", status["runId"])
    assert "its folder is gone" in project.takeback("status", *flag, cwd="/").stdout
    assert "takeback workspace" in project.json("rollback", "--yes", *flag, cwd="/", expect=1)["reason"]
    status = project.json("status", *flag, cwd="/")
    write(project.beside("bin"), {"git": f"#!/bin/sh\ntouch {project.beside('git-ran')}\n"})
    project.beside("bin/git").chmod(0o755)
    given = project.json("workspace", *flag, cwd="/", env={"PATH": f"{project.beside('bin')}:{project.env['PATH']}"})
    assert given["rebuilt"] and tree(project) == left and not project.beside("git-ran").exists()
    assert (project.status(), project.events()) == (status, events)
    assert project.sh("git log --all --format=%H") == history
    assert "its folder is gone" not in project.takeback("status").stdout

    write(project, {"mended": "by a person"})
    shown = project.takeback("diff").stdout
    assert "+oldnew" in shown and "mended" not in shown
    project.takeback("retry")
    assert open.opened(stored(project), project.status_when(lambda it: not it["failure"])) is None
    project.takeback("rollback", "--yes")
    assert tree(project, skip=[".git", "mended"]) == {k: v for k, v in start.items() if not k.startswith(".git")}
    assert (project / "mended").read_text() == "by a person" and project.sh("git log --format=%s") == "one"


def test_reverts_redos_and_merges_are_in_what_is_rebuilt(project):
    write(project, {"text": "1\n2\n3\n4\n5\n6\n7\n", "old/gone": "old"})
    project.run("sed -i s/1/one/ text; rm -r old; takeback checkpoint; mkdir new; echo new > new/file")
    project.sh("sed -i s/7/seven/ text")
    project.takeback("rollback", "--to", "start", "--yes")
    assert (project / "text").read_text() == "1\n2\n3\n4\n5\n6\nseven\n"
    lose_and_rebuild(project)
    project.takeback("redo")
    project.takeback("undo", "old", "--yes")
    assert sorted(os.listdir(project)) == ["new", "old", "text"]
    lose_and_rebuild(project)


@pytest.mark.long
def test_what_a_person_had_put_back_or_committed_before_a_revert_is_rebuilt_so(project):
    write(project, {"file": "old", "deleted": "old"})
    project.run("echo new > file; rm deleted; touch added")
    project.sh("printf old > file; printf old > deleted; rm added")
    project.takeback("rollback", "--yes")
    lose_and_rebuild(project)
    project.sh("git init -q; git add .; git commit -qm one")
    project.run("echo new > file; git commit -qam two")
    project.sh("echo mine > mine; git add mine")
    project.takeback("rollback", "--yes")
    lose_and_rebuild(project)
    project.sh("git fsck --full")


@pytest.mark.long
def test_reverts_that_an_earlier_release_made_are_placed_by_their_time(project):
    project.run("echo x >> ../tries; cp ../tries file; touch $(grep -c x file); exit 1", "--retry-safe", expect=1)
    project.takeback("rollback", "--yes")
    project.takeback("retry", expect=1)
    project.takeback("undo", "2", "--yes")
    assert os.listdir(project) == ["file"]
    for result in (stored(project).folder / "reverts").glob("*.result"):
        status, fields = result.stat(), json.loads(result.read_text())
        del fields["left"]
        result.write_text(json.dumps(fields))
        os.utime(result, ns=(status.st_atime_ns, status.st_mtime_ns))
    lose_and_rebuild(project)


@pytest.mark.long
def test_a_database_is_rebuilt_as_its_transactions_and_their_reversal_left_it(project):
    sqlite_project.write(project / "app.db", sqlite_project.START)
    sqlite_project.run(project, "tracked(\"UPDATE t SET x = 'new'\").close()")
    lose_and_rebuild(project)
    assert sqlite_project.values(project) == ["new", "new"]
    project.takeback("rollback", "--yes")
    lose_and_rebuild(project)
    assert sqlite_project.values(project) == ["old", "old"]

    sqlite_project.write(project / "app.db", "CREATE TABLE large AS SELECT zeroblob(9000000) AS x")
    project.takeback("redo")
    run_id = stored(project).spec.run_id
    shutil.rmtree(project.path)
    assert "as it was before that: app.db" in give(project, run_id)["notice"]


def test_the_agent_is_not_started_nor_prompted_and_keeps_its_conversation(agent_project):
    agent_project.beside("agent.sh").write_text(COUNTING_AGENT)
    ways = {"command": "new", "resume": "resume"}
    mine = {
        key: ["sh", str(agent_project.beside("agent.sh")), way, "{conversation}", "{prompt}"]
        for key, way in ways.items()
    }
    agent_project.start_agent(
        "mine", *agent_project.policy(json.dumps({"agents": {"mine": {**mine, "exitCodes": {"question": 10}}}}))
    )
    status, events = agent_project.waiting_for("question"), agent_project.events()
    conversation = status["agent"]["conversationId"]

    assert "The agent remains stopped." in lose_and_rebuild(agent_project)["notice"]
    assert (agent_project.status(), agent_project.events()) == (status, events)
    assert agent_project.beside("launches").read_text() == f"new {conversation} Do the task.\n"
    assert open.opened(agent_project.stored, status)

    agent_project.takeback("message", "Tea.")  # The notice has blocked nothing.
    assert open.opened(agent_project.stored, agent_project.agent_is("finished")) is None
    assert agent_project.beside("launches").read_text().count(f"resume {conversation}") == 1
    assert (agent_project / "by-the-agent").read_text() == "new\nresume\n"


def test_a_start_up_failure_is_welcome(project):
    write(project, {"file": "old"})
    project.takeback("run", "--", "no-such-program", expect=127)
    assert project.status()["failure"]["phase"] == "startup"
    lose_and_rebuild(project)


def test_an_agent_at_work_is_refused_until_a_takeover_or_a_cancel(project):
    project.start("echo so far > file; exec sleep 600")
    project.wait_for("file")
    assert project.refusal("workspace") == "agent_live" and not open.is_offered(project.status())
    project.takeback("takeover")
    assert not project.json("workspace")["rebuilt"]
    assert "held command" in lose_and_rebuild(project)["notice"]
    write(project, {"mine": "in the takeover"})
    project.takeback("cancel")
    assert not project.json("workspace")["rebuilt"]
    assert [action["summary"] for action in project.status()["actions"]] == ["1 file: 1 added (file)"]


def test_an_attached_run_is_rebuilt_as_last_seen_and_what_is_left_out_is_no_change_of_its(project):
    write(project, {"file": "old", "big": "x" * 2000, "logs/a": "", "__pycache__/a.pyc": ""})
    write(project, {"takeback.toml": '[workspace]\nignore = ["logs/"]\nmax_file_size = "1 kB"'})
    project.takeback("checkpoint")
    write(project, {"file": "new"})
    project.takeback("checkpoint")
    notice = lose_and_rebuild(project, but=["big", "logs", "__pycache__"])["notice"]
    assert all(words in notice for words in ("big (it is larger than 1 kB)", "ignored (logs/)", "caches", "this run's"))
    assert project.json("workspace")["notice"] == notice
    project.takeback("rollback", "--to", "start", "--yes")
    assert (project / "file").read_text() == "old" and project.status()["actionCount"] == 1


@pytest.mark.long
def test_a_conversation_is_rebuilt_after_a_rollback_and_goes_on(project, chat, chats):
    chat.turn("echo 1 > first")
    chat.turn("echo 2 > second")
    project.takeback("rollback", "--yes")
    lose_and_rebuild(project)
    project.sh("touch mine")
    chats(session=chat.session).turn("echo 3 > third")
    project.takeback("rollback", "--to", "start", "--yes")
    assert played_conversation.files(project) == ["mine"]


def test_a_damaged_file_is_named_and_the_rest_is_given(project):
    contents = os.urandom(40)
    write(project, {"spoilt": contents, "sound": "fine"})
    project.run("true")
    damage(project.home, contents)
    assert "spoilt (its stored copy is damaged" in lose_and_rebuild(project, but=["spoilt"])["notice"]


@pytest.mark.long
def test_a_folder_that_went_during_the_command_is_rebuilt_as_it_was_before(project):
    write(project, {"file": "old"})
    before = tree(project)
    project.run('rm -r "$PWD"; exit 1', expect=1)
    assert "how it was before" in give(project, stored(project).spec.run_id)["notice"]
    assert tree(project) == before
    project.takeback("rollback", "--yes")
    assert tree(project) == before


@pytest.mark.long
def test_earlier_runs_of_the_folder_can_be_undone_in_the_rebuilt_one(project):
    project.run("touch first")
    first = stored(project).spec.run_id
    project.run("touch second")
    lose_and_rebuild(project)
    assert "has worked here since" in give(project, first)["notice"]
    project.takeback("rollback", "--yes", "--run", first)
    assert os.listdir(project) == ["second"]


def test_it_works_from_a_shell_whose_folder_and_its_parent_are_deleted(project):
    folder = project / "an odd\udcff\tname"
    write(folder, {"sub/file": "old"})
    project.run("echo new > sub/file; exit 1", cwd=folder, expect=1)
    script = f'cd "$1/sub"; rm -r "$2"; cd "$({TAKEBACK} workspace)"; cat sub/file'
    done = subprocess.run(["sh", "-ec", script, "sh", folder, project], env=project.env, capture_output=True)
    assert done.stdout == b"new\n", done.stderr
