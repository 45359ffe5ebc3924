"""Hard links are linked again, and a write that reached outside through a link of either kind is not passed over."""

import os

import pytest

from support.checks.trees import tree, whole_tree, write

pytest_plugins = ["support.in_process.file_run"]


@pytest.mark.parametrize(
    "agent",
    [
        "rm a",
        "rm a d/b",
        "rm -r a c d",
        "echo more >> a",
        "chmod 600 a",
        "sed -i s/a/A/ a",
        "cp -p a copy; mv copy a",
        "ln -f a twin",
        "ln twin new",
        "mv a moved; mv d e",
        "rm link",
        "rm a; mkdir a; ln c a/inner",
    ],
)
def test_the_names_of_one_file_are_one_file_again(file_run, agent):
    write(file_run, {"a": "same\n", "twin": "same\n"})
    file_run.sh("mkdir d; ln a d/b; ln a c; ln -s a link; ln -P link link2")
    file_run.round_trip(agent, whole_tree)


def test_a_name_that_a_person_has_edited_since_is_not_linked_to(file_run):
    file_run.sh("echo old > a; ln a b")
    changeset = file_run.act("rm a")
    file_run.sh("echo mine > b")
    file_run.undo_cleanly(changeset)
    assert file_run.sh("cat a b") == "old\nmine"


@pytest.fixture
def store(file_run):
    """As pnpm has it."""
    write(file_run.beside("store"), {"lib.js": "library\n"})
    file_run.sh("chmod 444 ../store/lib.js; mkdir node_modules; ln ../store/lib.js node_modules/lib.js")
    return file_run.beside("store")


@pytest.mark.parametrize("more", ["true", "ln node_modules/lib.js second"])
@pytest.mark.parametrize(
    "agent", ["chmod u+w $f; echo patched >> $f", "chmod 644 $f; : > $f; chmod 444 $f", "chmod +x $f"]
)
def test_a_write_through_a_hard_link_is_taken_back_under_all_its_names(file_run, store, agent, more):
    file_run.sh(more)
    file_run.round_trip(f"f=node_modules/lib.js; {agent}", lambda _: (whole_tree(file_run), whole_tree(store)))
    assert os.path.samefile(store / "lib.js", file_run / "node_modules/lib.js")


def test_a_write_through_a_link_that_has_been_broken_since_is_named(file_run, store):
    before = tree(file_run)
    patched = file_run.act("chmod u+w node_modules/lib.js; echo patched >> node_modules/lib.js")
    file_run.undo_cleanly(file_run.act("rm -r node_modules"))
    undone = file_run.undo(patched)
    assert "node_modules/lib.js: it is a hard link, and the change to its other names" in file_run.problems(undone)
    assert tree(file_run) == before


def test_a_link_survives_a_move_so_that_an_earlier_write_is_taken_back(file_run, store):
    before = tree(store)
    patched = file_run.act("chmod u+w node_modules/lib.js; echo patched >> node_modules/lib.js")
    file_run.undo_cleanly(file_run.act("mv node_modules aside"))
    file_run.undo_cleanly(patched)
    assert tree(store) == before


def test_another_version_of_a_package_is_not_overwritten_though_it_has_the_same_inode_number(file_run, store):
    script = "rm -f {0} {1}; echo version 2 > {0}; ln {0} {1}".format("../store/lib.js", "node_modules/lib.js")
    file_run.undo_cleanly(file_run.act(script))
    assert file_run.sh("cat ../store/lib.js node_modules/lib.js") == "version 2\nlibrary"


@pytest.mark.parametrize("limit", [1, 1000])
def test_installing_elsewhere_or_again_changes_nothing(file_run, store, limit):
    file_run.configure(max_file_size=limit)
    write(file_run, {"own": "own"})
    assert file_run.act("ln ../store/lib.js ../other.js; ln own ../own").changes == {}
    assert file_run.act("rm ../other.js ../own ../store/lib.js").changes == {}


@pytest.mark.parametrize("agent", ["echo KEY=agent >> .env", "echo KEY=agent > .env; rm .env", "rm $(realpath .env)"])
def test_a_write_through_a_symbolic_link_is_named_and_force_takes_it_back(file_run, agent):
    write(file_run.beside("shared"), {"env": "KEY=real\n"})
    file_run.sh("ln -s ../shared/env .env")
    before, changeset = tree(file_run.beside("shared")), file_run.act(agent)
    undone = file_run.undo(changeset)
    assert file_run.stuck(undone) == {"../shared/env"} and "through the link" in file_run.problems(undone)
    file_run.undo_cleanly(changeset.only(undone.stuck), force=True)
    assert tree(file_run.beside("shared")) == before and (file_run / ".env").read_text() == "KEY=real\n"


def test_a_large_target_is_not_stored_and_is_named_only_if_it_changes(file_run):
    write(file_run.beside("system"), {"python": os.urandom(2 << 20)})
    file_run.sh("mkdir -p venv/bin; ln -s ../../../system/python venv/bin/python; ln -s /dev/null null; ln -s /usr usr")
    file_run.round_trip("ln ../system/python ../system/python3; rm -r venv; echo x > null")
    file_run.sh("mkdir venv; ln -s ../../system/python venv/python")
    assert file_run.capture().unprotected == {}
    assert sum(pack.stat().st_size for pack in file_run.home.glob("store/packs/*.pack")) < 1 << 20
    assert file_run.stuck(file_run.undo(file_run.act("echo x >> venv/python"), force=True)) == {"../system/python"}
