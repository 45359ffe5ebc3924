"""Audited commands and their undo commands, moved by the worker's code with no Temporal."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.harness.project import is_running, until
from support.in_process.effect_run import EffectRun
from takeback.contract.errors import TakebackError
from takeback.effects import commands
from takeback.effects.base.recorder import RunRecorder
from takeback.effects.revert import reverter
from takeback.store.runs import effect_log

SECRET = "it's-a-very-secret"


@pytest.fixture
def effect_run(tmp_path, monkeypatch):
    made = EffectRun(tmp_path)
    monkeypatch.chdir(made.workspace)
    with made.recording():
        yield made


def sh(script):
    return ["sh", "-c", script]


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def test_a_command_is_journaled_before_it_runs_and_with_no_undo_it_is_only_audited(effect_run):
    done = commands.run(["cat", effect_run.recorder.log.path], capture_output=True, text=True)
    assert '"label":"Run cat ' in done.stdout
    with pytest.raises(subprocess.CalledProcessError):
        commands.run(sh("exit 7"), check=True)
    ended = [
        entry for batch in effect_run.recorder.log.read(0) for entry in batch["entries"] if entry["type"] == "ended"
    ]
    assert [(entry["outcome"], entry["empty"], entry["effect"]["summary"]) for entry in ended] == [
        (outcome, True, f"Exit status {status}, in {effect_run.workspace}; audited only, with no undo command")
        for outcome, status in [("ok", 0), ("failed", 7)]
    ]


def test_the_undo_runs_once_with_the_commands_folder_and_variables_and_no_shell(effect_run, monkeypatch):
    (folder := effect_run.workspace / "sub").mkdir()
    word = "$HOME ${PATH}; touch x \udcff"
    undo = [*sh('printf "%s\\n" "$1" "$STAGE" "$WORKER$TAKEBACK_LAUNCH" >> undone'), "sh", word]
    commands.run(["true"], undo=undo, cwd="sub", env={**os.environ, "STAGE": "test", "TAKEBACK_LAUNCH": "x"})
    monkeypatch.setenv("WORKER", "its own")
    [stored] = effect_run.effects
    assert effect_run.preview()[0].will[0].startswith("Run sh -c") and effect_run.diff()[0] == "+$ true"
    assert not os.listdir(folder)
    assert effect_run.rollback() == []
    assert reverter.revert_or_redo(RunRecorder(effect_run.run), stored, 5, redo=False, force=True).taken
    assert os.listdir(folder) == ["undone"] and (folder / "undone").read_bytes() == os.fsencode(f"{word}\ntest\n\n")


def test_an_undo_whose_token_has_expired_can_be_given_a_new_one(effect_run):
    undo = sh('test "$DEPLOY_TOKEN" = a-newer-token && touch undone')
    commands.run(["true"], undo=undo, env={**os.environ, "DEPLOY_TOKEN": "an-expired-token"})
    assert "exited with status 1" in effect_run.rollback()[0]
    effect_run.recorder.vault.adopt({"TAKEBACK_RENEW_DEPLOY_TOKEN": "a-newer-token"})
    assert effect_run.rollback() == [] and (effect_run.workspace / "undone").exists()


def test_no_secret_is_in_the_journal_a_preview_or_a_problem(effect_run):
    undo = [*sh('echo "$1" | tee got; echo "$API_TOKEN"; exit 1'), "sh", SECRET, "--password", "hunter22"]
    commands.run(["true", SECRET, "https://me:hunter22@a.test"], undo=undo, env={**os.environ, "API_TOKEN": SECRET})
    shown = str([effect_run.preview(), effect_run.diff(), effect_run.rollback(), effect_run.journal])
    assert "very-secret" not in shown and "hunter22" not in shown and "status 1: [redacted] [redacted]" in shown
    assert lines(effect_run.workspace / "got") == [SECRET]


def test_the_undo_of_a_command_that_failed_needs_force(effect_run):
    (theirs := effect_run.workspace.with_name("theirs")).mkdir()
    commands.run(["mkdir", theirs], undo=["rmdir", theirs], capture_output=True)
    with pytest.raises(subprocess.TimeoutExpired):
        commands.run(["sleep", "60"], undo=["true"], timeout=0.05)
    unseen, failed = problems = effect_run.rollback()
    assert "(exit status 1)" in failed and "(not seen to end)" in unseen and theirs.exists()
    assert [each.problem for each in effect_run.preview()] == problems
    assert effect_run.move(effect_run.effects[0], force=True) is None and not theirs.exists()


def test_a_command_that_never_started_has_nothing_to_undo(effect_run):
    for options in [{"command": ["no-such-program"]}, {"command": ["git", "push"], "cwd": "nowhere"}]:
        with pytest.raises(FileNotFoundError):
            commands.run(**options, undo=["touch", "undone"])
    assert not effect_run.effects


def test_an_undo_that_fails_is_stuck_and_runs_again_when_asked_again(effect_run):
    commands.run(["true"], undo=sh("echo >> tries; cat ready"))
    [problem] = effect_run.rollback()
    assert "exited with status 1: cat: ready: No such file" in problem
    (effect_run.workspace / "ready").touch()
    assert effect_run.rollback() == [] and len(lines(effect_run.workspace / "tries")) == 2


def test_a_missing_program_or_folder_is_named(effect_run):
    (folder := effect_run.workspace / "sub").mkdir()
    commands.run(["true"], undo=["no-such-program"])
    commands.run(["true"], undo=["true"], cwd=folder)
    folder.rmdir()
    gone, missing = effect_run.rollback()
    assert f"{folder}, which is gone" in gone and "could not be started (No such file or directory)" in missing


def test_an_undo_that_takes_too_long_is_stopped_with_its_children(effect_run, monkeypatch):
    monkeypatch.setattr("takeback.effects.commands.undo.DEFAULT_LIMIT", 0.5)
    commands.run(["true"], undo=sh("sleep 60 & echo $! >> pids; wait"))
    [problem] = effect_run.rollback()
    assert "stopped after 0.5 s. Its outcome is unknown" in problem and effect_run.rollback() == [problem]
    until(lambda: not any(is_running(int(pid)) for pid in lines(effect_run.workspace / "pids")))


def test_an_undo_is_not_repeated_after_the_worker_died_in_it_until_that_is_forced(effect_run):
    os.mkfifo(go := effect_run.workspace / "go")
    commands.run(["true"], undo=sh("echo >> starts; test -e last || cat go"))
    [stored], starts = effect_run.effects, effect_run.workspace / "starts"

    def move(moves, force):
        return reverter.revert_or_redo(RunRecorder(effect_run.run), stored, moves, redo=False, force=force).problem

    for moves, force in [(0, False), (2, True)]:
        before = len(lines(starts))
        if (worker := os.fork()) == 0:
            try:
                move(moves, force)
            finally:
                os._exit(1)
        until(lambda before=before: len(lines(starts)) > before)
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
        go.write_text("")
        assert "Its outcome is unknown" in move(moves, force) and "--force repeats it" in move(moves + 1, False)
        assert len(lines(starts)) == before + 1
    (effect_run.workspace / "last").touch()
    assert move(4, True) is None and len(lines(starts)) == 3


def test_a_real_push_is_irreversible_unless_it_has_an_undo(effect_run):
    def git(*words, **options):
        identity = ["-c", "user.name=T", "-c", "user.email=t@a.test"]
        return commands.run(["git", *identity, *words], check=True, capture_output=True, text=True, **options).stdout

    git("init", "--bare", "../remote")
    git("init")
    git("commit", "--allow-empty", "-m", "git push")
    git("push", "--dry-run", "../remote", "HEAD:refs/heads/never")
    git("push", "../remote", "HEAD:refs/heads/stays")
    git("push", "../remote", "HEAD:refs/heads/goes", undo=["git", "push", "../remote", ":goes"])
    assert effect_run.rollback(force=True) == ["It is irreversible: `git push` sends commits to another repository."]
    assert git("-C", "../remote", "branch").split() == ["stays"]


@pytest.mark.parametrize(
    "options",
    [
        {"command": "ls -l"},
        {"command": []},
        {"command": ["ls", 1]},
        {"command": ["ls", "a\0"]},
        {"command": ["true"], "undo": "rm x"},
        {"command": ["true"], "undo": []},
        {"command": ["true"], "shell": True},
        {"command": ["true"], "timeout": "5s"},
    ],
)
def test_bad_words_are_refused(effect_run, options):
    with pytest.raises(TakebackError, match="Nothing was run"):
        commands.run(**options)
    assert not effect_run.journal


def test_nothing_runs_in_a_takeover(effect_run):
    with effect_run.recorder.log.transaction() as log:
        log.state.gate = "held"
    with pytest.raises(TakebackError, match="taken over"):
        commands.run(["touch", "x"])
    assert not os.listdir(effect_run.workspace) and not effect_log.load_all(effect_run.recorder.log)


def test_what_an_undo_command_writes_in_the_workspace_loses_nothing(effect_run):
    commands.run(["true"], undo=sh("rm -r out; echo its > notes; exit 1"))
    subprocess.run(sh("mkdir out; echo mine > out/mine; echo mine > notes"), check=True)
    [problem] = effect_run.rollback()
    assert "status 1" in problem and "out/mine is put back" in problem
    copies = Path(problem.partition(" has the other")[0].split()[-1])
    assert lines(effect_run.workspace / "out/mine") == lines(copies / "notes") == ["mine"]
    assert lines(effect_run.workspace / "notes") == ["its"]
