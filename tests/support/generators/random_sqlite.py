"""A database with every awkward kind of table, and random statements for it."""

import sqlite3
from contextlib import closing

SCHEMA = """
CREATE TABLE parent (id INTEGER PRIMARY KEY AUTOINCREMENT, a UNIQUE, b TEXT COLLATE NOCASE);
CREATE TABLE child (id INTEGER PRIMARY KEY, a REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE, b);
CREATE INDEX child_a ON child (a);
CREATE TABLE tree (id INTEGER PRIMARY KEY, a REFERENCES tree ON DELETE CASCADE ON UPDATE CASCADE, b);
CREATE TABLE heap (id, a REAL, b BLOB);
CREATE TABLE pair (a TEXT COLLATE NOCASE, b, id INT, PRIMARY KEY (id DESC, a)) WITHOUT ROWID;
CREATE TABLE named (id TEXT PRIMARY KEY ON CONFLICT REPLACE, a NUMERIC, b, twice AS (a * 2), kept AS (b || 'x') STORED);
CREATE TABLE "we""ird; 'table" (id INTEGER PRIMARY KEY, a, b DEFAULT 7, "rowid" DEFAULT 'mine', "c d" [x y]);
CREATE TABLE lower (id INTEGER PRIMARY KEY, a, b NOT NULL ON CONFLICT REPLACE DEFAULT 1 UNIQUE);
CREATE UNIQUE INDEX lower_a ON lower (lower(a)) WHERE a IS NOT NULL;
CREATE TABLE audit (what, a);
CREATE TRIGGER noting AFTER INSERT ON child BEGIN
    INSERT INTO audit VALUES ('in', NEW.b); UPDATE child SET b = ifnull(b, 'set') WHERE id = NEW.id;
END;
CREATE TRIGGER leaving BEFORE DELETE ON parent BEGIN INSERT INTO audit VALUES ('out', OLD.a); END;
CREATE TRIGGER mirror AFTER UPDATE OF b ON heap BEGIN REPLACE INTO parent (a, b) VALUES (NEW.id, NEW.b); END;
CREATE VIEW seen AS SELECT id, a, b FROM tree;
CREATE TRIGGER through INSTEAD OF INSERT ON seen BEGIN INSERT INTO tree VALUES (NEW.id, NULL, NEW.b); END;
"""
TABLES = ["parent", "child", "tree", "heap", "pair", "named", '''"we""ird; 'table"''', "lower"]
VALUES = [
    *("NULL", "1", "1.0", "2", "3", "4", "'1'", "'a'", "'A'", "''", "x''", "x'00ff'", "0.1 + 0.2", "1e999", "5e-324"),
    *(
        "-9223372036854775808",
        "CAST(x'fffe80' AS TEXT)",
        "'nul' || char(0) || 'after'",
        "json('{\"k\": [1]}')",
        "'é😀'",
    ),
]


def dump(path):
    """Stricter than `.dump`: with rowids, types and every byte."""
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        schema = db.execute("SELECT type, name, tbl_name, sql FROM sqlite_master ORDER BY rowid").fetchall()
        found = {"schema": schema, "version": db.execute("PRAGMA user_version").fetchall()}
        db.text_factory = lambda data: ("text", data)
        for kind, name, _, sql in schema:
            if kind == "table" and "VIRTUAL" not in sql:
                rowid = "" if "WITHOUT ROWID" in sql else "_rowid_, "
                found[name] = repr(db.execute(f'''SELECT {rowid}* FROM "{name.replace('"', '""')}"''').fetchall())
        return found


def rows(random):
    table = random.choice([*TABLES, *TABLES, "made", "moved", "seen"])
    key, some = random.randint(1, 6), random.choice(["id % 2", "id > 3", "1", f"id = {random.randint(1, 6)}"])
    a, b = random.choice([str(random.randint(1, 5)), random.choice(VALUES)]), random.choice(VALUES)
    conflict = random.choice(["", "", "OR REPLACE", "OR IGNORE", "OR FAIL"])
    return random.choice(
        [
            *[f"INSERT {conflict} INTO {table} (id, a, b) VALUES ({key}, {a}, {b})"] * 4,
            f"INSERT {conflict} INTO {table} (a, b) VALUES ({a}, {b}), ({key}, {a}) RETURNING id",
            f"INSERT INTO {table} (id, a, b) VALUES ({key}, {a}, {b}) ON CONFLICT DO UPDATE SET b = excluded.a",
            f"WITH n(id) AS (VALUES (7), (8), ({key})) INSERT {conflict} INTO {table} (id, a) SELECT id, id FROM n",
            f"REPLACE INTO {table} (id, a, b) VALUES ({key}, {a}, {b})",
            f"UPDATE {conflict} {table} SET b = {b} WHERE {some}",
            f"UPDATE {conflict} {table} SET a = {a} WHERE {some}",
            *[f"UPDATE {table} SET {random.choice('ab')} = {random.choice([b, 'a || id'])}"] * 2,
            f"UPDATE {conflict} {table} SET a = upper(a), b = a WHERE {some}",
            f"UPDATE {conflict} {table} SET {random.choice(['id', '_rowid_'])} = id + {key - 3} WHERE {some}",
            f"UPDATE OR ROLLBACK {table} SET id = {key} WHERE {some}",
            f"DELETE FROM {table} WHERE {some}",
            f"DELETE FROM {table}",
        ]
    )


def migration(random):
    table, other = (random.choice([*TABLES, "made", "made", "moved"]) for _ in range(2))
    column, name = random.choice(["b", "c", "d"]), random.choice("xyz")
    return random.choice(
        [
            "CREATE TABLE made (id INTEGER PRIMARY KEY AUTOINCREMENT, a REFERENCES parent, b UNIQUE)",
            f"CREATE TABLE made AS SELECT id, a, b FROM {table}",
            f"DROP TABLE IF EXISTS {table}",
            f"ALTER TABLE {table} RENAME TO {random.choice(['moved', other])}",
            f"ALTER TABLE {table} ADD COLUMN {column} {random.choice(['', 'REAL DEFAULT 3', 'AS (id + 1)'])}",
            f"ALTER TABLE main.{table} DROP COLUMN {column}",
            f"ALTER TABLE {table} RENAME COLUMN {column} TO {random.choice('bcd')}",
            f"CREATE {random.choice(['', 'UNIQUE'])} INDEX index_{name} ON {table} (b)",
            f"DROP INDEX {random.choice([f'index_{name}', 'child_a', 'lower_a'])}",
            f"CREATE VIEW view_{name} AS SELECT * FROM {table}",
            f"DROP VIEW {random.choice([f'view_{name}', 'seen'])}",
            f"CREATE TRIGGER on_{name} BEFORE UPDATE ON {table} BEGIN DELETE FROM {other} WHERE id = OLD.id + 1; END",
            f"DROP TRIGGER {random.choice([f'on_{name}', 'noting', 'mirror'])}",
            f"PRAGMA user_version = {random.randint(0, 3)}",
            f"UPDATE sqlite_sequence SET seq = seq + {random.randint(1, 3)}",
        ]
    )


def control(random):
    name = random.choice("st")
    return random.choice(
        [*["BEGIN", "COMMIT", "COMMIT", f"SAVEPOINT {name}"] * 2, "ROLLBACK", f"RELEASE {name}", f"ROLLBACK TO {name}"]
    )


def statements(random, count):
    return [random.choices([rows, migration, control], [6, 2, 3])[0](random) for _ in range(count)]


def attempt(db, sql):
    """What the caller sees of a statement."""
    try:
        cursor = db.execute(sql)
        return cursor.fetchall(), cursor.rowcount, db.in_transaction
    except sqlite3.Error as error:
        return type(error), db.in_transaction


def populate(path, random):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.text_factory = bytes
        db.executescript(f"PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON; {SCHEMA}")
        for _ in range(150):
            if not (sql := rows(random)).startswith("DELETE"):
                attempt(db, sql)
