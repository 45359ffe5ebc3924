"""What moves into or out of what no snapshot holds is moved back, or kept and stuck."""

import pytest

from support.checks.trees import tree, whole_tree, write
from takeback.effects.files import describe

pytest_plugins = ["support.in_process.file_run", "support.in_process.journaled_run"]

FILES = {
    "data/rows.csv": "the only copy",
    "data/raw/more.csv": "more",
    "data/raw/import.log": "ignored twice",
    "app/main.py": "code",
    "app/debug.log": "log",
    "app/model.bin": "too large to be stored",
    "app/uploads/photo": "photo",
    "notes": "notes",
}


@pytest.fixture(autouse=True)
def furnished(file_run):
    write(file_run, FILES)
    file_run.configure(ignore=["/data/", "/attic/", "/app/uploads/", "*.log"], max_file_size=20)


@pytest.mark.parametrize(
    "agent",
    [
        "mv data data_old",
        "mv data app/inner",
        "mv app/debug.log debug.txt",
        "mv app renamed",
        "mv app/model.bin model.old",
        "mv app attic",
        "mv notes notes.log",
        "mv notes data/raw",
        "mv app data",
        "mv app/debug.log app/debug.old; echo new > app/debug.log",
        "mv notes renamed; echo more >> renamed",
        "cp -p notes copy; mv notes notes.bak; mv copy notes",
    ],
)
def test_it_is_moved_back(file_run, agent):
    file_run.round_trip(agent, whole_tree)


@pytest.mark.parametrize("second", ["rm -r data_old/*.csv", "mv data_old data", "mv data_old data_older"])
def test_it_is_moved_back_through_later_actions(file_run, second):
    before, actions = tree(file_run), [file_run.act("mv data data_old"), file_run.act(second)]
    for action in reversed(actions):
        file_run.undo_cleanly(action)
    assert tree(file_run) == before


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(
    ("agent", "kept"),
    [
        ("mv data/rows.csv .", "rows.csv"),
        ("mv data/rows.csv notes", "notes"),
        ("mkdir new; mv data/raw new", "new/raw/more.csv"),
        ("cp -r data data.bak; rm -r data", "data.bak/rows.csv"),
        ("tar czf app/a.tgz data/rows.csv; truncate -s 20 app/a.tgz; rm -r data", "app/a.tgz"),
        ("cp -a data elsewhere; rm -r data", "elsewhere/rows.csv"),
        ("head -c 10 app/model.bin > app/model.bin.gz; rm app/model.bin", "app/model.bin.gz"),
        ("cp data/rows.csv saved; rm data/rows.csv", "saved"),
        ("cp data/raw/more.csv notes; : > data/raw/more.csv", "notes"),
        ("cp data/rows.csv .; echo 1 >> rows.csv; rm data/rows.csv", "rows.csv"),
        ("cp app/debug.log kept; rm app/debug.log", "kept"),
        ("gzip < data/rows.csv | head -c 20 > a.gz; rm data/rows.csv", "a.gz"),
        ("mv data/rows.csv app/r.csv; sed -i s/the/a/ app/r.csv", "app/r.csv"),
        ("gzip < app/debug.log | head -c 20 > old-logs.gz; rm app/debug.log", "old-logs.gz"),
        ("mv app/model.bin small; truncate -s 5 small", "small"),
    ],
)
def test_the_only_copy_is_kept_and_stuck(file_run, agent, kept, force):
    changeset = file_run.act(agent)
    after = tree(file_run)
    undone = file_run.undo(changeset, force)
    assert f"{kept}: it seems to come from a place that is not protected" in file_run.problems(undone)
    assert tree(file_run)[kept] == after[kept]


def test_a_file_from_outside_is_kept_until_it_is_moved_away(file_run):
    file_run.configure()
    write(file_run.beside("downloads"), {"report.pdf": "the only copy"})
    before, changeset = tree(file_run), file_run.act("mkdir docs; mv ../downloads/report.pdf docs", timed=True)
    assert file_run.stuck(file_run.undo(changeset)) == {"docs", "docs/report.pdf"}
    file_run.sh("mv docs/report.pdf ../downloads")
    file_run.undo_cleanly(changeset)
    assert tree(file_run) == before


def test_the_new_name_stays_if_the_old_one_cannot_come_back_or_is_not_asked_for(file_run):
    changeset = file_run.act("mv data data_old")
    assert "only copy" in file_run.problems(file_run.undo(changeset.only([f"{file_run.path}/data_old/rows.csv"])))
    write(file_run, {"data/rows.csv": "mine", "data/raw/import.log": "mine"})
    assert file_run.stuck(file_run.undo(changeset)) >= {"data_old/rows.csv", "data_old/raw/import.log"}
    assert file_run.sh("cat data/rows.csv data_old/rows.csv") == "minethe only copy"
    assert file_run.sh("cat data/raw/import.log data_old/raw/import.log") == "mineignored twice"


@pytest.mark.parametrize(
    "agent",
    [
        "rm -r data; mkdir other; echo new > other/f; echo new > data.py",
        "rm notes; mkdir attic; echo new > attic/f",
        "mv app/debug.log app/old.log; echo new > new",
        "touch data/journal; rm data/journal; cp data/rows.csv copy",
        "cp data/rows.csv copy; mv data/rows.csv data/raw",
        "rm data/rows.csv; printf 'the same size' > new",
        "rm app/debug.log; gzip < notes | head -c 20 > release.tgz",
        "rm -r data; echo new > app/backup.py",
        "echo new > ../draft; mv ../draft .",
        "tar cf - data/rows.csv | tar xf - -C app",
        "cp -p data/rows.csv copy; ln data/rows.csv link",
    ],
)
def test_what_only_looks_like_such_a_move_is_an_ordinary_change(file_run, agent):
    def protected(_):
        return {
            name: found
            for name, found in tree(file_run, skip=["data", "attic", "app/uploads"]).items()
            if ".log" not in name
        }

    file_run.round_trip(agent, protected)


def test_force_takes_a_copy_that_a_revert_has_made_of_what_was_moved_in(file_run):
    moved_in, moved_out = file_run.act("mv data/rows.csv ."), file_run.act("mv rows.csv ..")
    file_run.undo_cleanly(moved_out)
    assert file_run.stuck(file_run.undo(moved_in)) == {"rows.csv"}
    file_run.undo_cleanly(moved_in, force=True)
    assert not (file_run / "rows.csv").exists() and file_run.beside("rows.csv").exists()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("echo BAD > d2/rows.csv", "data/rows.csv: it is back, but it was changed"),
        ("sed -i s/only/bad/ d2/rows.csv", "data/rows.csv: it is back, but it was made or replaced"),
        ("echo junk > d2/c", "data/c: it is back, but it was made"),
        ("rm d2/raw/more.csv", "data/raw: it is back, but files were made or deleted"),
        ("echo BAD > d2/raw/import.log", "data/raw/import.log: it is back, but it was changed"),
        ("chmod 666 d2/rows.csv", "data/rows.csv: it is back, but its name, access"),
    ],
)
def test_what_was_moved_and_then_altered_is_moved_back_and_stuck(file_run, change, named):
    changeset = file_run.act(f"mv data d2; {change}")
    after = tree(file_run / "d2")
    undone = file_run.undo(changeset)
    assert named in file_run.problems(undone) and describe.notes(undone.plan, str(file_run.path)) == [
        "d2: moved back to data"
    ]
    assert tree(file_run / "data") == after and not (file_run / "d2").exists()
    rest = file_run.reload(changeset.only(undone.stuck))
    assert named in file_run.problems(file_run.undo(rest))
    file_run.redo(undone)
    assert tree(file_run / "d2") == after and not (file_run / "data").exists()
    assert named in file_run.problems(file_run.undo(rest)) and tree(file_run / "data") == after


@pytest.mark.parametrize("force", [False, True])
def test_an_altered_file_that_the_person_has_mended_is_left_alone(file_run, force):
    changeset = file_run.act("mv data d2; echo BAD > d2/rows.csv")
    assert file_run.undo(changeset).stuck
    write(file_run, {"data/rows.csv": "from my backup"})
    file_run.undo_cleanly(changeset, force)
    assert (file_run / "data/rows.csv").read_text() == "from my backup"


def test_a_run_knows_the_ignored_files_that_an_action_found(file_run, journaled):
    run = journaled(ignore=["/data/"])
    moved = run.move(run.act("cp data/rows.csv saved; rm data/rows.csv; echo new > new"))
    assert "saved: it seems to come" in moved.problem and not (file_run / "new").exists()
    assert (file_run / "saved").read_text() == "the only copy"
