"""Which databases a project names. No listener is looked at here."""

import os
import random
import socket
import subprocess
import sys

import pytest
from psycopg.conninfo import conninfo_to_dict

from takeback.effects.sql import discovery
from takeback.effects.sql.discovery import addresses, container_runtimes, discover, listeners

SHOP = "postgresql://localhost:6543/shop"
LOGIN = {"host": "localhost", "port": "6543", "dbname": "shop", "user": "me", "password": "hunter22"}
URL = "postgres://me:hunter22@localhost:6543/shop"
PARTS = "{0}HOST=localhost\n{0}PORT=6543\n{0}{1}=shop\n{0}{2}=me\n{0}PASSWORD=hunter22\n"


@pytest.fixture
def found(tmp_path, monkeypatch):
    """As if PostgreSQL listened everywhere."""
    monkeypatch.setattr(listeners, "listener_at", lambda host, port: listeners.PortListener("a server"))
    monkeypatch.setattr(container_runtimes, "running", list)
    monkeypatch.setattr(addresses, "SOCKET_FOLDERS", ())
    monkeypatch.setattr(socket, "getaddrinfo", None)
    (tmp_path / "project" / ".git").mkdir(parents=True)

    def look(text=None, environ=None, start=".", **files):
        for name, content in ({".env": text} if text is not None else files).items():
            (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "project" / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return discover(tmp_path / "project" / start, environ or {})

    return look


def names(databases):
    return [each.name for each in databases]


@pytest.mark.parametrize(
    "text",
    [
        f'DATABASE_URL="{URL}?schema=public&connection_limit=1"\nDIRECT_URL={URL.replace("localhost", "127.0.0.1")}',
        f"POSTGRES_PRISMA_URL={URL}?pgbouncer=true\nPOSTGRES_URL_NON_POOLING={URL}",
        f"export SUPABASE_DB_URL='{URL}' # local\nSUPABASE_URL=http://localhost:54321\nREDIS_URL=redis://localhost",
        f"SQLALCHEMY_DATABASE_URI={URL.replace('postgres', 'postgresql+asyncpg')}?ssl=disable",
        f"DATABASE_URL={URL.replace('postgres', 'ecto')}\nTEST_DATABASE_URL={URL}_test\nSHADOW_DATABASE_URL={URL}2",
        f"DJANGO_DATABASE_URL={URL.replace('postgres', 'postgis')}",
        "SPRING_DATASOURCE_URL=jdbc:postgresql://localhost:6543/shop\n"
        "SPRING_DATASOURCE_USERNAME=me\nSPRING_DATASOURCE_PASSWORD=hunter22",
        "JDBC_DATABASE_URL=jdbc:postgresql://localhost:6543/shop?user=me&password=hunter22&currentSchema=a",
        "GOOSE_DBSTRING=host=localhost port=6543 user=me password='hunter22' dbname=shop sslmode=disable",
        PARTS.format("PG", "DATABASE", "USER"),
        PARTS.format("DB_", "NAME", "USER") + "DB_ENGINE=django.db.backends.postgresql",
        PARTS.format("DB_", "DATABASE", "USERNAME") + "DB_CONNECTION=pgsql",
        PARTS.format("POSTGRES_", "DB", "USER"),
        f"POSTGRES_DB=shop\nPOSTGRES_HOST=db\nPOSTGRES_PASSWORD=hunter22\nDATABASE_URL={URL}",
        "U=me\nP=hunter22\nDATABASE_URL=postgres://${U}:$P@${HOST:-localhost}:6543/shop",
        f"DATABASE_URL=${{LATER}}\nLATER={URL}",
        f"\ufeffDATABASE_URL = {URL} \r\nA=b\r\n",
        f"DATABASE_URL={URL}\r\n".encode("utf-16"),
        f"# caf\xe9\nnot a setting\nDATABASE_URL={URL}".encode("latin-1"),
        f"DATABASE_URL={URL}?passfile=/etc/x&sslkey=/k&sslcert=/c&options=-c%20role%3Dx&sslrootcert=system",
    ],
)
def test_the_usual_ways_give_one_database_and_pass_on_no_option(found, text):
    [database] = found(text)
    assert (database.name, database.why_unprotected, conninfo_to_dict(database.url)) == (SHOP, None, LOGIN)
    assert "hunter22" not in repr(database)


@pytest.mark.parametrize(
    "password", ["p@ss", "a/b", "12/b", "a?b=c", "a#b", "a:b@c/d?e", "100%", "pa$word", "a;b", "é"]
)
def test_a_password_need_not_be_escaped(found, password):
    [database] = found(f"DATABASE_URL={URL.replace('hunter22', password)}?sslmode=disable")
    assert conninfo_to_dict(database.url) == {**LOGIN, "password": password}


@pytest.mark.parametrize(
    ("url", "name", "why"),
    [
        ("postgres://me:hunter22@db.example.com/shop", "postgresql://db.example.com/shop", "not localhost"),
        ("postgres://localhost.example.com/shop", "postgresql://localhost.example.com/shop", "not localhost"),
        (f"{URL}?host=192.0.2.1", "postgresql://192.0.2.1:6543/shop", "not localhost"),
        (f"{URL}?%68ostaddr=192.0.2.1", SHOP, "hostaddr"),
        (f"{URL}?service=production", SHOP, "service"),
        ("postgres://localhost:1,a.example:2/shop", None, "several hosts"),
        ("postgres://%2Ftmp%2Ca.example/shop", None, "several hosts"),
        (f"{URL}?dbname=host%3Da.example", None, "cannot be passed on"),
        ("postgres://me:hunter22@localhost:99999/shop", None, "port"),
        ("postgres://me:hunter22", "The database of DATABASE_URL in .env", "not of the form"),
        ("mysql://me:hunter22@localhost:3306/shop", "mysql://localhost:3306/shop", "not mysql"),
        ("mongodb+srv://me:hunter22@a.example/shop?w=1", "mongodb://a.example/shop", "not mongodb"),
        ("sqlserver://a.example:1433;password=hunter22", "sqlserver://a.example:1433/", "not sqlserver"),
        ("prisma+postgres://a.example/?api_key=hunter22", "prisma://a.example/", "not prisma"),
        ("me:hunter22@tcp(localhost:3306)/shop", None, "not of the form"),
        ("postgres://localhost/${DB}", None, "needs DB, which is not set"),
        ("op://vault/db/url", None, "secrets manager"),
        ("postgres://${API_TOKEN}.example/shop", None, "not localhost"),
    ],
)
def test_any_other_is_named_with_no_secret_and_has_no_url(found, url, name, why):
    [database] = found(f"DATABASE_URL={url}", {"API_TOKEN": "Hunter22-and-more"})
    assert database.url == "" and why in database.why_unprotected and database.name == (name or database.name)
    assert "hunter22" not in repr(database).lower()


def test_parts_of_another_engine_are_named(found):
    assert names(found("DB_CONNECTION=mysql\nDB_DATABASE=shop")) == ["mysql://localhost/shop"]
    assert names(found("DB_PORT=3306\nDB_NAME=shop\nREDIS_DB=1")) == ["mysql://localhost:3306/shop"]


def test_the_environment_wins_and_then_the_local_file(found):
    files = {".env": f"DATABASE_URL={URL}1", ".env.local": f"DATABASE_URL={URL}2"}
    files |= dict.fromkeys((".env.production", ".env.example", ".env.test"), f"PROD_DB_URL={URL}3")
    assert [(each.name, each.source) for each in found(**files)] == [(f"{SHOP}2", "DATABASE_URL in .env.local")]
    assert [each.source for each in found(environ={"DATABASE_URL": URL})] == ["DATABASE_URL in the environment"]
    assert names(found(**{"prisma/schema.prisma": ""})) == [f"{SHOP}2", f"{SHOP}1"]


def test_the_root_and_the_usual_parts_are_read_but_nothing_above_the_repository(found):
    files = {f"{folder}/.env": f"DB_URL={URL}{at}" for at, folder in enumerate([".", "apps/api", "examples/x", ".."])}
    assert names(found(**files)) == [f"{SHOP}0", f"{SHOP}1"]
    assert [each.source for each in found(start="apps/api")] == ["DB_URL in .env", "DB_URL in ../../.env"]


def test_a_sqlite_file_is_found_only_outside_the_workspace(found, tmp_path):
    found(**{"../out.db": "", "in.db": "", "prisma/dev.db": ""})
    for inside in (
        "sqlite:///in.db",
        "sqlite://in.db",
        "file:./dev.db",
        "sqlite:new.db",
        "in.db",
        "sqlite:///:memory:",
    ):
        assert found(f"DATABASE_URL={inside}") == []
    for outside in (f"DB_URL=sqlite:///{tmp_path}/out.db", "DB_URL=file:../out.db", "DB_DATABASE=../out.db"):
        assert [(each.url, each.why_unprotected) for each in found(outside)] == [(f"sqlite:///{tmp_path}/out.db", None)]
    assert "not on this machine" in found(f"DB_URL=sqlite:///{tmp_path}/container/app.db")[0].why_unprotected
    assert discovery.why_not_to_contact(f"sqlite:///{tmp_path}/deleted/out.db") is None


def test_a_file_that_cannot_be_read_is_named_and_hangs_nothing(found, tmp_path):
    assert "line 3" in found(f'A=b\n\nDATABASE_URL="{URL}')[0].why_unprotected
    assert "larger than" in found("#" * 300_000)[0].why_unprotected
    assert "not text" in found(f"DATABASE_URL={URL}".encode("utf-16-le"))[0].why_unprotected
    assert names(found("A=aa\n" + "A=${A}${A}\n" * 99 + f"DATABASE_URL={URL}")) == [SHOP]
    assert len(found("".join(f"A{at}_DB_URL={URL}{at}\n" for at in range(999)))) == discovery.MOST_NAMED + 1
    (tmp_path / "project/.env").unlink()
    os.mkfifo(tmp_path / "project/.env")
    assert "a pipe" in found()[0].why_unprotected
    (tmp_path / "project/.env").unlink()
    assert found(**{".env/bin/python": ""}) == []


def test_no_text_breaks_the_reader_or_leads_elsewhere(found):
    chance = random.Random(1)
    pieces = [*"@/?&#:,;=[]%\\'\" $", "%00", "%2C", "%ff", "host=", "hostaddr=", "port=", "a.example", "${", "::1", "²"]
    for _ in range(1500):
        url = list(chance.choice([URL, f"{URL}?user=a@b", "host=localhost dbname=a", "sqlite:////a", "mysql://a/b"]))
        for _ in range(chance.randint(1, 4)):
            url.insert(chance.randint(0, len(url)), chance.choice(pieces))
        for database in found(environ={"DATABASE_URL": "".join(url)}):
            if database.url.startswith("postgres"):
                given = conninfo_to_dict(database.url)
                assert given.keys() <= LOGIN.keys() and "," not in given["host"]
                assert given["host"] in ("localhost", "::1") or given["host"].startswith("/")
                assert discovery.why_not_to_contact(database.url) is None, url


def test_without_the_extra_it_is_unprotected(found, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    [database] = found(f"DATABASE_URL={URL}")
    assert database.url == "" and "the extra `sql`" in database.why_unprotected


def test_a_project_that_names_none_loads_nothing(tmp_path):
    (tmp_path / ".env").write_text("API_KEY=a\n")
    script = """
import sys, pathlib
from takeback.effects.sql.discovery import discover
assert discover(pathlib.Path(), {"DBUS_SESSION_BUS_ADDRESS": "a"}) == []
assert not {"dotenv", "psycopg", "psutil", "takeback.effects.sql.discovery.variables"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
