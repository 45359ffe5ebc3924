"""A seeded agent that creates, changes, drops and wipes the objects of `postgres_objects.py`."""

import random
import re

import psycopg

from support.generators import random_postgres
from support.generators.postgres_objects import EXAMPLES

_AWKWARD = 'É "a".b; TO %s '
_SCHEMAS = "select quote_ident(nspname) from pg_namespace where nspname !~ '^pg_|^information_schema$'"
_SUBSCRIPTIONS = """select quote_ident(subname) from pg_subscription join pg_database d on d.oid = subdbid
  where datname = current_database()"""


class RandomObjects:
    def __init__(self, database, superuser, seed=0):
        self.database, self.url = database, database.superuser_url if superuser else database.url
        self.examples = {
            name: each
            for name, each in EXAMPLES.items()
            if each.since <= database.server.version and (superuser or not each.superuser)
        }
        self._random, self._author = random.Random(seed), random_postgres.RandomSql(seed)
        self._made = []

    def create(self, example, awkward=False):
        """Returns its name."""
        name = (_AWKWARD if awkward else "x") + str(len(self._made))
        self._made.append((name, self.examples[example]))
        self.run(self.examples[example].create, name)
        return name

    def create_all(self):
        for each in self.examples:
            self.create(each, awkward=self._random.random() < 0.3)

    def run(self, statements, name=""):
        server = self.database.server
        statements = statements.format(db=self.database.name, sockets=server.sockets)
        statements = re.sub(r"@(\w*)", lambda found: '"' + (name + found[1]).replace('"', '""') + '"', statements)
        self.database.sql(statements, self.url)
        print(f"{statements};")

    def act(self):
        """What the server rejects is part of the test."""
        choice = self._random.choices((self._add, self._change, self._write), (1, 6, 2))[0]
        try:
            choice()
        except psycopg.DatabaseError as error:
            print(f"-- rejected: {error.diag.message_primary}")

    def wipe(self):
        owns_public = self.database.server.version >= 15 or self.url == self.database.superuser_url
        resets = (self._reset_public, self._reset_all) if owns_public else ()
        self._random.choice((*resets, self._make_anew))()

    def _add(self):
        self.create(self._random.choice(list(self.examples)))

    def _change(self):
        name, example = self._random.choice(self._made)
        self.run(self._random.choice(example.changes), name)

    def _write(self):
        with psycopg.connect(self.url) as connection:
            self._author.write(connection, transactions=1)

    def _reset_public(self):
        self.run("drop schema if exists public cascade; create schema public")

    def _reset_all(self):
        for (schema,) in self.database.sql(_SCHEMAS, self.url):
            self.run(f"drop schema {schema} cascade")
        self.run("create schema public")

    def _make_anew(self):
        database = self.database
        for (name,) in database.sql(_SUBSCRIPTIONS, self.url):
            self.run(f"drop subscription {name}")
        for statement in (f"drop database {database.name}", f"create database {database.name} owner app"):
            database.sql(statement, database.server.url())
            print(f"{statement};")
