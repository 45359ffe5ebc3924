"""What moves into or out of what no snapshot holds is moved back, or kept and stuck."""

import pytest

from support.trees import tree, whole_tree, write
from takeback.effects.files import describe

pytest_plugins = ["support.bench", "support.journaled"]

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
def furnished(bench):
    write(bench, FILES)
    bench.configure(ignore=["/data/", "/attic/", "/app/uploads/", "*.log"], max_file_size=20)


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
def test_it_is_moved_back(bench, agent):
    bench.round_trip(agent, whole_tree)


@pytest.mark.parametrize("second", ["rm -r data_old/*.csv", "mv data_old data", "mv data_old data_older"])
def test_it_is_moved_back_through_later_actions(bench, second):
    before, actions = tree(bench), [bench.act("mv data data_old"), bench.act(second)]
    for action in reversed(actions):
        bench.undo_cleanly(action)
    assert tree(bench) == before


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
def test_the_only_copy_is_kept_and_stuck(bench, agent, kept, force):
    changeset = bench.act(agent)
    after = tree(bench)
    undone = bench.undo(changeset, force)
    assert f"{kept}: it seems to come from a place that is not protected" in bench.problems(undone)
    assert tree(bench)[kept] == after[kept]


def test_a_file_from_outside_is_kept_until_it_is_moved_away(bench):
    bench.configure()
    write(bench.beside("downloads"), {"report.pdf": "the only copy"})
    before, changeset = tree(bench), bench.act("mkdir docs; mv ../downloads/report.pdf docs", timed=True)
    assert bench.stuck(bench.undo(changeset)) == {"docs", "docs/report.pdf"}
    bench.sh("mv docs/report.pdf ../downloads")
    bench.undo_cleanly(changeset)
    assert tree(bench) == before


def test_the_new_name_stays_if_the_old_one_cannot_come_back_or_is_not_asked_for(bench):
    changeset = bench.act("mv data data_old")
    assert "only copy" in bench.problems(bench.undo(changeset.only([f"{bench.path}/data_old/rows.csv"])))
    write(bench, {"data/rows.csv": "mine", "data/raw/import.log": "mine"})
    assert bench.stuck(bench.undo(changeset)) >= {"data_old/rows.csv", "data_old/raw/import.log"}
    assert bench.sh("cat data/rows.csv data_old/rows.csv") == "minethe only copy"
    assert bench.sh("cat data/raw/import.log data_old/raw/import.log") == "mineignored twice"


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
def test_what_only_looks_like_such_a_move_is_an_ordinary_change(bench, agent):
    def protected(_):
        return {
            name: found
            for name, found in tree(bench, skip=["data", "attic", "app/uploads"]).items()
            if ".log" not in name
        }

    bench.round_trip(agent, protected)


def test_force_takes_a_copy_that_a_revert_has_made_of_what_was_moved_in(bench):
    moved_in, moved_out = bench.act("mv data/rows.csv ."), bench.act("mv rows.csv ..")
    bench.undo_cleanly(moved_out)
    assert bench.stuck(bench.undo(moved_in)) == {"rows.csv"}
    bench.undo_cleanly(moved_in, force=True)
    assert not (bench / "rows.csv").exists() and bench.beside("rows.csv").exists()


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
def test_what_was_moved_and_then_altered_is_moved_back_and_stuck(bench, change, named):
    changeset = bench.act(f"mv data d2; {change}")
    after = tree(bench / "d2")
    undone = bench.undo(changeset)
    assert named in bench.problems(undone) and describe.notes(undone.plan, str(bench.path)) == [
        "d2: moved back to data"
    ]
    assert tree(bench / "data") == after and not (bench / "d2").exists()
    rest = bench.reload(changeset.only(undone.stuck))
    assert named in bench.problems(bench.undo(rest))
    bench.redo(undone)
    assert tree(bench / "d2") == after and not (bench / "data").exists()
    assert named in bench.problems(bench.undo(rest)) and tree(bench / "data") == after


@pytest.mark.parametrize("force", [False, True])
def test_an_altered_file_that_the_person_has_mended_is_left_alone(bench, force):
    changeset = bench.act("mv data d2; echo BAD > d2/rows.csv")
    assert bench.undo(changeset).stuck
    write(bench, {"data/rows.csv": "from my backup"})
    bench.undo_cleanly(changeset, force)
    assert (bench / "data/rows.csv").read_text() == "from my backup"


def test_a_run_knows_the_ignored_files_that_an_action_found(bench, journaled):
    run = journaled(ignore=["/data/"])
    moved = run.move(run.act("cp data/rows.csv saved; rm data/rows.csv; echo new > new"))
    assert "saved: it seems to come" in moved.problem and not (bench / "new").exists()
    assert (bench / "saved").read_text() == "the only copy"
