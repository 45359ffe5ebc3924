"""Interactive conversations, through the hooks that `takeback init --agent claude` installs."""

import json
import os
import sys

from support.harness import played_conversation
from support.harness.played_conversation import actions, files, listener_of, stored
from support.harness.project import is_running, kill, until
from support.servers import smtp
from takeback.contract.model.journal import Action, EffectRef
from takeback.contract.model.orders import Revert
from takeback.effects.files.reversal import revert
from takeback.effects.revert import files as file_effect
from takeback.effects.tracking import revert_status
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs.log import now

chat, chats, make_smtp_server, post = (
    played_conversation.chat,
    played_conversation.chats,
    smtp.make_smtp_server,
    smtp.smtp_server,
)
NOTIFICATION = "<task-notification>\n<task-id>b1</task-id>\n</task-notification>"


def test_a_rollback_takes_back_the_last_turn_and_the_next_prompt_says_so_once(project, chat):
    assert "protects this conversation" in chat.turn("echo 1 > first", prompt="One, password=hunter2")["systemMessage"]
    project.sh("touch between-prompts")
    chat.prompt("Two.")
    chat.shell("echo 2 > second")
    project.sh("touch between-calls")
    chat.after(chat.before("Read", file_path="first"))
    chat.after(chat.before("Write", file_path=3))
    chat.turn(prompt=NOTIFICATION)
    chat.shell("echo 3 > third")
    assert project.json("log")["actions"][-1]["label"] == "Run echo 3 > third"
    chat.hook("Stop")
    project.sh("touch after-the-turn")
    chat.turn("true", prompt="Why did you do that?")

    assert "back at prompt: Two.\n" in project.takeback("rollback", "--yes").stdout
    assert "--to c1" in project.json("rollback", "--yes", expect=1)["reason"]
    assert "undone" in chat.prompt(NOTIFICATION)["additionalContext"]
    assert files(project) == ["after-the-turn", "between-calls", "between-prompts", "first"]
    told = chat.prompt()["additionalContext"]
    assert "undone" in told and "echo 2 > second" in told and "echo 3 > third" in told and "echo 1" not in told
    assert chat.prompt() == {}
    project.takeback("redo")
    assert "brought back" in chat.prompt()["additionalContext"]
    project.takeback("rollback", "--to", "start", "--yes")
    assert files(project) == ["after-the-turn", "between-calls", "between-prompts"]
    assert "Read first" in [label for label, *_ in actions(project)]
    assert "hunter2" not in stored(project).log.path.read_text()


def test_a_denied_call_takes_nothing_and_an_interrupted_one_only_its_own(project, chat):
    chat.prompt()
    denied = chat.before("Bash", command="rm -r src")
    chat.hook("PermissionRequest", tool_name="Bash", tool_input=denied["tool_input"])
    project.sh("touch while-it-asked")
    chat.note_result(denied)
    assert until(lambda: actions(project)) == [("Run rm -r src", "failed", None)]

    interrupted = chat.before("Bash", command="make")
    command = chat.start("echo > built; exec sleep 100")
    project.wait_for("built")
    assert project.refusal("undo") == "agent_live"
    kill(command)
    chat.note_result(interrupted)
    until(lambda: actions(project)[1:])
    project.sh("touch afterwards")
    project.takeback("undo")
    assert files(project) == ["afterwards", "while-it-asked"]


def test_a_killed_listener_and_a_missed_event_lose_nothing(project, chat):
    project.sh("echo old > linked")
    chat.prompt()
    until(lambda: not (stored(project).folder / "unstarted.json").exists())  # With no further hook or command.
    call = chat.before("Bash", command="make")
    kill(listener_of(project))
    project.sh("touch built")
    chat.after(call)
    chat.shell("ln linked ../outside; echo new > ../outside; rm ../outside; sleep .03")
    chat.hook("Stop")
    project.takeback("rollback", "--yes")
    assert actions(project)[-1][0] == "Changes that the file watcher missed"
    assert files(project) == ["linked"] and (project / "linked").read_text() == "old\n"


def test_a_takeover_refuses_changes_and_a_closed_run_is_followed_by_another(project, chat, chats):
    chat.turn("touch a")
    first = stored(project).spec.run_id
    project.takeback("takeover")
    assert "taken over" in chat.prompt()["systemMessage"]
    assert "hand-back" in chat.refusal() and "hand-back" in chats().refusal()
    chat.before("Read", file_path="a")
    project.sh("touch mine")
    project.takeback("hand-back")
    chat.turn("touch b")
    assert [summary for *_, summary in actions(project) if "mine" in summary] == []
    listener = listener_of(project)
    project.takeback("close")
    until(lambda: stored(project).log.state().gate == "closed")
    assert f"Run {first} is closed" in chat.turn("touch c")["systemMessage"]
    project.takeback("close")
    until(lambda: not is_running(listener) and not is_running(listener_of(project)))


def in_the_run(project, script):
    project.beside("script.py").write_text(script)
    project.sh(f"TAKEBACK_LAUNCH={stored(project).key} {sys.executable} ../script.py")


def add_slow_undo(project):
    wait = "touch ../undoing; until [ -e ../go ]; do sleep .01; done"
    in_the_run(project, f"from takeback.effects import commands; commands.run(['true'], undo=['sh', '-c', {wait!r}])")


def test_what_a_running_call_changes_in_a_takeover_is_named_and_goes_by_force(project, chat):
    os.mkfifo(pipe := project.beside("pipe"))
    chat.prompt()
    call = chat.before("Bash", command="make")
    chat.start(f"echo > early; cat {pipe}; echo > late")
    project.wait_for("early")
    project.takeback("takeover")
    pipe.write_text("")
    project.wait_for("late")
    chat.after(call)
    project.sh("touch mine")
    project.takeback("hand-back")
    assert "late" in project.takeback("rollback", "--yes", expect=3).stdout
    assert files(project) == ["late", "mine"]
    project.takeback("rollback", "--yes", "--force")
    assert files(project) == ["mine"]


def test_a_call_that_is_approved_in_a_rollback_is_named_by_it(project, chat):
    chat.turn("touch a")
    add_slow_undo(project)
    chat.shell("touch b")
    call = chat.before("Write", file_path=str(project / "late"), content="")
    chat.hook("PermissionRequest", tool_name="Write", tool_input=call["tool_input"])
    with project.spawn("rollback", "--yes", "--json") as rollback:
        until(project.beside("undoing").exists)
        project.sh("touch late mine")
        chat.after(call)
        project.beside("go").touch()
        assert rollback.wait() == 3
        assert [each["label"] for each in json.load(rollback.stdout)["stays"]] == ["Write late"]
    assert files(project) == ["late", "mine"]
    project.takeback("rollback", "--yes", "--force")
    assert files(project) == ["mine"]


def test_a_call_that_asks_for_the_rollback_is_not_blamed_for_what_an_undo_command_writes(project, chat):
    chat.prompt()
    in_the_run(project, "from takeback.effects import commands; commands.run(['true'], undo=['touch', 'undone'])")
    chat.shell("takeback rollback --yes")
    assert files(project) == ["undone"] and not project.status()["anythingInEffect"]


def test_a_reverts_own_writes_are_not_taken_for_those_of_a_call_beside_it(project, chat, monkeypatch):
    project.sh("echo old > both; echo old > reverted")
    chat.turn("echo new > both; echo new > reverted; mkdir made; touch made/file")
    call = chat.before("mcp__other__tool")
    run = stored(project)
    ref = next(each["effect"]["ref"] for batch in run.log.read(0) for each in batch["entries"] if "effect" in each)
    order = Revert(
        action=Action(id="a1", label="", kind="files", position=0, started_at=now(), effect=EffectRef(ref=ref))
    )

    def revert_beside_the_call(*arguments):
        done = revert(*arguments)
        project.sh("echo more >> both; touch other")
        chat.after(call)
        return done

    monkeypatch.setattr(file_effect, "revert", revert_beside_the_call)
    revert_status.announcing(run, order, lambda: file_effect.carry_out(Workspace(run), order))
    assert actions(project)[-1][2] == "2 files: 1 modified, 1 added (both, other)"
    project.takeback("undo", "--action", "a3", "--force", "--yes")
    assert files(project) == ["both", "reverted"] and (project / "both").read_text() == "old\n"


def test_a_call_while_a_closing_run_waits_for_its_mail_can_be_undone(project, chats, post):
    project.beside("config/takeback").mkdir(parents=True)
    project.beside("config/takeback/takeback.toml").write_text(post.table())
    project.env["XDG_CONFIG_HOME"] = str(project.beside("config"))
    chat = chats()
    chat.turn("touch kept")
    first = stored(project)
    imports = "from email.message import EmailMessage; from takeback.effects import mail"
    in_the_run(project, f"{imports}; it = EmailMessage(); it['To'] = 'ann@b.test'; it.set_content(''); mail.send(it)")
    chat.turn()
    project.status_when(lambda status: status["onClose"]["held"])
    post.answering.clear()
    with project.spawn("close") as close:
        until(lambda: post.envelopes and first.log.state().gate == "closed")
        chat.turn("touch later")
        post.answering.set()
        assert close.wait() == 0
    project.takeback("rollback", "--yes")
    assert files(project) == ["kept"]


def test_no_tool_runs_between_the_steps_of_a_revert(project, chat):
    chat.turn("touch a")
    add_slow_undo(project)
    chat.shell("touch b")
    with project.spawn("rollback", "--yes") as rollback:
        until(project.beside("undoing").exists)
        reason = chat.refusal()
        project.beside("go").touch()
        assert rollback.wait() == 0
    assert "revert" in reason
    chat.shell("touch c")
    assert files(project) == ["c"]


def test_what_is_broken_stops_no_agent_and_is_said(project, chat):
    (project / "takeback.toml").write_text("[recovery")
    call = {"tool_name": "Bash", "tool_input": {"command": "true"}, "tool_use_id": "1"}
    for answer in (chat.prompt(), chat.hook("PreToolUse", **call)):
        assert list(answer) == ["systemMessage"] and "NOT protecting" in answer["systemMessage"]
        assert "takeback.toml" in answer["systemMessage"]
    command = chat.command_of("PreToolUse")
    for broken, text in ((command, "not JSON"), (command, "{}"), (command.replace("hook.py", "gone.py"), "{}")):
        status, output = chat.run(broken, text)
        assert status == 0 and "NOT protecting" in json.loads(output)["systemMessage"]
    (project / "takeback.toml").unlink()
    assert "protects this conversation" in chat.prompt()["systemMessage"]


def test_a_file_that_an_edit_names_outside_the_workspace_is_protected_in_that_run_alone(project, chat):
    outside = project.beside("notes")
    outside.write_text("mine\n")
    chat.prompt()
    call = chat.before("Write", file_path=str(outside))
    outside.write_text("the agent's\n")
    chat.after(call)
    chat.hook("Stop")
    project.takeback("rollback", "--yes")
    assert outside.read_text() == "mine\n"
    project.run("true")
    assert stored(project).log.state().tracked == []


def test_the_agent_is_told_of_a_push_that_stays_and_the_person_of_hooks_that_go(project, chat):
    project.sh("git init -qb main; git init -q --bare ../remote; git commit -q --allow-empty -m first")
    for commands in (["git push -q ../remote main"], ["git push -q ../remote main:other", "touch a"]):
        chat.turn(*commands)
        project.takeback("rollback", "--yes", expect=3)
        stuck = chat.prompt()["additionalContext"].partition("stay in effect:\n")[2].splitlines()[0]
        assert commands[0] in stuck and "irreversible" in stuck
    call, after = chat.before("Bash", command="git clean -fdx"), chat.command_of("PostToolUse")
    project.sh("git clean -fdx")
    chat.command_of = lambda event: after
    assert "NOT protecting" in chat.hook("PostToolUse", **call)["systemMessage"]
    assert "removed the hooks" in project.takeback("undo", ".claude/settings.local.json").stdout
    assert (project / ".claude/settings.local.json").exists()
