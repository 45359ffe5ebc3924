"""The ways to reach PostgreSQL: each driver, and roles with few rights."""

# ruff: noqa: F811

import asyncio
import io

import psycopg
import psycopg2
import psycopg2.extras
import pytest
import sqlalchemy

from support.postgres import PASSWORD, database, postgres  # noqa: F401
from support.tracked_postgres import shop  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.effects import sql
from takeback.effects.ledger import chosen
from takeback.effects.sql.postgres.statements import split

NOTES = """
create table notes (id int primary key deferrable initially deferred, body text); insert into notes values (1, 'é')"""


def test_psycopg2(shop):
    shop.person(NOTES)
    before = shop.dump()
    connection = sql.track(psycopg2.connect(shop.database.url, cursor_factory=psycopg2.extras.RealDictCursor))
    connection.set_session(isolation_level="REPEATABLE READ")
    with connection, connection.cursor() as cursor:
        cursor.execute("show transaction_isolation")
        assert cursor.fetchone() == {"transaction_isolation": "repeatable read"}
        psycopg2.extras.execute_values(cursor, "insert into notes values %s", [(2, "b"), (3, "c")])
        cursor.copy_from(io.StringIO("4\td\n"), "notes")
        cursor.execute("alter table notes add n int; update notes set n = %s", [5])
    connection.cursor().execute("insert into notes values (1)")
    with pytest.raises(psycopg2.IntegrityError):
        connection.commit()
    connection.cursor().execute("delete from notes")
    connection.rollback()
    connection.autocommit = True
    connection.cursor().execute("delete from notes where id = 1")
    assert connection.notices == []
    connection.close()
    assert len(shop.books.effects) == 2
    shop.goes_back_to(before, redo=False)


async def test_tasks_on_asynchronous_connections(shop):
    shop.person(NOTES)
    before = shop.dump()

    async def work(number):
        chosen.set(lambda: shop.books.ledger)
        async with sql.track(await psycopg.AsyncConnection.connect(shop.database.url)) as connection:
            async with connection.transaction():
                await connection.execute("update notes set body = body || %s where id = 1", [str(number)])
            async with connection.cursor().copy("copy notes (id) from stdin") as copy:
                await copy.write_row([number])
            await connection.commit()
            await connection.set_autocommit(True)
            cursor = await connection.execute(f"select 7; create table t{number} as select 1")
            assert await cursor.fetchall() == [(7,)]

    await asyncio.gather(work(2), work(3))
    assert len(shop.books.effects) == 6
    shop.goes_back_to(before, redo=False)


def test_a_sqlalchemy_connection_and_no_run(shop):
    shop.person(NOTES)
    engine = sqlalchemy.create_engine(shop.database.url.replace("postgresql", "postgresql+psycopg", 1))
    with engine.connect() as connection:
        token = chosen.set(lambda: None)
        sql.track(connection).execute(sqlalchemy.text("insert into notes values (2)"))
        connection.commit()
        before = shop.dump()
        connection.execute(sqlalchemy.text("select 1"))
        chosen.reset(token)
        assert "takeback" not in before
        connection.execute(sqlalchemy.text("delete from notes"))
        connection.commit()
    engine.dispose()
    shop.goes_back_to(before, redo=False)


def test_a_role_that_only_owns_its_tables(shop):
    role, admin = f"guest_{shop.database.name}", shop.database.superuser_url
    shop.person(f"create role {role} login password '{PASSWORD}'; {NOTES}; alter table notes owner to {role}", admin)
    guest = shop.connect(url=shop.database.server.url(shop.database.name, role), autocommit=True)
    with pytest.raises(TakebackError, match="needs CREATE"):
        guest.execute("delete from notes")
    shop.person(f"grant create on schema public to {role}", admin)
    before = shop.dump()
    guest.execute("delete from notes")
    shop.goes_back_to(before)


def test_statements_are_told_apart():
    text = """ /* a; /* nested; */ */ Insert into "a;" values (E'\\';', $x$;$$;$x$); -- drop;
        create function f() returns int begin atomic select case when true then 1 end; end;
        select 1 into t; ROLLBACK work TO s; grant admin to eve; copy t to '/file'; end"""
    assert [each.kind for each in split(text)] == ["rows", "schema", "schema", "rewind", "beyond", "beyond", "commit"]
