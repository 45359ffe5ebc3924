"""The private names of other libraries: each is there, and tracking is refused in plain words once one has gone."""

import _sqlite3
import ctypes
import smtplib
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from email.message import EmailMessage
from types import SimpleNamespace

import aiohttp
import aiosqlite
import asyncpg
import boto3
import httpx
import httpx2
import psycopg
import pytest
import sqlalchemy
from botocore.client import BaseClient
from botocore.credentials import RefreshableCredentials
from psycopg._cursor_base import BaseCursor
from s3transfer.futures import BoundedExecutor
from sqlalchemy.ext.asyncio import create_async_engine

from support.in_process.effect_run import EffectRun
from takeback.contract.errors import TakebackError
from takeback.effects import cloud, http, mail, sql
from takeback.effects.cloud import boto_internals
from takeback.effects.http.clients import aiohttp_internals, httpx_internals
from takeback.effects.mail import smtplib_internals
from takeback.effects.sql import postgres
from takeback.effects.sql.postgres import psycopg_internals
from takeback.effects.sql.postgres.drivers import asyncpg_internals, sqlalchemy_internals
from takeback.effects.sql.sqlite.connection import aiosqlite_internals

NEVER_REACHED = "127.0.0.1:1"


def boto_session():
    return boto3.Session("key", "secret", region_name="us-east-1")


def unconnected(connection_class):
    """A psycopg connection that has no server. Its libpq handle is only a stand-in."""
    return connection_class(SimpleNamespace(status=psycopg.pq.ConnStatus.BAD))


def assert_refused(library, name, act):
    with pytest.raises(TakebackError) as caught:
        act()
    assert caught.value.code == "unsupported_version"
    assert f"{library.name} {library.installed} is installed" in caught.value.reason
    assert name in caught.value.reason and library.supported in caught.value.reason


@pytest.mark.parametrize("connection_class", [psycopg.Connection, psycopg.AsyncConnection])
def test_psycopg_has_its_names(connection_class):
    psycopg_internals.check(unconnected(connection_class))


def test_asyncpg_has_its_names():
    asyncpg_internals.check()
    assert set(asyncpg_internals.Login._fields[1:]) <= set(asyncpg.connect_utils._ConnectionParameters._fields)


async def test_aiosqlite_has_its_names():
    aiosqlite_internals.check()
    async with aiosqlite.connect(":memory:") as driver:
        assert isinstance(aiosqlite_internals.sqlite3_connection_of(driver), sqlite3.Connection)


def test_sqlalchemy_has_its_names():
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        entry = sqlalchemy_internals.pool_entry_of(connection.connection)
        assert entry.dbapi_connection is connection.connection.dbapi_connection


def test_boto_has_its_names():
    boto_internals.check()
    session = boto_session()
    assert boto_internals.botocore_session_of(session).get_credentials().access_key == "key"
    client = session.client("s3", endpoint_url=f"http://{NEVER_REACHED}", verify=False)
    assert boto_internals.credentials_of(client).access_key == "key"
    assert boto_internals.verify_setting_of(client) is False
    assert not boto_internals.is_marked_read_only(client.meta.service_model.operation_model("PutObject"))
    expiry = datetime(2100, 1, 1, tzinfo=UTC)
    assert boto_internals.expiry_of(RefreshableCredentials("key", "secret", "token", expiry, dict, "sso")) == expiry


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("prefix", ["", "Async"])
def test_httpx_has_its_names(library, prefix, tmp_path):
    client_class, transport_class = getattr(library, f"{prefix}Client"), getattr(library, f"{prefix}HTTPTransport")
    transport = transport_class(uds=str(tmp_path / "socket"))
    choose = httpx_internals.transport_chooser_of(library, client_class(transport=transport, trust_env=False))
    assert choose(library.URL(f"http://{NEVER_REACHED}")) is transport
    assert httpx_internals.uses_unix_socket(library, transport)
    assert not httpx_internals.uses_unix_socket(library, transport_class())


def test_the_standard_library_has_its_names():
    smtplib_internals.check()
    with closing(sqlite3.connect(":memory:")) as db:
        assert hasattr(db, "setconfig") or ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_db_config


@pytest.mark.parametrize(
    ("owner", "name"),
    [(psycopg.BaseConnection, "_exec_command"), (BaseCursor, "_maybe_prepare_gen"), (psycopg.waiting, "wait")],
)
def test_psycopg_without_a_name_is_refused_and_left_as_it_was(owner, name, monkeypatch):
    connection = unconnected(psycopg.Connection)
    before = dict(vars(connection))
    engine = sqlalchemy.create_engine(f"postgresql+psycopg://{NEVER_REACHED}/app")
    monkeypatch.delattr(owner, name)
    assert_refused(psycopg_internals.PSYCOPG, name, lambda: sql.track(connection))
    assert vars(connection) == before
    assert_refused(psycopg_internals.PSYCOPG, name, lambda: sql.track(engine))
    url = f"postgresql://{NEVER_REACHED}/app"
    assert_refused(psycopg_internals.PSYCOPG, name, lambda: postgres.execute(url, "select 1", None, False, 1))


def test_an_asynchronous_driver_without_a_name_is_refused_before_it_connects(monkeypatch):
    on_asyncpg = create_async_engine(f"postgresql+asyncpg://{NEVER_REACHED}/app")
    on_aiosqlite = create_async_engine("sqlite+aiosqlite://")
    monkeypatch.delattr(asyncpg.Connection, "_process_log_message")
    monkeypatch.delattr(aiosqlite.Connection, "_execute")
    assert_refused(asyncpg_internals.ASYNCPG, "_process_log_message", lambda: sql.track(on_asyncpg))
    assert_refused(aiosqlite_internals.AIOSQLITE, "_execute", lambda: sql.track(on_aiosqlite))


def test_sqlalchemy_without_a_name_is_refused():
    assert_refused(sqlalchemy_internals.SQLALCHEMY, "_connection_record", lambda: sqlalchemy_internals.pool_entry_of(1))


@pytest.mark.parametrize(("owner", "name"), [(BaseClient, "_make_api_call"), (BoundedExecutor, "EXECUTOR_CLS")])
def test_boto_without_a_name_is_refused(owner, name, monkeypatch):
    monkeypatch.delattr(owner, name)
    assert_refused(boto_internals.BOTO3, name, lambda: cloud.track(boto_session()))


def test_a_boto_client_without_a_name_sends_and_journals_nothing(tmp_path):
    client = cloud.track(boto_session()).client("ec2", endpoint_url=f"http://{NEVER_REACHED}")
    del client._endpoint.http_session._verify
    with EffectRun(tmp_path).recording() as effect_run:
        assert_refused(boto_internals.BOTO3, "_verify", lambda: client.run_instances(MinCount=1, MaxCount=1))
    assert not effect_run.effects


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_httpx_without_a_name_is_refused(library, monkeypatch):
    monkeypatch.delattr(library.Client, "_transport_for_url")
    client = library.Client(trust_env=False)
    assert_refused(httpx_internals.library_of(library), "_transport_for_url", lambda: http.track(client))


async def test_aiohttp_without_a_name_is_refused(monkeypatch):
    monkeypatch.delattr(aiohttp.ClientSession, "_request")
    async with aiohttp.ClientSession() as session:
        assert_refused(aiohttp_internals.AIOHTTP, "_request", lambda: http.track(session))


def test_smtplib_without_a_name_queues_no_mail(tmp_path, monkeypatch):
    monkeypatch.delattr(smtplib.SMTP, "_get_socket")
    with EffectRun(tmp_path).recording() as effect_run, pytest.raises(TakebackError, match="has no `_get_socket`"):
        mail.send(EmailMessage())
    assert not effect_run.effects
