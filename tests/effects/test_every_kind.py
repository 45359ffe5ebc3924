"""What holds for every kind of effect, shown with one that another package adds."""

import subprocess
import sys

import markers
import pytest

from support.harness.project import until
from support.in_process.effect_run import EffectRun
from takeback import Effect, TakebackError, record
from takeback.store.secrets.vault import Vault

PRELUDE = """
from datetime import UTC, datetime, timedelta
from pathlib import Path
import os, time, takeback
from markers import *
out = Path.cwd().parent
"""


def statuses(project):
    return [(action["kind"], action["status"]) for action in project.status()["actions"]]


def test_files_and_effects_share_one_journal_and_can_be_taken_back_apart(project):
    project.python(PRELUDE + "Path('a.txt').write_text('a'); mark(out / 'one', 'first'); mark(out / 'two')")
    one, two = project.beside("one"), project.beside("two")
    shown = project.json("diff")
    assert [file["path"] for file in shown["files"]] == ["a.txt"]
    assert [effect["lines"] for effect in shown["effects"]] == [["+first"], ["+marked"]]
    assert "+first" in project.takeback("diff", "--kind", "marker").stdout
    assert "remove two" in project.takeback("rollback", "--dry-run").stdout and two.exists()

    project.takeback("undo", "--kind", "marker")
    assert (project / "a.txt").exists() and not one.exists() and not two.exists()
    project.takeback("redo", "--action", "a2")
    project.takeback("undo", "a.txt")
    assert statuses(project) == [("files", "reverted"), ("marker", "done"), ("marker", "reverted")]

    one.write_text("a person's")
    assert "someone has changed it" in project.takeback("rollback", "--dry-run", expect=3).stdout
    assert "Stuck a2 Mark one: someone has changed it" in project.takeback("rollback", "--yes", expect=3).stdout
    assert one.read_text() == "a person's"
    project.takeback("rollback", "--yes", "--force")
    assert not one.exists()
    project.takeback("close")
    until(project.beside("one.forgotten").exists)


def test_a_rollback_tries_again_what_an_undo_could_not_take(project):
    project.python(PRELUDE + "mark(out / 'one', 'first')")
    project.beside("one").write_text("for a while")
    project.takeback("undo", expect=3)
    project.beside("one").write_text("first")
    project.takeback("rollback", "--yes")
    assert not project.beside("one").exists()


def test_what_is_irreversible_is_named_and_what_was_cut_off_is_still_reverted(project):
    cut_off = "takeback.record(Marker(path=out / 'cut', text=''), 'Cut off'); (out / 'cut').touch(); os._exit(9)"
    project.python(PRELUDE + f"mark(out / 'final', final=True); {cut_off}", expect=9)
    actions = project.status()["actions"]
    assert [(action["outcome"], action["reversible"]) for action in actions[1:]] == [("ok", False), ("unknown", True)]
    assert "it is final" in project.takeback("undo", "--action", "a2", expect=1).stderr

    assert "It is irreversible" in project.takeback("undo", "--kind", "marker", "--dry-run", expect=3).stdout
    result = project.json("undo", "--kind", "marker", expect=3)
    assert result["reverted"] == ["a3"] and not project.beside("cut").exists()
    assert result["problems"] == [{"actionId": "a2", "problem": "It is irreversible: it is final."}]
    assert project.beside("final").exists()


def test_what_is_held_back_leaves_when_it_is_due_or_the_run_closes_unless_it_was_undone(project):
    posts = "now = datetime.now(UTC); post(out / 'soon', now)\n"
    project.python(PRELUDE + posts + "for name in ('kept', 'undone'): post(out / name, now + timedelta(days=30))")
    status = project.status_when(lambda status: status["actions"][1]["summary"] == "soon has left")
    assert status["undoUntil"] is None and not project.beside("kept").exists()
    project.takeback("undo")
    project.takeback("close")
    assert [project.beside(name).read_text() for name in ("soon", "kept")] == ["left\n"] * 2
    assert not project.beside("undone").exists()


@pytest.mark.parametrize(("gate", "code"), [("held", "taken_over"), ("closed", "closed")])
def test_nothing_is_done_behind_a_shut_gate(tmp_path, gate, code):
    effect_run = EffectRun(tmp_path)
    with effect_run.recorder.log.transaction() as log:
        log.state.gate = gate
    with effect_run.recording(), pytest.raises(TakebackError) as refused:
        markers.mark(tmp_path / "one")
    assert refused.value.code == code and not (tmp_path / "one").exists()


def test_one_that_is_in_flight_is_not_reverted(tmp_path):
    effect_run = EffectRun(tmp_path)
    with effect_run.recording(), record(markers.Marker(path=tmp_path / "one", text=""), "Mark"):
        assert effect_run.rollback() == ["It is still in flight. Try again when it has ended."]
    assert effect_run.rollback() == []


def test_a_kind_that_no_worker_could_load_is_refused_before_it_acts(tmp_path):
    class Unlisted(markers.Marker):
        kind = "unlisted"

    assert issubclass(Unlisted, Effect)
    with EffectRun(tmp_path).recording(), pytest.raises(TakebackError, match="entry point"):
        record(Unlisted(path=tmp_path, text=""), "Unlisted")


@pytest.mark.parametrize(
    ("library", "module", "extra"),
    [("httpx", "http", "http"), ("boto3", "cloud", "cloud"), ("psycopg", "sql.postgres", "sql")],
)
def test_a_missing_extra_is_named(library, module, extra):
    code = f"import sys; sys.modules[{library!r}] = None; import takeback.effects.{module}"
    assert f"takeback[{extra}]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


@pytest.mark.parametrize("secret", ["Bearer from-the-environment", "typed in", "has ${HOME} in it", "x", ""])
def test_a_reference_holds_no_secret_and_gives_it_back_in_another_process(tmp_path, secret):
    environment = {"HOME": "/home/someone", "KEY": "from-the-environment"}
    reference = Vault(tmp_path, environment).conceal(secret)
    assert reference == "Bearer ${KEY}" or reference.startswith("${TAKEBACK_SECRET_")
    assert Vault(tmp_path, environment).reveal(reference) == secret
