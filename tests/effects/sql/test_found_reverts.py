"""What a revert, a viewer and a bucket get of the changes in a database that was found and not tracked."""

# ruff: noqa: F811

import os
import select
import shutil
import socket
from contextlib import contextmanager

import pytest

from support.harness.team import aws_environment
from support.in_process.found_database_run import MIGRATION, SHOP, FoundRun, leaked
from support.servers.aws import isolate
from support.servers.postgres import database, postgres  # noqa: F401
from support.servers.s3 import BUCKET, s3  # noqa: F401
from takeback.contract.policy.settings import Policy, RecoverySettings, StoreSettings, SupervisionSettings
from takeback.contract.rules import archiving
from takeback.contract.rules.revert import archive_lookup, selection, stages
from takeback.control.output.revert import show_result
from takeback.control.output.run import show_next
from takeback.control.output.screen import Screen
from takeback.control.runs import start
from takeback.effects.sql.databases import snapshots
from takeback.effects.tracking.workspace import Workspace
from takeback.store import machine_id
from takeback.store.home import Home
from takeback.store.runs.stored_run import RunSpec, StoredRun
from takeback.store.shared.configuration import bucket_of
from takeback.store.shared.lease import Lease
from takeback.store.shared.parts import newest_first
from takeback.store.shared.uploader import SharedRun
from takeback.store.snapshots.capture import no_progress
from takeback.supervision.failover import adoption

EVERY_SQL_ACTION = {"kind": "sql", "force": True}
ADD = "insert into zq_customers (name) values ('zq-new')"


@pytest.fixture
def folder(tmp_path, database):
    (folder := tmp_path / "project").mkdir()
    (folder / ".env").write_text(f"DATABASE_URL='{database.url}'\n")
    database.sql(SHOP)
    return folder


@pytest.fixture
def stored(tmp_path, folder):
    lease = SupervisionSettings(lease=0.2)
    spec = RunSpec(
        "r", "r", str(folder), command=["agent"], environment={"PATH": os.environ["PATH"]}, supervision=lease
    )
    return StoredRun.create(Home(tmp_path / "home"), spec)


@pytest.fixture
def run(stored, database):
    return FoundRun(stored, database)


@contextmanager
def out_of_reach(database):
    def allow(word):
        database.sql(f"alter database {database.name} allow_connections {word}", database.server.url())

    allow("false")
    try:
        yield
    finally:
        allow("true")


def left(result):
    return [stuck.id for stuck in result.stays if stuck.needs_force]


def test_a_rollback_takes_the_files_and_the_undo_that_it_prints_takes_the_database(run, folder, database, capsys):
    before = database.dump(sequences=True)
    run.call(MIGRATION, file="0002.py")
    run.call(ADD)
    after = database.dump()
    assert run.preview("rollback")["foundUndo"] == EVERY_SQL_ACTION
    show_next(Screen(as_json=False), run.status, "")
    assert "see how to restore the database" in capsys.readouterr().out
    run.ask("rollback")
    show_next(Screen(as_json=False), run.status, "")
    offered = capsys.readouterr().out
    assert "undo --kind sql --force" in offered and "rollback" not in offered
    result = run.result()
    assert (result.complete, result.checkpoint, left(result)) == (False, None, ["a4", "a2"])
    assert not (folder / "0002.py").exists() and database.dump() == after
    show_result(Screen(as_json=False), result, run.status, " --run r")
    said = capsys.readouterr().out
    assert "takeback undo --kind sql --force --run r" in said and "tries again" not in said
    assert "created column zq_customers.zq_plan, deleted 1 row in zq_customers" in said

    assert run.ask("undo", byAgent=True, **result.found_undo) == "person_only"
    run.ask("undo", **result.found_undo)
    assert run.result().complete and database.dump(sequences=True) == before
    assert not run.status["needsPerson"] and "foundUndo" not in run.status
    run.ask("redo")
    assert run.result().complete and database.dump() == after
    run.ask("redo")
    assert (folder / "0002.py").exists()


def test_force_shows_a_persons_rows_that_would_go_and_redo_returns_them(run, database):
    before = database.dump()
    run.call("create table zq_orders (id int primary key); update zq_customers set name = 'zq-agent' where id = 1")
    database.sql("insert into zq_orders values (7), (8); update zq_customers set name = 'zq-person' where id = 1")
    theirs = database.dump()
    [planned] = (each for each in run.preview("rollback", force=True)["actions"] if each.get("found"))
    assert "zq-person" in str(planned["effects"]) and database.dump() == theirs
    run.ask("rollback", force=True)
    assert run.result().complete and database.dump() == before
    run.ask("redo")
    assert database.dump() == theirs


def test_the_printed_undo_spares_what_came_before_the_checkpoint(run, database):
    run.call(MIGRATION)
    run.ask("checkpoint")
    there = database.dump()
    run.call(ADD)
    run.call(ADD)
    run.ask("rollback")
    assert run.result().found_undo == run.status["foundUndo"] == {**EVERY_SQL_ACTION, "action": ["a4..a6"]}
    run.ask("undo", **run.result().found_undo)
    assert database.dump() == there


def test_a_long_run_is_restored_in_stages(run, database, monkeypatch):
    limits = {archiving: ["TAIL", "OPEN_KEPT", "SMALLEST_SEGMENT"], archive_lookup: ["NEAR"], selection: ["ONE_BY_ONE"]}
    for module, names in {**limits, stages: ["STAGE_SIZE"]}.items():
        for name in names:
            monkeypatch.setattr(module, name, 2)
    before = database.dump()
    for _ in range(5):
        run.call(ADD)
        run.seal()
    run.ask("rollback")
    assert run.state.journal.segments and len(left(run.result())) == 5
    assert run.result().found_undo == run.status["foundUndo"] == EVERY_SQL_ACTION
    run.ask("undo", **EVERY_SQL_ACTION)
    assert run.result().complete and database.dump() == before


def test_bare_undos_go_on_through_the_files(run, folder):
    run.call(file="first")
    run.call(MIGRATION, file="second")
    run.ask("undo")
    assert left(run.result()) == ["a3"] and sorted(os.listdir(folder)) == [".env", "first"]
    run.ask("undo")
    assert run.result().complete and os.listdir(folder) == [".env"]
    run.ask("undo")
    assert left(run.result()) == ["a3"]


def test_a_rollback_by_policy_leaves_it_and_a_retry_can_follow(run, folder, database):
    run.state.setup.recovery = RecoverySettings(on_failure="rollback")
    run.call(MIGRATION, file="0002.py")
    after = database.dump()
    run.exit(retry="safe")
    assert database.dump() == after and not (folder / "0002.py").exists()
    assert run.status["foundUndo"] == EVERY_SQL_ACTION and run.ask("retry") == "ok"


def test_sequences_and_statistics_alone_are_no_change(run, database):
    run.call(ADD, commit=False, file="test.py")
    database.sql("vacuum full analyze")
    run.call("analyze; select nextval('zq_customers_id_seq')")
    run.ask("rollback")
    assert run.result().complete and run.result().checkpoint


@pytest.mark.parametrize("moved", ["nextval('zq_customers_id_seq')", "setval('zq_customers_id_seq', 1, false)"])
def test_sequences_that_moved_in_between_spoil_no_restore(run, database, moved):
    before = database.dump()
    run.call(ADD)
    run.call(ADD, commit=False)
    run.call("delete from zq_customers")
    run.call(f"select {moved}")
    run.ask("undo", **EVERY_SQL_ACTION)
    assert run.result().complete and database.dump() == before
    database.sql(ADD)  # Its key is free.


@pytest.mark.parametrize("tracked", [False, True])
def test_a_revert_of_files_alone_warns_of_the_schema(run, database, tracked):
    if tracked:
        with run.stored.log.transaction() as log:
            run.workspace.track_database(log, database.url)
    run.call(file="0002.py")
    run.call(MIGRATION)
    run.call(ADD, file="README")

    def warned(command, **fields):
        return [each["id"] for each in run.preview(command, **fields)["migrationsLeft"]]

    assert warned("undo", paths=["0002.py"]) == warned("undo", kind="files") == warned("undo", action="a1") == ["a3"]
    assert warned("undo", paths=["README"]) == warned("rollback", force=True) == []
    assert warned("rollback") == ([] if tracked else ["a3"])
    run.ask("undo", paths=["0002.py"])
    assert [each["id"] for each in run.result().migrations_left] == ["a3"]


def test_force_contacts_nothing_else_that_has_taken_the_databases_place(stored, folder, database, tmp_path_factory):
    sockets = tmp_path_factory.mktemp("s")
    link = sockets / "link"
    [(real,)] = database.sql("show unix_socket_directories", database.superuser_url)
    link.symlink_to(real)
    (folder / ".env").write_text(f"DATABASE_URL='{database.url.replace(real, str(link))}'\n")
    run = FoundRun(stored, database)
    run.call(MIGRATION)
    link.unlink()
    link.symlink_to(sockets)
    with socket.socket(socket.AF_UNIX) as tunnel:
        tunnel.bind(str(sockets / ".s.PGSQL.5432"))
        tunnel.listen()
        run.ask("undo", **EVERY_SQL_ACTION)
        assert "left alone" in run.result().stays[0].problem and not select.select([tunnel], [], [], 0)[0]


def test_no_row_or_name_reaches_the_history_or_a_viewer_even_from_a_failure(run, database):
    run.call(
        f"{MIGRATION}; create table zq_notes as select 1 as id, 100 as n; alter table zq_notes add primary key (id)"
    )
    run.ask("checkpoint")
    run.call("update zq_notes set n = n - 1; update zq_customers set name = 'zq-private'")
    database.sql("update zq_notes set n = n - 1")  # Only a second force overwrites a running total.
    for force in (False, True):
        run.ask("rollback", force=force)
        assert not run.result().complete
        assert not leaked([run.state.wire(), run.status, run.on_the_page(is_viewer=True)])
        assert all(map(leaked, run.on_the_page(is_viewer=False)))
    assert "zq_notes" in run.result().stays[0].problem and run.result().found_undo is None
    run.ask("rollback", force=True, to="start")
    assert run.result().complete and leaked(run.result().notes)
    assert not leaked([run.state.wire(), run.stored.log.path.read_text()])


def test_no_bucket_gets_it_and_another_machine_says_so(stored, folder, database, s3, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    for name, value in aws_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    settings = StoreSettings(url=f"s3://{BUCKET}/{os.urandom(6).hex()}", endpoint=s3.endpoint, region="us-east-1")
    SharedRun.create(stored, settings)
    database.sql("insert into zq_customers (name) select 'zq-' || n from generate_series(1, 2000) n")
    run = FoundRun(stored, database)
    run.call(MIGRATION, file="0002.py")
    run.ask("undo", **EVERY_SQL_ACTION)
    run.ask("redo")
    with stored.log.transaction() as log:
        run.workspace.begin_action(log, "Cut off")
    SharedRun.of(stored).upload()
    lease = Lease(bucket_of(settings), stored.key)
    sent = b"".join(item.data for items in newest_first(lease, lease.read()[0].newest_part) for item in items)
    assert b"code\n" in sent and not leaked(sent.decode("latin-1"))

    after = database.dump()
    shutil.rmtree(folder)
    monkeypatch.setattr(machine_id, "_disk_of", lambda _: os.urandom(8).hex())
    run.home = Home(tmp_path / "other")
    adoption.take(StoredRun(run.home, stored.key), "r", bucket_of(settings), lambda: True)
    run.stored = StoredRun(run.home, stored.key)
    run.workspace = Workspace(run.stored)
    run.hear()
    run.ask("rollback", force=True)
    result = run.result()
    assert not (folder / "0002.py").exists() and database.dump() == after and not run.stored.log.state().databases
    problems = {stuck.id: stuck.problem for stuck in result.stays}
    assert "cannot be restored" in problems["a2"] and "have stayed there" in problems["a4"] and not result.found_undo


def test_the_way_out_is_told_when_a_migration_has_gone_back_past_stuck_rows(run, database):
    database.sql("create table zq_notes (customer int references zq_customers)")
    before = database.dump()
    run.call("alter table zq_customers add zq_plan text")
    run.call(f"delete from zq_customers; {ADD}")
    database.sql("insert into zq_notes values (3)")
    for cure in ("Delete or change it first", "redo it"):
        run.ask("undo", **EVERY_SQL_ACTION)
        assert cure in run.result().stays[0].problem
    database.sql("delete from zq_notes")
    run.ask("redo")
    run.ask("undo", **EVERY_SQL_ACTION)
    assert run.result().complete and database.dump() == before


def test_an_outage_is_not_taken_for_changes_that_went_back(run, database):
    before = database.dump()
    with run.stored.log.transaction() as log:
        run.workspace.begin_action(log, "It")
        with out_of_reach(database):
            run.workspace.record_changes(log, keep_counting=False)
    run.call(ADD)
    run.ask("rollback")
    assert [action.label.split()[0] for action in run.result().actions] == ["Outage"]
    run.ask("undo", **EVERY_SQL_ACTION)
    assert (run.result().notes, database.dump()) == ([], before)


def test_the_warning_of_the_start_is_withdrawn_once_it_can_be_read_however_slow_the_refusal_was(
    stored, database, monkeypatch
):
    monkeypatch.setattr(snapshots, "_CHEAP", 0)
    monkeypatch.setattr(snapshots, "_BACKOFF_FACTOR", 1e9)
    with out_of_reach(database):
        [warning] = start.take_first_snapshot(stored, Policy(), no_progress)
    run = FoundRun(stored, database, started=True)
    run.hear()
    assert run.status["notices"] == [warning] and "is not protected" in warning
    run.call(ADD)
    [notice] = run.status["notices"]
    assert "It is protected from" in notice


def test_the_printed_undo_takes_the_newer_rows_that_were_left_before_their_migration(run, database):
    run.call(ADD)
    before = database.dump()
    run.call("alter table zq_customers add zq_plan text")
    run.call("delete from zq_customers")
    for _ in range(2):
        run.ask("undo")
    assert left(run.result()) == ["a4"]
    run.ask("undo", **run.result().found_undo)
    assert run.result().complete and database.dump() == before
