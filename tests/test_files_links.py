"""Hard links are linked again, and a write that reached outside through a link of either kind is not passed over."""

import os

import pytest

from support.trees import tree, whole_tree, write

pytest_plugins = ["support.bench"]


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
def test_the_names_of_one_file_are_one_file_again(bench, agent):
    write(bench, {"a": "same\n", "twin": "same\n"})
    bench.sh("mkdir d; ln a d/b; ln a c; ln -s a link; ln -P link link2")
    bench.round_trip(agent, whole_tree)


def test_a_name_that_a_person_has_edited_since_is_not_linked_to(bench):
    bench.sh("echo old > a; ln a b")
    changeset = bench.act("rm a")
    bench.sh("echo mine > b")
    bench.undo_cleanly(changeset)
    assert bench.sh("cat a b") == "old\nmine"


@pytest.fixture
def store(bench):
    """As pnpm has it."""
    write(bench.beside("store"), {"lib.js": "library\n"})
    bench.sh("chmod 444 ../store/lib.js; mkdir node_modules; ln ../store/lib.js node_modules/lib.js")
    return bench.beside("store")


@pytest.mark.parametrize("more", ["true", "ln node_modules/lib.js second"])
@pytest.mark.parametrize(
    "agent", ["chmod u+w $f; echo patched >> $f", "chmod 644 $f; : > $f; chmod 444 $f", "chmod +x $f"]
)
def test_a_write_through_a_hard_link_is_taken_back_under_all_its_names(bench, store, agent, more):
    bench.sh(more)
    bench.round_trip(f"f=node_modules/lib.js; {agent}", lambda _: (whole_tree(bench), whole_tree(store)))
    assert os.path.samefile(store / "lib.js", bench / "node_modules/lib.js")


def test_a_write_through_a_link_that_has_been_broken_since_is_named(bench, store):
    before = tree(bench)
    patched = bench.act("chmod u+w node_modules/lib.js; echo patched >> node_modules/lib.js")
    bench.undo_cleanly(bench.act("rm -r node_modules"))
    undone = bench.undo(patched)
    assert "node_modules/lib.js: it is a hard link, and the change to its other names" in bench.problems(undone)
    assert tree(bench) == before


def test_a_link_survives_a_move_so_that_an_earlier_write_is_taken_back(bench, store):
    before = tree(store)
    patched = bench.act("chmod u+w node_modules/lib.js; echo patched >> node_modules/lib.js")
    bench.undo_cleanly(bench.act("mv node_modules aside"))
    bench.undo_cleanly(patched)
    assert tree(store) == before


def test_another_version_of_a_package_is_not_overwritten_though_it_has_the_same_inode_number(bench, store):
    script = "rm -f {0} {1}; echo version 2 > {0}; ln {0} {1}".format("../store/lib.js", "node_modules/lib.js")
    bench.undo_cleanly(bench.act(script))
    assert bench.sh("cat ../store/lib.js node_modules/lib.js") == "version 2\nlibrary"


@pytest.mark.parametrize("limit", [1, 1000])
def test_installing_elsewhere_or_again_changes_nothing(bench, store, limit):
    bench.configure(max_file_size=limit)
    write(bench, {"own": "own"})
    assert bench.act("ln ../store/lib.js ../other.js; ln own ../own").changes == {}
    assert bench.act("rm ../other.js ../own ../store/lib.js").changes == {}


@pytest.mark.parametrize("agent", ["echo KEY=agent >> .env", "echo KEY=agent > .env; rm .env", "rm $(realpath .env)"])
def test_a_write_through_a_symbolic_link_is_named_and_force_takes_it_back(bench, agent):
    write(bench.beside("shared"), {"env": "KEY=real\n"})
    bench.sh("ln -s ../shared/env .env")
    before, changeset = tree(bench.beside("shared")), bench.act(agent)
    undone = bench.undo(changeset)
    assert bench.stuck(undone) == {"../shared/env"} and "through the link" in bench.problems(undone)
    bench.undo_cleanly(changeset.only(undone.stuck), force=True)
    assert tree(bench.beside("shared")) == before and (bench / ".env").read_text() == "KEY=real\n"


def test_a_large_target_is_not_stored_and_is_named_only_if_it_changes(bench):
    write(bench.beside("system"), {"python": os.urandom(2 << 20)})
    bench.sh("mkdir -p venv/bin; ln -s ../../../system/python venv/bin/python; ln -s /dev/null null; ln -s /usr usr")
    bench.round_trip("ln ../system/python ../system/python3; rm -r venv; echo x > null")
    bench.sh("mkdir venv; ln -s ../../system/python venv/python")
    assert bench.capture().unprotected == {}
    assert sum(pack.stat().st_size for pack in bench.home.glob("store/packs/*.pack")) < 1 << 20
    assert bench.stuck(bench.undo(bench.act("echo x >> venv/python"), force=True)) == {"../system/python"}
