"""The ways to reach PostgreSQL: each driver, and roles with few rights."""

# ruff: noqa: F811

import asyncio
import io

import psycopg
import psycopg2
import psycopg2.extras
import psycopg_pool
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from support.in_process.effect_run import EffectRun
from support.in_process.postgres_shop import shop  # noqa: F401
from support.servers.pgbouncer import pgbouncer  # noqa: F401
from support.servers.postgres import PASSWORD, database, postgres  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.effects import sql
from takeback.effects.base.recorder import find_recorder
from takeback.effects.sql.postgres.connection.statements import split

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
    assert len(shop.effect_run.effects) == 2
    shop.goes_back_to(before, redo=False)


async def test_tasks_on_asynchronous_connections(shop):
    shop.person(NOTES)
    before = shop.dump()

    async def work(number):
        find_recorder.set(lambda: shop.effect_run.recorder)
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
    assert len(shop.effect_run.effects) == 6
    shop.goes_back_to(before, redo=False)


def test_a_sqlalchemy_connection_and_no_run(shop):
    shop.person(NOTES)
    engine = sqlalchemy.create_engine(shop.database.url.replace("postgresql", "postgresql+psycopg", 1))
    with engine.connect() as connection:
        token = find_recorder.set(lambda: None)
        sql.track(connection).execute(sqlalchemy.text("insert into notes values (2)"))
        connection.commit()
        before = shop.dump()
        connection.execute(sqlalchemy.text("select 1"))
        find_recorder.reset(token)
        assert "takeback" not in before
        connection.execute(sqlalchemy.text("delete from notes"))
        connection.commit()
    engine.dispose()
    shop.goes_back_to(before, redo=False)


def test_a_role_that_only_owns_its_tables(shop):
    role, admin = f"guest_{shop.database.name}", shop.database.superuser_url
    shop.person(f"create role {role} login password '{PASSWORD}'; {NOTES}; alter table notes owner to {role}", admin)
    shop.person("revoke create on schema public from public", admin)  # Before PostgreSQL 15, everyone had it.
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


def test_a_pooled_connection_journals_to_whoever_uses_it_now(shop, tmp_path):
    shop.person(NOTES)
    before, other = shop.dump(), EffectRun(tmp_path / "other")
    with psycopg_pool.ConnectionPool(shop.database.url, min_size=1, max_size=1, open=True) as pool:
        pool.wait()
        assert sql.track(pool) is pool
        for effect_run, number in ((shop.effect_run, 2), (other, 3), (shop.effect_run, 4)):
            with effect_run.recording(), pool.connection() as connection:
                connection.execute("insert into notes values (%s)", [number])
        assert other.rollback() == []
        assert shop.person("select id from notes order by 1") == [(1,), (2,), (4,)]
    shop.goes_back_to(before, redo=False)


async def test_an_asynchronous_pool(shop, tmp_path):
    shop.person(NOTES)
    before, runs = shop.dump(), [shop.effect_run, EffectRun(tmp_path / "other")]

    async def work(number):
        with runs[number % 2].recording():
            async with pool.connection() as connection:
                await connection.execute("select 1")
                await connection.execute("insert into notes values (%s)", [number])

    async with sql.track(psycopg_pool.AsyncConnectionPool(shop.database.url, min_size=3, open=False)) as pool:
        await asyncio.gather(*map(work, range(2, 8)))
    assert runs[1].rollback() == []
    assert shop.person("select id from notes order by 1") == [(1,), (2,), (4,), (6,)]
    shop.goes_back_to(before, redo=False)


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg", "aiosqlite"])
async def test_an_asynchronous_engine(shop, tmp_path, driver):
    url = shop.database.url.replace("postgresql", f"postgresql+{driver}", 1)
    url = f"sqlite+aiosqlite:///{tmp_path}/app.db" if driver == "aiosqlite" else url
    engine, other = sql.track(create_async_engine(url, pool_size=1, max_overflow=0)), EffectRun(tmp_path / "other")
    insert = sqlalchemy.text("insert into notes values (:id, 'é')")

    async def ids():
        async with engine.connect() as connection:
            return [id async for (id,) in await connection.stream(sqlalchemy.text("select id from notes order by 1"))]

    async with engine.begin() as connection:
        await connection.execute(sqlalchemy.text("create table notes (id int primary key, body text)"))
        await connection.execute(insert, [{"id": 1}, {"id": 2}])
    with other.recording():
        async with AsyncSession(engine) as session, session.begin():
            await session.execute(insert, {"id": 3})
            with pytest.raises(sqlalchemy.exc.IntegrityError):
                async with session.begin_nested():
                    await session.execute(insert, [{"id": 4}, {"id": 1}])
        with pytest.raises(sqlalchemy.exc.IntegrityError):
            async with engine.begin() as connection:
                await connection.execute(insert, [{"id": 5}, {"id": 1}])
        async with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
            await connection.execute(sqlalchemy.text("delete from notes where id = 1"))
    assert (await ids(), len(other.effects)) == ([2, 3], 2)
    assert other.rollback() == []
    assert await ids() == [1, 2]
    assert shop.effect_run.rollback() == []
    with pytest.raises(sqlalchemy.exc.DBAPIError, match="notes"):
        await ids()
    await engine.dispose()


async def test_asyncpg_behind_pgbouncer_with_its_own_calls_and_a_cancellation(shop, pgbouncer):
    shop.person(NOTES)
    before, url = shop.dump(), pgbouncer.url(shop.database).replace("postgresql", "postgresql+asyncpg", 1)
    unnamed = {"statement_cache_size": 0, "prepared_statement_cache_size": 0, "prepared_statement_name_func": str}
    engine = sql.track(create_async_engine(url, connect_args=unnamed))
    async with engine.connect() as connection:
        await connection.execute(sqlalchemy.text("update notes set body = :body"), {"body": "b"})
        await connection.commit()
        raw = (await connection.get_raw_connection()).driver_connection
        async with raw.transaction():
            await raw.copy_records_to_table("notes", records=[(2, "c")])
        await raw.execute("alter table notes add n int; update notes set n = 1")
        with pytest.raises(TimeoutError):
            await raw.execute("delete from notes where id = 1; select pg_sleep(60)", timeout=0.2)
        await raw.execute("delete from notes where id = 2")
    await engine.dispose()
    assert len(shop.effect_run.effects) == 4
    shop.goes_back_to(before, redo=False)
    assert pgbouncer.state_of_connections(shop.database) == [(None, [], [], [])] * 2
