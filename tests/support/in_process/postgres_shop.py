"""An agent's tracked connection to a fresh database, in an `EffectRun`."""

import difflib
import re
from contextlib import ExitStack

import psycopg
import pytest

from support.in_process.effect_run import EffectRun
from takeback.effects import sql
from takeback.effects.sql.postgres import address, triggers


class Shop:
    def __init__(self, database, effect_run, stack):
        self.database, self.effect_run, self._stack = database, effect_run, stack
        self.person, self.dump = database.sql, database.dump
        self.agent = self.connect(autocommit=True)

    def connect(self, irreversible=False, url=None, **options):
        connection = psycopg.connect(url or self.database.url, **options)
        self._stack.callback(connection.close)
        return sql.track(connection, irreversible=irreversible)

    def run(self, *statements):
        """Each is an action."""
        for each in statements:
            self.agent.execute(each)

    def forget_triggers(self):
        with address.connect(self.database.url) as runner:
            triggers.remove(runner, 5)

    def there_and_back(self, *statements):
        before = self.dump()
        self.run(*statements)
        self.goes_back_to(before)

    def goes_back_to(self, before, redo=True):
        """The preview sees no problem, and a rollback and a redo both give identical dumps."""
        after = without_ours(self.dump())
        assert after != before
        assert not (problems := [each.problem for each in self.effect_run.preview() if each.problem]), problems
        assert not (problems := self.effect_run.rollback()), problems
        same(self.dump(), before)
        if redo:
            assert not (problems := self.effect_run.redo()), problems
            same(self.dump(), after)


def same(dump, expected):
    assert dump == expected, "\n".join(difflib.unified_diff(expected.split("\n"), dump.split("\n"), lineterm=""))


def without_ours(dump):
    dump = re.sub(r"CREATE FUNCTION \w+\.takeback_\d+_.*?end(\$_?\$);\n", "", dump, flags=re.DOTALL)
    return "\n".join(line for line in dump.split("\n") if "takeback" not in line)


@pytest.fixture
def shop(database, tmp_path):
    with EffectRun(tmp_path).recording() as effect_run, ExitStack() as stack:
        yield Shop(database, effect_run, stack)
