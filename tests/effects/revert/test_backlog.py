"""Which failed reverts of a step's tracked effects may pass, and in what order they are taken up again."""

# ruff: noqa: F811

import sqlite3
import sys
from contextlib import closing

import httpx
import psycopg
import pytest

from support.in_process.travelling_step import TravellingStep
from support.servers import aws as aws_server
from support.servers.aws import aws, new_name  # noqa: F401
from support.servers.cuttable_proxy import CuttableProxy
from support.servers.http_shop import shop, shops  # noqa: F401
from support.servers.postgres import running_postgres
from takeback.contract.plugin import resources
from takeback.effects import cloud, commands, http, sql
from takeback.effects.cloud import access
from takeback.effects.revert.backlog import HELD_BACK, Backlog
from takeback.effects.sql.postgres import effect as postgres_effect
from takeback.effects.sql.sqlite import database_file, query_runner
from takeback.store.shared.step_store import open_store

REFUND = {"method": "POST", "url": "/refunds", "json": {"charge": "{response.id}"}}


class Step(TravellingStep):
    """Each revert has a number of its own, as the attempts of a back-off have."""

    moves = 0

    def try_revert(self, newer=()):
        self.moves += 1
        self.backlog = Backlog(list(newer))
        self.problem = self.revert(moves=self.moves, backlog=self.backlog)
        return "reverted" if self.problem is None else "owed" if self.backlog.may_pass else "stuck"


@pytest.fixture
def new_step(tmp_path):
    store, keys = open_store(tmp_path / "store"), iter("abcdef")
    return lambda tables=None: Step(tables or {}, store, key=next(keys) * 32)


@pytest.fixture(scope="module")
def tcp_server():
    with running_postgres(tcp=True) as server:
        yield server


@pytest.fixture
def written(tcp_server, new_step, monkeypatch):
    """A step that has set a row from 0 to 1 through a proxy, with its database and that proxy."""
    monkeypatch.setattr(postgres_effect, "ATTEMPTS", 1)
    monkeypatch.setattr(postgres_effect, "LOCK_TIMEOUT", 0.05)
    database = tcp_server.new_database()
    database.sql("create table stock (id int primary key, n int); insert into stock values (1, 0)")
    with closing(CuttableProxy(tcp_server.port)) as proxy:
        url = tcp_server.tcp_url(database.name).replace(f"127.0.0.1:{tcp_server.port}", proxy.address)
        with (step := new_step()).attempt(), sql.track(psycopg.connect(url)) as tracked:
            tracked.execute("update stock set n = 1")
        yield step, database, proxy


@pytest.mark.server
def test_postgres_that_is_away_full_or_locked_is_tried_again(written, tcp_server):
    step, database, proxy = written
    proxy.cut()
    assert step.try_revert() == "owed" and "cannot be reached" in step.problem
    proxy.mend()
    database.sql(f"alter database {database.name} connection limit 0", tcp_server.url())
    assert step.try_revert() == "owed" and "too many connections" in step.problem
    database.sql(f"alter database {database.name} connection limit -1", tcp_server.url())
    with psycopg.connect(database.url) as person:
        person.execute("select from stock for update")
        assert step.try_revert() == "owed" and "holds a lock" in step.problem
    assert step.try_revert() == "reverted" and database.sql("select n from stock") == [(0,)]


@pytest.mark.server
def test_a_changed_row_and_a_dropped_database_are_stuck_at_once(written, tcp_server):
    step, database, _ = written
    database.sql("update stock set n = 7")
    assert step.try_revert() == "stuck" and database.sql("select n from stock") == [(7,)]
    database.sql(f"drop database {database.name} with (force)", tcp_server.url())
    assert step.try_revert() == "stuck" and "does not exist" in step.problem


@pytest.fixture
def stock(tmp_path, monkeypatch):
    monkeypatch.setattr(query_runner, "LOCK_TIMEOUT", 0.01)
    with closing(sqlite3.connect(tmp_path / "stock.db", isolation_level=None)) as person:
        person.executescript("CREATE TABLE stock (id INTEGER PRIMARY KEY, n); INSERT INTO stock VALUES (1, 0)")
        yield person


def set_stock(step, tmp_path, number):
    with step.attempt(), closing(sql.track(sqlite3.connect(tmp_path / "stock.db"))) as tracked, tracked:
        tracked.execute("UPDATE stock SET n = ?", [number])
    return step


def count_of(stock):
    return stock.execute("SELECT n FROM stock").fetchone()[0]


def test_an_older_step_waits_for_a_newer_one_on_the_same_database(new_step, stock, tmp_path):
    older, newer = set_stock(new_step(), tmp_path, 1), set_stock(new_step(), tmp_path, 0)
    stock.execute("BEGIN IMMEDIATE")
    assert newer.try_revert() == "owed" and "locked" in newer.problem
    stock.execute("ROLLBACK")
    # It would find its row as it was before, and the newer revert would then bring its change back.
    assert older.try_revert(newer.backlog.own) == "owed" and older.backlog.waits_for == newer.backlog.own
    assert (newer.try_revert(), older.try_revert(), count_of(stock)) == ("reverted", "reverted", 0)


@pytest.mark.parametrize("left", [0, 2])
def test_what_a_newer_compensation_may_put_back_is_neither_reverted_nor_a_conflict(new_step, stock, tmp_path, left):
    step = set_stock(new_step(), tmp_path, 1)
    stock.execute("UPDATE stock SET n = ?", [left])
    assert step.try_revert([resources.UNKNOWN]) == "owed" and step.backlog.waits_for == {resources.UNKNOWN}
    stock.execute("UPDATE stock SET n = 1")
    assert step.try_revert([resources.UNKNOWN]) == "reverted" and count_of(stock) == 0


def test_a_conflict_is_stuck_at_once_while_another_service_is_owed(new_step, stock, tmp_path):
    step = set_stock(new_step(), tmp_path, 1)
    stock.execute("UPDATE stock SET n = 7")
    assert step.try_revert([resources.name_of("http", ["shop"])]) == "stuck" and count_of(stock) == 7


def test_a_revert_that_fails_after_its_commit_is_not_inverted_by_the_next(new_step, stock, tmp_path, monkeypatch):
    step = set_stock(new_step(), tmp_path, 1)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(database_file, "remove_if_new", lambda *_: sys.exit(1))
        step.try_revert()
    assert step.try_revert() == "reverted" and count_of(stock) == 0


def test_within_a_step_only_older_requests_to_the_same_resource_wait(new_step, shop):
    step = new_step({"http": {"allow_hosts": [shop.host], "max_attempts": 1}})
    with step.attempt(), http.track(httpx.Client(base_url=shop.url)) as api:
        api.put("/documents/terms", json={"text": "one"}, extensions={"undo": http.Restore()})
        for _ in range(2):
            api.post("/charges", json={}, extensions={"undo": REFUND})
        api.delete("/documents/terms", extensions={"undo": http.Restore()})
    shop.script = {"GET /documents/terms": [(503, {}, {})], "POST /refunds": [(503, {}, {})]}
    assert step.try_revert() == "owed" and HELD_BACK in step.problem and shop.refunds == [{"charge": "ch_1"}]
    assert step.try_revert() == "reverted" and (shop.documents, len(shop.refunds)) == ({}, 2)


@pytest.mark.parametrize(("status", "outcome"), [(75, "owed"), (1, "stuck")])
def test_only_an_undo_command_that_asks_for_it_is_run_again_unasked(new_step, tmp_path, status, outcome):
    with (step := new_step()).attempt():
        commands.run(["true"], undo=["sh", "-c", f"echo >>ran; test -e up || exit {status}"], cwd=tmp_path)
    assert step.try_revert() == outcome
    (tmp_path / "up").touch()
    assert step.try_revert() == "reverted" and (tmp_path / "ran").read_text() == "\n\n"


@pytest.fixture
def s3(aws, monkeypatch):
    """A tracked client and a person's. A revert's own client makes one attempt."""
    config = access.Config
    monkeypatch.setattr(access, "Config", lambda **given: config(**given | {"retries": {"total_max_attempts": 1}}))
    monkeypatch.setitem(aws_server.REFUSALS, "SlowDown", 503)
    monkeypatch.setitem(aws_server.REFUSALS, "Throttling", 400)
    aws.faults.clear()
    return aws.client(cloud.track(aws.session()), "s3"), aws.client(aws.session(), "s3")


def test_an_object_is_tried_again_unless_the_service_refuses_or_someone_has_changed_it(new_step, aws, s3):
    (agent, person), bucket = s3, new_name()
    with (step := new_step()).attempt():
        agent.create_bucket(Bucket=bucket)
        agent.put_object(Bucket=bucket, Key="k", Body=b"ours")
    for request, fault in (("HEAD", "request"), ("HEAD", "SlowDown"), ("?tagging", "Throttling")):
        aws.faults[request] = [fault]
        assert step.try_revert() == "owed" and HELD_BACK in step.problem
    aws.faults["DELETE"] = ["AccessDenied"]
    assert step.try_revert() == "stuck"
    aws.faults["DELETE"] = ["reply"]
    assert step.try_revert() == "owed"
    person.put_object(Bucket=bucket, Key="k", Body=b"theirs")
    assert step.try_revert() == "stuck" and person.get_object(Bucket=bucket, Key="k")["Body"].read() == b"theirs"


def test_a_bucket_is_not_deleted_while_a_setting_cannot_be_compared(new_step, aws, s3):
    (agent, person), bucket = s3, new_name()
    with (step := new_step()).attempt():
        agent.create_bucket(Bucket=bucket)
    person.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    aws.faults["?versioning"] = ["SlowDown"]
    assert step.try_revert() == "owed"
    assert step.try_revert() == "stuck" and "Someone has changed the versioning" in step.problem


def test_many_resources_are_named_by_what_holds_them():
    keys = [resources.name_of("cloud", ["s3", "logs", str(number)]) for number in range(100)]
    [bucket, unknown] = sorted(resources.at_most(20, [*keys, resources.UNKNOWN]), reverse=True)
    assert resources.overlapping([bucket, unknown], keys) == [bucket] and "logs" not in bucket
    assert not resources.overlapping([bucket], [resources.name_of("cloud", ["s3", "images", "1"])])
