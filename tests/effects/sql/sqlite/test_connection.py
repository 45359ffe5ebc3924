"""A tracked sqlite3 connection: what it journals, and that it otherwise acts as a bare one."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from support.generators.random_sqlite import dump
from takeback.contract.errors import TakebackError
from takeback.effects import sql
from takeback.effects.sql import sqlite
from takeback.effects.sql.statement_result import StatementResult

pytest_plugins = ["support.in_process.sqlite_shop"]


@pytest.mark.parametrize("level", ["", "IMMEDIATE", "EXCLUSIVE", None])
def test_each_commit_that_changes_something_is_one_action(shop, level):
    db = shop.connect(isolation_level=level)
    with db:
        db.cursor().executemany("INSERT INTO users (name) VALUES (?)", ([name] for name in "xyz"))
    with pytest.raises(ZeroDivisionError), db:
        db.execute("BEGIN")
        db.execute("DELETE FROM users")
        raise ZeroDivisionError
    with db:
        db.execute("UPDATE users SET name = name")
    db.executescript("BEGIN; DELETE FROM users WHERE id = 1; UPDATE users SET name = 'a;b' WHERE id = 2; END; -- x")
    db.execute("SAVEPOINT outer")
    db.execute("DELETE FROM users WHERE id = 3")
    db.execute("SAVEPOINT inner")
    db.execute("DROP TABLE orders")
    db.execute("ROLLBACK TO inner")
    db.execute("RELEASE outer")
    db.execute("BEGIN")
    db.execute("DELETE FROM users WHERE id = 4")
    db.isolation_level = None
    db.execute("BEGIN")
    db.execute("DELETE FROM users")
    db.close()
    summaries = [each.summary.removeprefix("app.db: ") for each in shop.effect_run.effects]
    assert [sorted(each.split(", ")) for each in summaries] == [
        ["3 rows of users"],
        ["1 row of audit", "1 row of orders", "2 rows of users"],
        ["1 row of audit", "1 row of users"],
        ["1 row of audit", "1 row of users"],
    ]
    shop.assert_reverts_and_redoes()


def test_the_programs_own_settings_are_undisturbed(shop, monkeypatch):
    monkeypatch.setitem(sqlite3.converters, "TEXT", lambda data: data.decode().upper())
    db = shop.connect(detect_types=sqlite3.PARSE_DECLTYPES | sqlite3.PARSE_COLNAMES, isolation_level=None)
    db.row_factory, db.text_factory = sqlite3.Row, bytes
    db.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_DROP_TABLE else 0)
    cursor = db.execute("INSERT INTO users (name) VALUES ('cy'), ('di') RETURNING name || ''")
    assert (cursor.lastrowid, cursor.rowcount, cursor.connection is db) == (4, 2, True)
    assert (cursor.fetchone()[0], [row[0] for row in cursor]) == (b"cy", [b"di"])
    assert tuple(db.execute("SELECT changes(), last_insert_rowid()").fetchone()) == (2, 4)
    for row in db.execute("SELECT * FROM users UNION ALL SELECT 0, item FROM orders"):
        db.execute("UPDATE orders SET item = ?", [row["name"]])
    with pytest.raises(sqlite3.DatabaseError, match="not authorized"):
        db.execute("DROP TABLE audit")
    assert isinstance(db, sqlite3.Connection) and sql.track(db) is db and not db.in_transaction
    assert "takeback" not in "".join(map(str, dump(shop.path)["schema"]))
    shop.assert_reverts_and_redoes()


@pytest.mark.parametrize("table", ["(id INTEGER PRIMARY KEY, x, y)", "(id PRIMARY KEY, x, y) WITHOUT ROWID"])
def test_many_rows_go_to_the_store(shop, table):
    db = shop.connect()
    db.execute(f"CREATE TABLE big {table}")
    with db:
        db.executemany("INSERT INTO big VALUES (?, ? / 7.0, CAST(x'ff' AS TEXT))", ((n, n) for n in range(3000)))
    for statement in ("UPDATE big SET x = x + 1", "ALTER TABLE big DROP y", "DELETE FROM big WHERE id % 2"):
        with db:
            db.execute(statement)
    assert len(shop.effect_run.journal) < 30_000
    assert [each[1] for each in db.execute("PRAGMA database_list")] == ["main", "temp"]
    assert all(
        len(edit["rows"]["pieces"]) < 4 for each in shop.effect_run.effects for edit in each.data["change"]["edits"]
    )
    assert "  and 2,900 rows more" in shop.effect_run.diff()
    shop.assert_reverts_and_redoes()


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        ("INSERT INTO search VALUES ('x')", "virtual table"),
        ("DROP TABLE search", "virtual table"),
        ("DELETE FROM orders", "virtual table"),
        ("CREATE TABLE other.t (x)", "attached database"),
        ("VACUUM", "renumber the rows of audit"),
        ("PRAGMA writable_schema = ON", "schema change unseen"),
        ("INSERT INTO odd VALUES (1)", "no such function: mine"),
        ("UPDATE users SET name = name || '!'", "temporary trigger"),
    ],
)
def test_what_has_no_inverse_is_refused_unless_it_is_allowed(shop, statement, why):
    def connect(**options):
        raw = sqlite3.connect(shop.path, isolation_level=None)
        raw.create_function("mine", 1, abs, deterministic=True)
        raw.executescript("""
            ATTACH ':memory:' AS other; CREATE TEMP TRIGGER own AFTER UPDATE ON users BEGIN SELECT 1; END;
            CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5 (text);
            CREATE TABLE IF NOT EXISTS odd (x CHECK (mine(x)));
            CREATE TRIGGER IF NOT EXISTS t AFTER DELETE ON orders BEGIN INSERT INTO search VALUES (OLD.item); END;
            REPLACE INTO audit (rowid, what) VALUES (9, 'after a gap')""")
        return closing(sql.track(raw, **options))

    with connect() as db, pytest.raises(TakebackError, match=why):
        before = shop.path.read_bytes()
        db.execute(statement)
    assert shop.path.read_bytes() == before and not shop.effect_run.effects
    with connect(irreversible=True) as db:
        db.execute(statement)
    (problem,) = shop.effect_run.rollback()
    assert "irreversible" in problem and why in problem


def test_rows_are_stored_in_full_pieces_whatever_their_sizes(shop):
    rows = "WITH n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 3000) SELECT zeroblob(iif(i = 300, 3e6, 9)) FROM n"
    shop.agent(f"INSERT INTO audit {rows}")
    assert len(shop.effect_run.effects[0].data["change"]["edits"][0]["rows"]["pieces"]) < 5


def test_what_leaves_the_file_alone_is_no_action(shop):
    shop.connect().executescript("""
        CREATE TEMP TABLE users (x); INSERT INTO users VALUES (1); WITH n AS (SELECT 1) SELECT * FROM n;
        PRAGMA journal_mode = WAL; VACUUM; CREATE TABLE IF NOT EXISTS main.audit (x); ANALYZE""")
    assert not shop.effect_run.effects


def test_changes_from_before_the_tracking_are_refused(shop):
    with closing(sqlite3.connect(shop.path)) as raw:
        raw.execute("DELETE FROM orders")
        with pytest.raises(TakebackError, match="uncommitted"):
            sql.track(raw)
        raw.rollback()
        raw.execute("BEGIN")
        sql.track(raw)


def test_a_takeover_rolls_the_transaction_back(shop):
    db = shop.connect()
    db.execute("DELETE FROM users")
    with shop.effect_run.recorder.log.transaction() as log:
        log.state.gate = "held"
    for write in (db.commit, lambda: db.execute("DROP TABLE audit")):
        with pytest.raises(TakebackError, match="taken over"):
            write()
    assert not db.in_transaction and dump(shop.path) == shop.before


def test_a_commit_that_fails_is_no_action_and_may_be_tried_again(shop):
    db = shop.connect()
    db.executescript("BEGIN; PRAGMA defer_foreign_keys = ON; INSERT INTO orders VALUES (5, 7, 'x')")
    with pytest.raises(sqlite3.IntegrityError):
        db.commit()
    assert not shop.effect_run.effects
    db.execute("INSERT INTO users VALUES (7, 'new')")
    db.commit()
    shop.assert_reverts_and_redoes()


def test_a_statement_that_fails_halfway_leaves_what_it_would_have(shop):
    db = shop.connect(isolation_level=None)
    for statement in (
        "REPLACE INTO audit (rowid) VALUES (1), ('x')",
        "INSERT OR FAIL INTO audit (rowid) VALUES (2), (2)",
    ):
        with pytest.raises(sqlite3.IntegrityError):
            db.execute(statement)
    assert db.execute("SELECT rowid FROM audit").fetchall() == [(2,)]
    shop.assert_reverts_and_redoes()


def test_writers_take_turns(shop):
    def write(db):
        with shop.effect_run.recording():
            for _ in range(15):
                db.executescript("BEGIN; UPDATE orders SET item = item || '!'; COMMIT")

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, [shop.connect(check_same_thread=False, timeout=60) for _ in range(3)]))
    assert len(shop.effect_run.effects) == 45
    shop.assert_reverts_and_redoes()


def test_another_clients_migration_is_noticed(shop):
    db = shop.connect(isolation_level=None)
    db.execute("UPDATE orders SET user = 2")
    shop.person("ALTER TABLE orders DROP item; ALTER TABLE orders ADD note DEFAULT 'kept'")
    before = dump(shop.path)
    db.execute("DELETE FROM orders")
    assert shop.effect_run.move(shop.effect_run.effects[-1]) is None
    assert dump(shop.path) == before


def test_a_cascade_is_captured_after_foreign_keys_are_turned_on(shop):
    db = shop.connect(isolation_level=None)
    for enforced, user in (("OFF", 2), ("OFF", 9), ("ON", 1)):
        db.execute(f"PRAGMA foreign_keys = {enforced}")
        db.execute("DELETE FROM users WHERE id = ?", [user])
    shop.assert_reverts_and_redoes()


@pytest.mark.parametrize("autocommit", [True, False] if sys.version_info >= (3, 12) else [None])
def test_autocommit_as_this_python_has_it(shop, autocommit):
    db = shop.connect(**({"isolation_level": None} if autocommit is None else {"autocommit": autocommit}))
    with db:
        db.executescript("DELETE FROM orders")
    db.execute("DROP TABLE orders")
    db.rollback()
    db.execute("DELETE FROM users")
    if autocommit is False:
        db.autocommit = True
    assert len(shop.effect_run.effects) == 3 - (autocommit is False)
    shop.assert_reverts_and_redoes()


KILLED = """
import os, sqlite3, sys
from takeback.effects import sql
class Dying(sqlite3.Connection):
    def commit(self):
        if sys.argv[2] == "after": super().commit()
        os._exit(0)
db = sql.track(sqlite3.connect(sys.argv[1], factory=Dying))
db.execute("INSERT INTO audit VALUES ('x')")
db.execute("ALTER TABLE users ADD age")
db.commit()
"""


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_around_the_commit_is_resolved_by_the_revert(shop, moment):
    run = shop.effect_run.run
    env = {"TAKEBACK_HOME": str(run.home.path), "TAKEBACK_LAUNCH": run.key}
    subprocess.run([sys.executable, "-c", KILLED, shop.path, moment], env=env, check=True)
    assert [each.outcome for each in shop.effect_run.effects] == ["running"]
    assert (dump(shop.path) == shop.before) == (moment == "before")
    shop.assert_reverts_and_redoes()


@pytest.mark.parametrize("whole_engine", [True, False])
def test_an_alembic_migration_is_rolled_back(shop, whole_engine):
    engine = sa.create_engine(f"sqlite:///{shop.path}")
    engine.connect().close()
    with (sql.track(engine) if whole_engine else engine).begin() as connection:
        context = MigrationContext.configure(connection if whole_engine else sql.track(connection))
        op = Operations(context)
        op.create_table("tags", sa.Column("id", sa.Integer, primary_key=True))
        op.add_column("users", sa.Column("age", sa.Integer, server_default="0"))
        op.execute("UPDATE users SET age = 30")
        with op.batch_alter_table("orders") as batch:
            batch.drop_column("item")
            batch.alter_column("user", new_column_name="buyer", type_=sa.BigInteger)
        op.create_index("by_age", "users", ["age"])
        op.rename_table("tags", "labels")
    assert "buyer" in str(dump(shop.path)["schema"])
    shop.assert_reverts_and_redoes()
    recorded = len(shop.effect_run.effects)
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE users SET age = 1")
    assert len(shop.effect_run.effects) == recorded + whole_engine
    engine.dispose()


def test_a_connection_from_before_its_engine_was_tracked_is_refused(shop):
    engine = sa.create_engine(f"sqlite:///{shop.path}", poolclass=sa.NullPool)
    with engine.connect() as early, pytest.raises(TakebackError, match="not tracked"):
        sql.track(engine)
        early.exec_driver_sql("DELETE FROM orders")


def test_execute_runs_one_transaction(shop):
    url = f"sqlite:///{shop.path}"
    result = sqlite.execute(url, "DELETE FROM users WHERE id > ? RETURNING name", [0], False, 1)
    assert result == StatementResult(["name"], [["ann"]], more=True, changed=2)
    for bad in ("DROP TABLE audit; nonsense", "DROP TABLE audit; COMMIT", " -- nothing"):
        with pytest.raises(TakebackError):
            sqlite.execute(url, bad, None, False, 1)
    with pytest.raises(TakebackError, match="no database"):
        sqlite.execute(f"{url}.typo", "SELECT 1", None, False, 1)
    assert len(shop.effect_run.effects) == 1
    shop.assert_reverts_and_redoes()


def test_the_diff_shows_rows_and_schema_but_no_secret(shop):
    shop.agent(
        "CREATE TABLE keys (password); INSERT INTO keys VALUES ('hunter2'); UPDATE users SET name = 'a\nb' || id"
    )
    diff = shop.effect_run.diff()
    assert {"+ CREATE TABLE keys (password)", "- users: id=1, name='ann'", "+ users: id=1, name='a\\nb1'"} <= {*diff}
    assert "hunter2" not in "".join(diff) + shop.effect_run.journal
