"""Whose a change is, and which run it goes to, where an interactive agent's hooks leave that open."""

import sqlite3
from contextlib import closing

import pytest

from support.harness import played_conversation
from support.harness.played_conversation import actions, files, is_later, listener_of, stored
from support.harness.project import is_running, kill, until
from takeback.effects.agent_calls.open_calls import HOOK_MARK, HookState

pytestmark = pytest.mark.long

chat, chats = played_conversation.chat, played_conversation.chats


def test_an_edit_tool_answers_only_for_its_file_and_for_the_users_formatter(project, chat):
    chat.prompt()
    call = chat.before("Write", file_path=str(project / "new/app.py"))
    project.sh("touch mine; mkdir new; echo raw > new/app.py")
    chat.start("until [ -e ../go ]; do sleep .01; done; echo formatted > new/app.py")
    chat.after(call)
    project.beside("go").touch()
    until(lambda: actions(project))
    project.takeback("undo")
    assert files(project) == ["mine"]


def test_calls_that_overlap_are_one_action_and_an_outward_command_is_named(project, chat):
    chat.prompt()
    first, second = chat.before("Bash", command="touch a"), chat.before("Bash", command="git push origin main")
    project.sh("touch a")
    chat.after(first)
    chat.after(second)
    assert [label for label, *_ in actions(project)] == [
        "git push origin main",
        "2 calls at once: Run touch a; Run git push origin main",
    ]


@pytest.mark.parametrize("command", ["rm notes", "rm notes takeback.toml"])
def test_a_hook_beside_a_call_that_waits_for_approval_is_not_taken_for_its_start(project, chat, command):
    chat.prompt()
    call = chat.before("Bash", command=command)
    chat.hook("PermissionRequest", tool_name="Bash", tool_input=call["tool_input"])
    [waiting] = HookState.of(stored(project).log.state()).calls
    hook = chat.start(f"until [ -e ../go ]; do sleep .01; done # {HOOK_MARK}")
    assert is_running(hook) and waiting.started_at() is None
    chat.start("until [ -e ../go ]; do sleep .01; done # takeback.control.cli")
    assert until(waiting.started_at)
    project.beside("go").touch()


def test_an_edit_while_a_call_waits_for_approval_survives_that_calls_undo(project, chat):
    project.sh("echo old > notes")
    chat.prompt()
    call = chat.before("Bash", command="rm notes")
    chat.hook("PermissionRequest", tool_name="Bash", tool_input=call["tool_input"])
    counted_from = stored(project).log.state().snapshot
    project.sh("echo mine > ../new; mv ../new notes")
    until(lambda: stored(project).log.state().snapshot != counted_from)
    project.sh("rm notes")
    chat.after(call)
    project.takeback("undo")
    assert (project / "notes").read_text() == "mine\n"


def test_a_call_that_was_approved_unseen_is_doubtful(project, chat):
    chat.prompt()
    call = chat.before("Bash", command="make")
    chat.hook("PermissionRequest", tool_name="Bash", tool_input=call["tool_input"])
    kill(listener_of(project))
    project.sh("touch built")
    assert "may be yours" in project.takeback("undo", expect=3).stdout


def test_with_no_word_of_a_calls_end_later_changes_are_kept_and_named(project, chat):
    chat.prompt()
    chat.before("Bash", command="make")
    project.sh("touch built")
    kill(listener_of(project))
    until(is_later(1.1))
    project.sh("touch mine")
    assert "may be yours" in project.takeback("rollback", "--yes", expect=3).stdout
    assert files(project) == ["mine"]
    assert "could not be undone" in chat.prompt()["additionalContext"]


def test_what_a_background_command_writes_is_doubtful(project, chat):
    chat.prompt()
    call = chat.before("Bash", command="build")
    command = chat.start("until [ -e ../go ]; do sleep .01; done; echo > late")
    chat.after(call, tool_response={"backgroundTaskId": "b1"})
    project.beside("go").touch()
    until(lambda: not is_running(command))
    assert "may be yours" in project.takeback("rollback", "--yes", expect=3).stdout
    project.takeback("rollback", "--yes", "--force")
    assert files(project) == []


def test_each_conversation_has_its_run_and_what_is_tracked_carries_over(project, chats):
    outside, database = project.beside("outside"), project.beside("dev.db")
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute("create table items (name text primary key)")
        project.takeback("track", outside, f"sqlite:///{database}")
        project.sh("touch before-any")
        first = chats()
        first.turn("touch one")
        run = stored(project).key
        first.leave()

        second, third = chats(), chats()
        second.turn("touch two")
        assert stored(project).key != run
        assert "shares its run" in third.turn("touch three")["systemMessage"]
        second.leave()
        third.leave()

        resumed = chats(session=first.session)
        resumed.prompt()
        assert stored(project).key == run
        connection.execute("insert into items values ('mine')")
        call = resumed.before("Bash", command="migrate")
        connection.execute("insert into items values ('its')")
        outside.touch()
        resumed.after(call)
        project.takeback("rollback", "--to", "start", "--yes")
        assert connection.execute("select * from items").fetchall() == [("mine",)]
    assert files(project) == ["before-any", "three", "two"] and not outside.exists()
