"""Whatever `pg_dump` can dump returns in a tracked database, and no change of it goes unseen."""

# ruff: noqa: F811

import os
import re
import subprocess

import pytest

from support.generators.postgres_objects import EXAMPLES, KINDS
from support.generators.random_objects import RandomObjects
from support.in_process.effect_run import EffectRun
from support.in_process.postgres_shop import same
from support.servers.postgres import database, postgres  # noqa: F401
from takeback.effects.sql import postgres as engine
from takeback.effects.sql.databases.tracker import DatabaseTracker

FIRST_SEED, _, LAST_SEED = os.environ.get("RANDOM_OBJECTS", "0:2").partition(":")
SEEDS = range(int(FIRST_SEED), int(LAST_SEED))
NOT_IN_A_DUMP = """select extname, extversion from pg_extension
  union select nspname, '' from pg_namespace where nspname = 'public' order by 1"""


class Watched:
    def __init__(self, builder, folder):
        self._database, self.effect_run = builder.database, EffectRun(folder)
        with self.effect_run.recorder.log.transaction() as log:
            DatabaseTracker(self.effect_run.run).track(log, engine.absolute(builder.url))
        self.dumps = [self.dump()]
        """At the start, and after each action."""

    def dump(self):
        return f"{self._database.dump(sequences=True, create=True)}\n{self._database.sql(NOT_IN_A_DUMP)}"

    def cut(self):
        """Returns whether the dump has changed, which must then be an action."""
        with self.effect_run.recorder.log.transaction() as log:
            DatabaseTracker(self.effect_run.run).record_changes(log, None)
        print("-- cut")
        now, last = self.dump(), self.dumps[-1]
        if len(self.effect_run.effects) < len(self.dumps):
            same(now, last)
        else:
            self.dumps.append(now)
        return now != last

    def back_and_forth(self):
        """An action at a time."""
        actions = list(zip(self.effect_run.effects, self.dumps, self.dumps[1:], strict=False))
        for action, before, _ in reversed(actions):
            assert self.effect_run.move(action) is None
            same(self.dump(), before)
        for action, _, after in actions:
            assert self.effect_run.move(action, redo=True) is None
            same(self.dump(), after)


def test_the_examples_have_every_kind_of_object(database):
    RandomObjects(database, superuser=True).create_all()
    archive = subprocess.check_output([database.bin / "pg_dump", "--create", "-Fc", database.superuser_url])
    listing = subprocess.check_output([database.bin / "pg_restore", "--list", "--create", "--verbose"], input=archive)
    entries = [line.split(" ", 3)[3] for line in listing.decode().splitlines() if not line.startswith(";")]
    found = {max((kind for kind in KINDS if entry.startswith(f"{kind} ")), key=len, default=entry) for entry in entries}
    assert found == {kind for kind, (first, last) in KINDS.items() if first <= database.server.version <= last}


@pytest.mark.parametrize("seed", [SEEDS[0], *(pytest.param(each, marks=pytest.mark.long) for each in SEEDS[1:])])
def test_random_changes_of_every_kind_go_back(database, tmp_path, seed):
    builder = RandomObjects(database, superuser=seed % 2 == 0, seed=seed)
    builder.create_all()
    watched = Watched(builder, tmp_path)
    for wipes, acts in ((False, 3), (False, 25), (True, 3)):
        if wipes:
            builder.wipe()
        for _ in range(acts):
            builder.act()
        watched.cut()
    watched.back_and_forth()


@pytest.mark.long
@pytest.mark.parametrize(
    "example", [pytest.param(name, marks=pytest.mark.postgres_since(each.since)) for name, each in EXAMPLES.items()]
)
def test_each_change_is_seen_by_itself_and_goes_back(database, tmp_path, example):
    builder = RandomObjects(database, EXAMPLES[example].superuser)
    watched = Watched(builder, tmp_path)
    name = builder.create(example, awkward=True)
    assert watched.cut()
    for change in EXAMPLES[example].changes:
        builder.run(change, name)
        assert watched.cut(), "the example changes nothing"
    watched.back_and_forth()


def test_a_security_label_without_its_provider_is_named_and_the_rest_returns(database, tmp_path):
    builder = RandomObjects(database, superuser=True)
    name = builder.create("table")
    builder.run("insert into pg_seclabel values ('@'::regclass, 'pg_class'::regclass, 0, 'absent', 'secret')", name)
    watched = Watched(builder, tmp_path)
    builder.run("drop schema public cascade; create schema public")
    assert watched.cut()
    [problem] = watched.effect_run.rollback()
    assert "security label" in problem
    same(watched.dump(), re.sub("SECURITY LABEL .*\n", "", watched.dumps[0]))
