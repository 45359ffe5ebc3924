"""Restoring a home from a backup. It is prepared in a staging folder, so that no worker ever sees half of it."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from temporalio.service import RPCError, RPCStatusCode

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.effects.revert import after_restore
from takeback.store import machine_id, projects
from takeback.store.home import Home
from takeback.store.maintenance.backup import DATABASE, KEY_RECORDS, Backup
from takeback.store.maintenance.owners import names_in, owners
from takeback.store.snapshots.capture import Progress
from takeback.store.system.atomic_files import make_folder, read_hint, remove, sync_folder, write_json
from takeback.store.system.file_locks import locked
from takeback.store.system.process_id import is_alive
from takeback.worker.embedded.server import EmbeddedServer

HELD_BECAUSE = "Its home was restored from a backup, and it may have gone on after that."


@dataclass
class RestoredHome:
    in_doubt: list[str] = field(default_factory=list)
    """Runs that may have gone on after the backup."""
    damaged: list[str] = field(default_factory=list)
    taken_over: list[str] = field(default_factory=list)


def restore(home: Home, backup: Backup, progress: Progress, say: Callable[[str], None] = print) -> RestoredHome:
    """Fill an empty home from a backup. A restore that was cut off is finished by the next."""
    staging = home.path / "restoring"
    with locked(home.services / "services.lock"):
        _refuse_if_running(home)
        ready = read_hint(staging / "ready.json")
        is_half_moved_in = ready and ready["listing"] == backup.listing and not (staging / "store").exists()
        if not (ready and is_half_moved_in):
            _refuse_if_used(home)
            EmbeddedServer(Home(staging)).daemon.stop()  # Of a restore that was killed.
            remove(staging)
            try:
                backup.unpack(make_folder(staging), progress)
                outcome = _prepare(Home(staging), backup)
                if backup.has_temporal:
                    outcome.taken_over = _hold_workflows(EmbeddedServer(Home(staging)), say)
                ready = {"listing": backup.listing, "restored": asdict(outcome)}
                write_json(staging / "ready.json", ready)
                _refuse_if_used(home)
            except BaseException:
                remove(staging)
                raise
            _move_store_in(home, staging)
        for record in staging.glob(KEY_RECORDS):
            record.replace(home.services / record.name)
        if (staging / DATABASE).exists():
            for side in ("-wal", "-shm"):
                Path(f"{home.path / DATABASE}{side}").unlink(missing_ok=True)
            (home.services / "server.json").unlink(missing_ok=True)  # So that it starts on another port.
            (staging / DATABASE).replace(home.path / DATABASE)
            sync_folder(home.services)
        remove(staging)
    return RestoredHome(**ready["restored"])


def _hold_workflows(server: EmbeddedServer, say: Callable[[str], None]) -> list[str]:
    """Take users' own workflows over, since they would repeat what they did after the backup.

    No worker knows this server's port.
    """
    try:
        server.spawn(say)
        held = asyncio.run(_take_over(server))
    finally:
        server.daemon.stop()
    with closing(sqlite3.connect(server.database, timeout=60)) as db:  # Only the one file moves in.
        if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise TakebackError("server_failed", "Temporal did not let go of its database. Nothing was restored.")
    return held


async def _take_over(server: EmbeddedServer) -> list[str]:
    await server.wait_until_ready()
    client = await server.target.connect()
    held = []
    async for each in client.list_workflows("ExecutionStatus = 'Running'"):
        if not each.workflow_type.startswith("takeback."):
            try:
                await client.get_workflow_handle(each.id).signal(names.handler("takeover"), {"reason": HELD_BECAUSE})
                held.append(each.id)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:  # The list lags behind one that has just closed.
                    raise
    return held


def _prepare(staged: Home, backup: Backup) -> RestoredHome:
    outcome = RestoredHome()
    is_same_machine = backup.machine == machine_id.fingerprint()
    for owner in owners(staged):
        if owner.is_at_work:
            reason = (
                f"{owner.name} is still running on this machine, for the home that was backed up. "
                "Two homes must not steer one command: let it end first."
            )
            raise TakebackError("run_is_alive", printable(reason))
        try:
            if owner.status().state != "closed" and after_restore.mark_restored(
                owner, backup.taken_at, is_same_machine
            ):
                outcome.in_doubt.append(owner.name)
        except TakebackError:  # It was damaged before the backup.
            outcome.damaged.append(owner.name)
    return outcome


def _move_store_in(home: Home, staging: Path) -> None:
    store = home.path / "store"
    for kept in ("installed", projects.FOLDER):  # What `init --agent` and `track` have added here is still there.
        for name in names_in(store / kept):
            (store / kept / name).replace(make_folder(staging / "store" / kept) / name)
    with suppress(FileNotFoundError):
        store.rename(staging / "replaced")
    (staging / "store").rename(store)
    sync_folder(home.path)


def _refuse_if_running(home: Home) -> None:
    if any(is_alive((read_hint(record) or {}).get("process")) for record in home.services.glob("*.json")):
        _refuse_if_used(home)
        raise TakebackError("home_in_use", printable(f"{home.path} is in use. Run `takeback down` first."))


def _refuse_if_used(home: Home) -> None:
    if next(owners(home), None) or _has_workflows(home.path / DATABASE):
        reason = f"{home.path} has runs, which a restore never overwrites. Set {names.HOME_VARIABLE} to a new folder."
        raise TakebackError("home_not_empty", printable(reason))


def _has_workflows(database: Path) -> bool:
    """Whether an embedded server's database has workflows. One that cannot be read counts as having some."""
    if not database.exists():
        return False
    with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as db:
        own = "SELECT id FROM namespaces WHERE name != 'temporal-system'"
        return bool(db.execute(f"SELECT 1 FROM executions WHERE namespace_id IN ({own}) LIMIT 1").fetchone())
    return True
