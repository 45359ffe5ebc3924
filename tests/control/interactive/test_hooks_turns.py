"""A turn of a conversation stays whole, and apart from the person's work, whatever else it uses."""

import sqlite3
from contextlib import closing

import pytest

from support.harness import played_conversation
from support.harness.mcp_client import serving
from support.harness.played_conversation import files
from support.harness.project import kill, until

pytestmark = pytest.mark.long

chat, chats = played_conversation.chat, played_conversation.chats


def execute(project, statement):
    with closing(sqlite3.connect(project / "app.db", isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


async def test_an_undo_command_destroys_no_edit_and_a_redo_returns_its_files(project, chat):
    async with serving(project) as agent:
        chat.prompt()
        for name in ("edited", "plain"):
            await agent.call("run_command", command=["sh", "-c", f"echo x > {name}"], undo=["rm", name])
        assert await agent.refusal("track", targets=["a\0"]) != "internal"
    chat.hook("Stop")
    project.sh("echo mine >> edited")
    project.takeback("rollback", "--dry-run", expect=3)
    project.takeback("rollback", "--yes", expect=3)
    assert files(project) == ["edited"] and (project / "edited").read_text() == "x\nmine\n"
    project.takeback("redo")
    assert files(project) == ["edited", "plain"]


async def test_the_agents_bare_rollback_takes_its_last_turn_but_passes_no_checkpoint(project, chat):
    async with serving(project) as agent:
        chat.turn("touch a")
        chat.turn("touch b")
        chat.prompt("Roll back what you just did.")
        assert (await agent.call("rollback"))["complete"] and files(project) == ["a"]
        assert await agent.refusal("rollback") == "nothing_to_do"
        chat.shell("touch c")
        await agent.call("checkpoint")
        assert await agent.refusal("rollback") == "nothing_to_do" and files(project) == ["a", "c"]


def test_a_run_that_a_call_starts_is_a_part_of_its_turn(project, chat):
    chat.turn("touch a", "takeback run -- touch e")
    assert "A call started run" in project.takeback("rollback", "--yes").stdout
    assert files(project) == []


async def test_after_a_close_the_servers_call_goes_into_the_conversations_next_run(project, chat):
    async with serving(project) as agent:
        chat.turn("touch a")
        project.takeback("close")
        until(lambda: played_conversation.stored(project).log.state().gate == "closed")
        await agent.call("write_file", path="w", content="w")
    project.sh("touch mine")
    chat.shell("touch b")
    project.takeback("rollback", "--yes")
    assert files(project) == ["a", "mine"]


def test_a_bare_undo_passes_over_the_persons_work_beside_a_server_and_names_a_calls_other_half(project, chat):
    execute(project, "create table notes (text)")
    chat.prompt()
    project.takeback("track", "sqlite:///app.db")
    call = chat.before("Bash", command="serve")
    server = chat.start("while :; do echo >> ../served; sleep .01; done")
    chat.after(call, tool_response={"backgroundTaskId": "b1"})
    call = chat.before("Bash", command="migrate")
    project.sh("touch migration")
    execute(project, "create table more (text)")
    chat.after(call)
    chat.hook("Stop")
    project.sh("touch mine")
    execute(project, "insert into notes values ('mine')")

    preview = project.json("undo", "--dry-run")
    assert [action["kind"] for action in preview["actions"]] == ["sql"]
    done = project.takeback("undo").stdout
    assert "of the same call, stays in effect" in done and "may be yours: mine." in done
    project.takeback("undo")
    assert project.refusal("undo") == "nothing_to_do"
    assert "files, sql" in project.json("undo", "--kind", "file", expect=1)["reason"]
    kill(server)
    assert files(project) == ["app.db", "mine"] and execute(project, "select * from notes") == [("mine",)]
