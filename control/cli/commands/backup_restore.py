"""`takeback backup` and `restore`: copy a home, and make a new home from the copy."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from takeback.contract.errors import TakebackError
from takeback.contract.text import count, printable, size_text, some
from takeback.control.cli.options import command, not_empty

if TYPE_CHECKING:
    from takeback.control.operations.session import Session

MOST_LISTED = 20


@command("backup", "takeback backup /mnt/backups/takeback-monday")
@click.argument("destination", metavar="DEST", callback=not_empty, type=click.Path(readable=False))
def backup(session: "Session", destination: str) -> None:
    """Copy takeback's home to a new folder.

    Runs may continue meanwhile. The copy has the store and the embedded server's database, including the secrets of
    open runs. It does not have your workspaces as they are now.
    """
    from takeback.store.maintenance.backup import back_up

    screen = session.screen
    home = session.home
    if not (home.path / "store").exists() and not (home.path / "services").exists():
        raise TakebackError("no_home", printable(f"There is nothing to back up in {home.path}."))
    with screen.waiting("Copying"):
        made = back_up(home, Path(session.here, destination).resolve())
    facts = {"takenAt": made.taken_at, "runs": made.runs, "size": made.size, "hasTemporal": made.has_temporal}
    screen.result({"path": str(made.folder), **facts})
    screen.line(printable(f"Backed up {count(made.runs, 'run')} to {made.folder} ({size_text(made.size)})."))
    if not session.services.target.embedded:
        screen.warn(f"The workflows on {session.services.target} are not in it. Back that Temporal up too.")


@command("restore", "TAKEBACK_HOME=~/takeback-restored takeback restore /mnt/backups/takeback-monday")
@click.argument("source", callback=not_empty, type=click.Path(readable=False))
def restore(session: "Session", source: str) -> None:
    """Fill an empty takeback home from a backup (not a rollback).

    This touches no workspace: to take an agent's work back, use `takeback undo` or `takeback rollback`. A home that
    has runs is never overwritten.
    """
    from takeback.control.operations import restore_home
    from takeback.store.maintenance.backup import Backup

    screen = session.screen
    home = session.home
    backup = Backup.open(Path(session.here, source))
    with screen.progress() as progress:
        done = restore_home.restore(home, backup, progress, screen.note)
    runs = {"runs": backup.runs, "inDoubt": done.in_doubt, "takenOver": done.taken_over, "damaged": done.damaged}
    screen.result({"home": str(home.path), "takenAt": backup.taken_at, **runs})
    screen.line(printable(f"{home.path} now has {count(backup.runs, 'run')}, as of {backup.taken_at[:19]} UTC."))
    screen.line("No workspace was touched. Stop using the home that was backed up.")
    for names, warning in (
        (done.in_doubt, "What these did after the backup is not known, and no rollback takes it back"),
        (done.taken_over, "These workflows are taken over, because they would repeat what they did after the backup"),
        (done.damaged, "These were damaged already (see `takeback verify`)"),
    ):
        if names:
            screen.warn(printable(f"{warning}: {some(names, MOST_LISTED)}."))
