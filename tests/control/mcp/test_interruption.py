"""No tool call can block a rollback: each ends at its time limit, at a cancel, and for a revert."""

import asyncio
import io
import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

import httpx
import psycopg
import pytest

from support.harness.mcp_client import serving
from support.harness.project import TAKEBACK, is_running, until
from support.in_process.effect_run import EffectRun
from support.servers.aws import KEYS, REGION
from support.servers.endless_http import endless  # noqa: F401
from support.servers.http_shop import shop, shops  # noqa: F401
from support.servers.postgres import database, postgres  # noqa: F401
from support.servers.smtp import new_mail
from support.system.limited_process import capped
from takeback.contract.errors import TakebackError
from takeback.control.mcp import bounded_reader
from takeback.control.mcp.tools import effect_jobs, effect_process
from takeback.control.mcp.tools.effect_worker import EffectJob
from takeback.effects import http, mail
from takeback.effects.mail import smtp
from takeback.effects.revert import reverter
from takeback.effects.sql import postgres as postgres_engine
from takeback.effects.sql import sqlite as sqlite_engine
from takeback.effects.sql.postgres import mcp_tool as postgres_tool
from takeback.effects.sql.sqlite import query_runner
from takeback.effects.tracking import mcp_calls
from takeback.store.system.process_id import pid_of

# ruff: noqa: F811

COUNTING = "with recursive n(i) as (select 1 union all select i + 1 from n)"
WRITE_THEN_SPIN = f"update t set n = n + 100; {COUNTING} select count(*) from n"
SLEEPERS = "select 1 from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"


def rows(path, query):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(query).fetchall()


async def eventually(condition):
    return await asyncio.to_thread(until, condition)


async def test_an_endless_call_gives_way_to_a_cancel_and_to_anyones_rollback(project, database):
    path = project / "shop.db"
    rows(path, "create table t as select 1 as n")
    database.sql("create table t as select 1 as n")
    lite = {"url": f"sqlite:///{path}", "timeout": 3600}
    is_writing = (project / "shop.db-journal").exists

    async with serving(project) as agent:
        await agent.call("run_sql", sql="update t set n = 2", **lite)
        spinning = asyncio.create_task(agent.call("run_sql", sql=WRITE_THEN_SPIN, **lite))
        await eventually(is_writing)
        spinning.cancel()
        assert (await agent.call("run_sql", sql="select n from t", **lite))["rows"] == [[2]]

        spinning = asyncio.create_task(agent.refusal("run_sql", sql=WRITE_THEN_SPIN, **lite))
        await eventually(is_writing)
        assert (await agent.call("rollback"))["complete"] and await spinning == "interrupted"
        assert rows(path, "select n from t") == [(1,)] and os.listdir(project) == ["shop.db"]

        await agent.call("run_sql", url=database.url, sql="update t set n = 2")
        locking = "update t set n = 3; select pg_sleep(3600)"
        sleeping = asyncio.create_task(agent.refusal("run_sql", url=database.url, sql=locking, timeout=3600))
        await eventually(lambda: database.sql(SLEEPERS))
        queued = asyncio.create_task(agent.refusal("write_file", path="late", content=""))
        await asyncio.to_thread(project.takeback, "rollback", "--yes")
        assert (await sleeping, await queued) == ("interrupted", "interrupted")
        assert database.sql("select n from t") == [(1,)]

        script = "(while :; do echo more >> log; sleep 0.05; done) & echo $! > ../writer; wait"
        writing = asyncio.create_task(agent.call("run_command", fails=True, command=["sh", "-c", script], timeout=3600))
        writer = int(await asyncio.to_thread(project.wait_for, "../writer"))
        await asyncio.to_thread(project.takeback, "rollback", "--yes")
        assert [each["kind"] for each in (await writing)["actions"]] == ["command", "files"]
        assert not is_running(writer) and os.listdir(project) == ["shop.db"]

        waited = await agent.call("run_sql", fails=True, url=lite["url"], sql=WRITE_THEN_SPIN, timeout=0.2)
        assert waited["code"] == "timed_out" and "timeout, after 0.2 s" in waited["reason"]
        assert await agent.refusal("write_file", path="a/" * 10_000, content="") == "malformed"


SPINNING_AGENT = """
import asyncio, os, sys
from mcp import Client, StdioServerParameters, stdio_client

async def main():
    server = StdioServerParameters(command="takeback", args=["mcp"], env=dict(os.environ))
    async with Client(stdio_client(server)) as client:
        await client.call_tool("run_sql", {"url": sys.argv[1], "sql": "update t set n = 2"})
        while True:
            await client.call_tool("run_sql", {"url": sys.argv[1], "sql": sys.argv[2], "timeout": 3600})

asyncio.run(main())
"""


@pytest.mark.long
@pytest.mark.parametrize("supervised", [True, False])
def test_an_agent_that_repeats_its_endless_call_is_rolled_back(project, database, supervised):
    database.sql("create table t as select 1 as n")
    locking = "update t set n = 3; select pg_sleep(3600)"
    command = [sys.executable, "-c", SPINNING_AGENT, database.url, locking]
    agent = subprocess.Popen([TAKEBACK, "run", "--", *command] if supervised else command, cwd=project, env=project.env)
    try:
        until(lambda: database.sql(SLEEPERS))
        project.takeback("rollback", "--yes")
        assert database.sql("select n from t") == [(1,)]
    finally:
        agent.kill()
        agent.wait()
    until(lambda: not database.sql(SLEEPERS))


class Runner:
    """Does the work of a tool in a real effect process, with no server around it."""

    def __init__(self, effect_run):
        self.effect_run = effect_run
        self.process = effect_process.effect_process()

    def __call__(self, work, *arguments, stop_when=lambda: False):
        stop = TakebackError("interrupted", "")
        job = EffectJob(self.effect_run.run.home.path, self.effect_run.run.key, partial(work, *arguments))
        self.process = effect_process.effect_process()
        try:
            return self.process.perform(job, lambda: stop if stop_when() else None)
        except TakebackError as error:
            return error.code


@pytest.fixture
def run(tmp_path, monkeypatch, endless):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    aws = {**KEYS, "aws_endpoint_url": endless.url, "aws_default_region": REGION, "aws_ec2_metadata_disabled": "true"}
    for name, value in aws.items():
        monkeypatch.setenv(name.upper(), value)
    monkeypatch.setattr(effect_process, "_kept", [])
    runner = Runner(EffectRun(tmp_path))
    yield runner
    runner.process._end()


def test_an_endless_reply_is_cut_and_a_dripping_one_is_stopped_with_its_outcome_unknown(run, endless):
    nothing = (None, None, None, None, False)
    for path in ("flood", "gzip"):
        result = run(effect_jobs.http_request, "GET", f"{endless.url}/{path}", *nothing)
        assert result["truncated"] and result["body"].startswith("xxx")
    for work in (
        (effect_jobs.http_request, "POST", endless.url, *nothing),
        (effect_jobs.cloud_call, "sqs", "purge_queue", {"QueueUrl": f"{endless.url}/1/q"}, None),
    ):
        endless.requests.clear()
        assert run(*work, stop_when=lambda: endless.requests) == "interrupted"
    assert [(each.kind[:4], each.outcome) for each in run.effect_run.effects] == [
        ("http", "unknown"),
        ("clou", "unknown"),
    ]


@pytest.mark.long
def test_a_call_is_stopped_before_it_fills_the_memory_or_the_disk(run, monkeypatch):
    monkeypatch.setattr(effect_process, "MOST_MEMORY_MB", 200)
    path = run.effect_run.workspace / "shop.db"
    rows(path, "create table t as select 1 as n")
    url = f"sqlite:///{path}"
    assert run(effect_jobs.run_sql, url, f"{COUNTING} select zeroblob(4000000) from n", None, False, 1000)["more"]
    hoarding = f"{COUNTING} select group_concat(printf('%1000d', i)) from n"
    assert run(effect_jobs.run_sql, url, hoarding, None, False, 1) == "too_large"
    assert run(effect_jobs.run_command, ["yes"], None, str(run.effect_run.workspace), 3600) == "too_large"
    os.mkfifo(run.effect_run.workspace / "fifo")
    assert run(effect_jobs.run_sql, "sqlite:///fifo", "select 1", None, False, 1) == "not_found"


@pytest.mark.long
def test_postgresql_lets_go_even_if_the_calling_process_is_killed(run, database):
    def kill_once_it_sleeps():
        if database.sql(SLEEPERS):
            os.kill(pid_of(run.process.id), signal.SIGKILL)

    sleep = (effect_jobs.run_sql, database.url, "select pg_sleep(3600)", None, False, 1)
    assert run(*sleep, stop_when=kill_once_it_sleeps) == "failed"
    until(lambda: not database.sql(SLEEPERS))


@pytest.mark.long
def test_a_track_that_waits_for_a_lock_lets_go_of_the_log(run, database):
    database.sql("create table t as select 1 as n")
    waiters = "select 1 from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()"
    with psycopg.connect(database.url) as person:
        person.execute("lock table t")
        assert run(effect_jobs.track, (database.url,), stop_when=lambda: database.sql(waiters)) == "interrupted"
        with run.effect_run.run.log.transaction() as log:
            assert not log.state.databases


def test_of_postgresqls_rows_only_the_first_are_kept(tmp_path, database, monkeypatch):
    code = f"""
        from takeback.effects.sql import postgres
        query = "select repeat('x', 1000000) from generate_series(1, 700)"
        result = postgres.execute({database.url!r}, query, None, False, 1000)
        report([len(result.rows), result.more])
    """
    assert capped(code) == [[10, True]]
    monkeypatch.setattr(postgres_tool, "MOST_ROWS_READ", 100)
    effect_run = EffectRun(tmp_path)

    def execute(sql, *parameters):
        with effect_run.recording():
            return postgres_engine.execute(database.url, sql, list(parameters), False, 2)

    endless = execute(f"{COUNTING} select i from n")
    assert (endless.columns, endless.rows, endless.more) == (["i"], [[1], [2]], True) and "stopped" in endless.note
    empty = execute("create table t (n int); select 1 as one; select n from t")
    assert (empty.columns, empty.rows, empty.more) == (["n"], [], False)
    written = execute("insert into t select generate_series(1, %s::int) returning n", 500)
    assert (written.rows, written.more, written.changed, written.note) == ([[1], [2]], True, 500, None)
    assert execute("select count(*) from t where n > $1", 100).rows == [[400]]
    with pytest.raises(TakebackError, match="COPY"):
        execute("copy t from stdin")
    assert effect_run.rollback() == [] and database.sql("select to_regclass('t')") == [(None,)]


def test_a_call_that_begins_while_an_effect_is_reverted_is_stopped(tmp_path):
    stored = EffectRun(tmp_path).run
    with mcp_calls.barred(stored), mcp_calls.in_flight(stored) as is_asked_to_end:
        assert is_asked_to_end()
    with mcp_calls.in_flight(stored) as is_asked_to_end:
        assert not is_asked_to_end()


def test_a_preview_waits_only_once_for_a_locked_database(tmp_path, monkeypatch):
    effect_run = EffectRun(tmp_path)
    path = tmp_path / "shop.db"
    rows(path, "create table t as select 1 as n")
    with effect_run.recording():
        for _ in range(3):
            sqlite_engine.execute(f"sqlite:///{path}", "update t set n = n + 1")
    waits = []
    reading = query_runner.reading
    monkeypatch.setattr(query_runner, "LOCK_TIMEOUT", 0)
    monkeypatch.setattr(query_runner, "reading", lambda path: waits.append(path) or reading(path))
    with closing(sqlite3.connect(path, isolation_level=None)) as call:
        call.execute("begin exclusive")
        assert ["is locked" in each.problem for each in effect_run.preview()] == [True] * 3
    assert len(waits) == 1


def test_a_server_that_drips_holds_up_neither_a_compensation_nor_the_outbox(tmp_path, shop, endless, monkeypatch):
    table = '[http]\nallow_hosts = ["127.0.0.1"]\ntimeout = "200ms"\nmax_attempts = 1\n'
    effect_run = EffectRun(
        tmp_path, f'{table}[mail]\nhost = "127.0.0.1"\nport = {endless.port}\nsender = "shop@a.test"'
    )
    with effect_run.recording(), http.track(httpx.Client(verify=False, trust_env=False)) as client:
        client.post(f"{shop.url}/charges", json={}, extensions={"undo": http.Undo("POST", f"{endless.url}/drip")})
    [problem] = effect_run.rollback()
    assert "got no reply (ReadTimeout)" in problem

    monkeypatch.setattr(smtp, "LONGEST_CONVERSATION", 0.2)
    endless.greeting = b"220-wait\r\n"
    with effect_run.recording():
        mail.send(new_mail())
    assert reverter.deliver(effect_run.recorder, effect_run.effects[-1]).again
    assert effect_run.move(effect_run.effects[-1]) is None


async def test_a_message_beyond_a_limit_gets_an_error_and_the_next_is_read():
    large = b'"params": {"id": 1, "text": "' + b"x" * (33 << 20) + b'"}'
    lines = [
        b'{"id": 7, ' + large + b"}",
        b"{" + large + b', "id": "last"}',
        b'{"id": 8, "params": ' + b"[" * 150 + b"]" * 150 + b"}",
        b'{"id": 9, "params": [' + b"0," * 300_000 + b"0]}",
        b'{"id": 10}',
    ]
    errors = []

    async def reply(error):
        errors.append((error.id, error.error.message.rpartition(": ")[2]))

    assert [json.loads(line) async for line in bounded_reader.lines_of(io.BytesIO(b"\n".join(lines)), reply)] == [
        {"id": 10}
    ]
    assert errors == [
        (7, "it is larger than 32 MB."),
        ("last", "it is larger than 32 MB."),
        (8, "it is nested too deeply."),
        (9, "it has more than 200,000 items."),
    ]
