"""`takeback mcp` beside an interactive agent, through the official client."""

import asyncio
import os
import signal

from support.harness.mcp_client import serving
from support.harness.played_conversation import PlayedConversation, listener_of
from takeback.control.mcp import results
from takeback.control.mcp.secrets import known_secrets

READING = {"status", "log", "diff"}


async def test_an_agent_works_goes_back_and_gives_way_to_its_person(project):
    project.sh("echo old > notes.txt; chmod 750 notes.txt; mkdir __pycache__; ln -s ../outside.txt way-out")
    flags = "--workspace", project.path
    async with serving(project, *flags, cwd=project.path.parent, env={"SHOP_TOKEN": "hunter2-hunter2"}) as agent:
        tools = {tool.name: tool for tool in (await agent.client.list_tools()).tools}
        assert {name for name, tool in tools.items() if tool.annotations.read_only_hint} == READING
        harmless = {name for name, tool in tools.items() if not tool.annotations.destructive_hint}
        assert harmless == {*READING, "checkpoint", "track"}
        assert not any("$ref" in str(tool.input_schema) or "force" in str(tool.input_schema) for tool in tools.values())
        assert [await agent.refusal(tool) for tool in ("status", "rollback")] == ["no_run"] * 2

        first = await agent.call("write_file", path="notes.txt", content="new hunter2-hunter2\n")
        assert (first["actionId"], first["reversible"]) == ("a1", True)
        assert (project / "notes.txt").stat().st_mode & 0o777 == 0o750
        assert (await agent.call("checkpoint", label="safe"))["checkpoint"] == {"id": "c1", "label": "safe"}
        (project / "by-shell.txt").write_text("x\n")
        made = await asyncio.gather(*(agent.call("write_file", path=f"src/{n}.py", content="") for n in "ab"))
        assert {each["actionId"] for each in made} == {"a3", "a4"}
        await agent.call("delete_file", path="notes.txt")
        assert [action["label"] for action in (await agent.call("log", limit=1))["actions"]] == ["Delete notes.txt"]
        assert "+new [redacted]" in (await agent.call("diff", action="a1"))["files"][0]["patch"]

        for path, code in {"../x": "outside_workspace", "way-out": "outside_workspace", "src": "not_a_file"}.items():
            assert await agent.refusal("write_file", path=path, content="") == code
        assert await agent.refusal("write_file", path="__pycache__/x", content="") == "unprotected"
        for slip in ({"force": True}, {"path": "src"}, {"paths": []}, {"action": ""}):
            assert await agent.refusal("undo", **slip) == "malformed"
        assert await agent.refusal("rollback", to="nowhere") == "unknown_checkpoint"

        assert len((await agent.call("rollback", dry_run=True))["actions"]) == 4
        assert (await agent.call("undo", paths=["notes.txt"], action="a5"))["reverted"] == ["a5"]
        assert (await agent.call("redo"))["redone"] == ["a5"]
        assert (await agent.call("rollback", reason="wrong turn"))["complete"]
        assert sorted(os.listdir(project)) == ["__pycache__", "notes.txt", "way-out"]
        asked = [event for event in project.events() if event["payload"].get("phase") == "requested"]
        assert [event["actor"] for event in asked] == ["agent"] * 4

        beside = project.beside("settings.ini")
        assert (await agent.call("track", targets=[str(beside)]))["tracked"] == [str(beside)]
        await agent.call("write_file", path=str(beside), content="x")
        project.takeback("undo")
        assert await agent.refusal("redo") == "person_only"

        project.takeback("takeover")
        needs = {"path": "x", "content": "", "targets": ["../more"], "method": "POST", "url": "sqlite:///x.db"}
        needs |= {"sql": "create table t (n)", "to": ["a@example.com"], "subject": "s", "body": "b"}
        needs |= {"service": "s3", "operation": "create_bucket", "command": ["touch", "x"]}
        for name in tools.keys() - READING:
            arguments = {key: needs[key] for key in tools[name].input_schema.get("required", ())}
            assert await agent.refusal(name, **arguments) == "taken_over", name
        assert (await agent.call("status"))["state"] == "taken-over"
        assert (await agent.call("diff", stat=True))["files"][0]["path"] == "notes.txt"
        project.takeback("close")

        # A command's run is taken over in this folder: a new run would be a way round that.
        project.run("exit 1", expect=1)
        project.takeback("takeover")
        assert await agent.refusal("checkpoint") == "taken_over"
        project.takeback("close")
        assert (await agent.call("checkpoint"))["runId"] != first["runId"]
    assert sorted(os.listdir(project)) == ["__pycache__", "notes.txt", "way-out"] and not beside.exists()


def hiding(project, module):
    """The environment of an installation without it."""
    folder = project.beside(f"without-{module}")
    folder.mkdir()
    (folder / f"{module}.py").write_text(f"raise ModuleNotFoundError(name={module!r})")
    return {"PYTHONPATH": str(folder)}


async def test_in_a_conversation_the_tools_changes_are_the_agents_and_the_persons_are_kept(project):
    project.env["CLAUDE_CONFIG_DIR"] = str(project.beside("claude"))
    project.takeback("init", "--agent", "claude")
    chat = PlayedConversation(project)
    try:
        chat.turn("touch by-shell")
        async with serving(project, env=hiding(project, "psycopg")) as agent:
            missing = await agent.call("run_sql", url="postgresql:///shop?host=/nowhere", sql="select 1", fails=True)
            assert missing["code"] == "missing_extra" and "takeback[sql]" in missing["reason"]
            await agent.call("write_file", path="src/unhooked", content="")
            project.sh("touch persons")
            call = chat.before("mcp__takeback__run_command")
            await agent.call("run_command", command=["touch", "hooked"])
            chat.after(call)
            call = chat.before("mcp__takeback__rollback")
            assert (await agent.call("rollback"))["complete"]
            chat.after(call)
            assert (await agent.call("diff"))["files"] == []
        assert sorted(os.listdir(project)) == [".claude", "persons"]
    finally:
        chat.leave()
        os.kill(listener_of(project), signal.SIGTERM)


def test_without_the_extra_the_error_names_it_and_stays_off_the_wire(project):
    done = project.takeback("mcp", env=hiding(project, "mcp"), expect=1)
    assert done.stdout == "" and "takeback[mcp]" in done.stderr


def test_a_urls_password_is_hidden_without_garbling_a_common_word(monkeypatch):
    urls = {"ONE": "postgresql://postgres:postgres@db/shop", "TWO": "postgresql://ann:open%20sesame@db/shop"}
    monkeypatch.setattr(os, "environ", urls)
    shown = results.fit({"text": " ".join([*urls.values(), "open sesame"])}, known_secrets(None))["text"]
    assert shown == "postgresql[redacted]db/shop postgresql://ann:[redacted]@db/shop [redacted]"


def test_a_result_is_plain_json_and_fits_a_context():
    rows = [["x" * 100_000 + "hunter2", b"\0", float("nan"), "\udc80"]] * 300
    fitted = results.fit({"actionId": "a1", "rows": rows}, ["hunter2"])
    assert len(results.as_text(fitted).encode()) < 2 * results.LARGEST
    assert fitted["truncated"] and fitted["actionId"] == "a1"
    assert fitted["rows"][0][0].endswith("[redacted]") and fitted["rows"][0][1:] == ["\\x00", "nan", "\\udc80"]
