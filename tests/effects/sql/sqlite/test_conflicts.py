"""Reverting in a SQLite database that someone else has written to since."""

import shutil

import pytest

from support.generators.random_sqlite import dump
from takeback.effects.revert import reverter

pytest_plugins = ["support.in_process.sqlite_shop"]


@pytest.mark.parametrize(
    ("agent", "person", "why"),
    [
        ("UPDATE users SET name = name || '!'", "UPDATE users SET name = 'x' WHERE id = 2", "1 row of users (id 2)"),
        ("UPDATE users SET name = name || '!'", "DELETE FROM users WHERE id = 2", "1 row of users"),
        ("DELETE FROM orders", "INSERT INTO orders VALUES (1, 2, 'ink')", "1 row of orders"),
        (
            "INSERT INTO users VALUES (3, 'cy')",
            "INSERT INTO orders VALUES (2, 3, 'ink')",
            "1 row in orders would refer",
        ),
        ("DELETE FROM orders", "DELETE FROM users WHERE id = 1", "1 row in orders would refer"),
        ("CREATE TABLE t (x)", "INSERT INTO t VALUES (1)", "1 row of t"),
        ("CREATE TABLE t (x)", "CREATE INDEX mine ON t (x)", "index mine"),
        ("CREATE TABLE t (x)", "CREATE VIEW mine AS SELECT * FROM t", "view mine"),
        ("CREATE TABLE t (x)", "ALTER TABLE t ADD y", "altered since"),
        ("DROP TABLE orders", "CREATE TABLE ORDERS (mine)", "table ORDERS has been created"),
        ("ALTER TABLE users ADD age", "UPDATE users SET age = 3", "2 rows of users"),
        ("ALTER TABLE users ADD age", "INSERT INTO users VALUES (3, 'cy', 3)", "1 row of users"),
        ("ALTER TABLE orders DROP item; ALTER TABLE orders ADD new", "UPDATE orders SET new = 1", "1 row of orders"),
        ("CREATE INDEX i ON audit (what)", "DROP INDEX i; CREATE INDEX i ON orders (item)", "index i"),
        ("PRAGMA user_version = 1", "PRAGMA user_version = 2", "user_version"),
    ],
)
def test_their_change_makes_it_stuck_and_after_force_a_redo_returns_it(shop, agent, person, why):
    shop.agent(agent)
    shop.person(person)
    theirs = dump(shop.path)
    assert why in shop.effect_run.preview()[0].problem
    assert why in shop.effect_run.rollback()[0]
    assert dump(shop.path) == theirs
    assert shop.effect_run.rollback(force=True) == []
    if "refer" in why:
        assert "pen" in str(shop.rows("orders")) and ("ink" in str(shop.rows("orders"))) == ("ink" in person)
    else:
        assert all(dump(shop.path)[table] == shop.before[table] for table in ("users", "orders", "version"))
    assert shop.effect_run.redo() == []
    assert dump(shop.path) == theirs


@pytest.mark.parametrize(
    ("agent", "person", "why"),
    [
        ("DELETE FROM users WHERE id = 2", "INSERT INTO users (name) VALUES ('bob')", "UNIQUE"),
        ("DELETE FROM orders", "DROP TABLE orders", "dropped or renamed"),
        ("INSERT INTO audit VALUES (1)", "ALTER TABLE audit ADD x; UPDATE audit SET x = 1", "column x"),
    ],
)
def test_what_force_could_not_give_back_stays_stuck(shop, agent, person, why):
    shop.agent(agent)
    shop.person(person)
    theirs = dump(shop.path)
    assert why in shop.effect_run.rollback(force=True)[0]
    assert dump(shop.path) == theirs


@pytest.mark.parametrize(
    ("agent", "person", "table", "rows"),
    [
        (
            "INSERT INTO users (name) VALUES ('cy')",
            "INSERT INTO users (name) VALUES ('di')",
            "sqlite_sequence",
            [("users", 4)],
        ),
        (
            "ALTER TABLE users ADD age INT DEFAULT '0'",
            "INSERT INTO users (name) VALUES ('cy'); UPDATE users SET name = 'al' WHERE id = 1;"
            "CREATE INDEX i ON users (name)",
            "users",
            [(1, "al"), (2, "bob"), (3, "cy")],
        ),
        (
            "ALTER TABLE orders DROP item",
            "INSERT INTO orders VALUES (2, 2); UPDATE orders SET user = 2",
            "orders",
            [(1, 2, "pen"), (2, 2, None)],
        ),
        ("ALTER TABLE orders RENAME item TO thing", "UPDATE orders SET thing = 'ink'", "orders", [(1, 1, "ink")]),
        (
            "ALTER TABLE users RENAME TO people",
            "INSERT INTO orders VALUES (2, 2, 'x'); DELETE FROM orders WHERE id = 1",
            "orders",
            [(2, 2, "x")],
        ),
        ("ALTER TABLE orders RENAME TO sales", "UPDATE sales SET item = 'ink'", "orders", [(1, 1, "ink")]),
    ],
)
def test_their_other_writes_are_kept(shop, agent, person, table, rows):
    shop.agent(agent)
    shop.person(person)
    theirs = dump(shop.path)
    assert shop.effect_run.rollback() == []
    assert shop.rows(table) == rows
    assert shop.effect_run.redo() == []
    assert dump(shop.path) == theirs


def test_a_freed_rowid_is_no_conflict_but_a_renumbered_row_is(shop):
    shop.person("INSERT INTO audit VALUES ('a'), ('b')")
    shop.agent("DELETE FROM audit WHERE what = 'b'")
    shop.person("INSERT INTO audit VALUES ('mine')")
    assert shop.effect_run.rollback() == []
    assert shop.rows("audit") == [("a",), ("b",), ("mine",)]
    shop.agent("INSERT INTO audit VALUES ('c')")
    shop.person("DELETE FROM audit WHERE what = 'a'; VACUUM")
    assert "1 row of audit" in shop.effect_run.rollback()[0]


def test_rows_that_were_orphans_already_are_no_conflict(shop):
    shop.person("INSERT INTO orders VALUES (2, 9, 'orphan')")
    shop.before = dump(shop.path)
    shop.agent("DELETE FROM orders WHERE user = 9")
    shop.connect().executescript(
        "PRAGMA foreign_keys = OFF; INSERT INTO orders VALUES (3, 7, 'early'); INSERT INTO users VALUES (7, 'late')"
    )
    shop.assert_reverts_and_redoes()


def test_a_migration_keeps_statistics_and_never_bends_their_index(shop):
    shop.person("ANALYZE")
    shop.before = dump(shop.path)
    shop.agent("ALTER TABLE users ADD age")
    shop.assert_reverts_and_redoes()
    shop.person('CREATE INDEX mine ON users ("age")')
    assert "mine" in shop.effect_run.rollback()[0]


def test_an_undo_follows_a_redo_that_a_person_had_already_made(shop):
    shop.agent("DELETE FROM orders")
    assert shop.effect_run.rollback() == []
    shop.person("DELETE FROM orders")
    assert shop.effect_run.redo() == shop.effect_run.rollback() == []
    assert dump(shop.path) == shop.before


def test_rows_that_swapped_unique_values_return(shop):
    shop.agent("UPDATE users SET name = NULL; UPDATE users SET name = iif(id = 1, 'bob', 'ann')")
    shop.assert_reverts_and_redoes()


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("force", [False, True])
def test_a_revert_that_is_repeated_after_a_kill_ends_the_same(shop, tmp_path, committed, force):
    shop.agent("DELETE FROM users WHERE id = 1; UPDATE users SET name = 'new'; CREATE TABLE t AS SELECT 1")
    shop.person("UPDATE users SET name = 'mine'" * force)
    after, (stored,), recorder = dump(shop.path), shop.effect_run.effects, shop.effect_run.recorder
    shutil.copy(shop.path, tmp_path / "unreverted")
    reverter.revert_or_redo(recorder, stored, 0, False, force)
    shutil.rmtree(recorder.folder / "reverts")
    if not committed:
        shutil.copy(tmp_path / "unreverted", shop.path)
    assert shop.effect_run.rollback(force) == []
    assert dump(shop.path) == shop.before
    assert shop.effect_run.redo() == []
    assert dump(shop.path) == after


def test_a_database_that_has_gone_is_stuck_and_not_made_again(shop):
    shop.agent("DELETE FROM orders")
    shop.path.unlink()
    assert "deleted since" in shop.effect_run.rollback()[0]
    assert not shop.path.exists()
