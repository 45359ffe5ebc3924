"""The commands that look after the store."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from takeback.contract.errors import TakebackError
from takeback.contract.text import count, printable, size_text, some
from takeback.control.cli.options import FAILED, command, not_empty

if TYPE_CHECKING:
    from takeback.control.cli.output.screen import Screen
    from takeback.control.cli.session import Session
    from takeback.store.maintenance.verify import Findings

MOST_LISTED = 20


@command("gc", "takeback gc --dry-run", "takeback gc")
@click.option("--dry-run", is_flag=True, help="Only say what would be dropped.")
async def gc(session: "Session", dry_run: bool) -> int:
    """Drop old closed runs from the store, and free their room.

    It goes by retention and max_size under [store] in your own settings, and keeps all that an open
    run needs. The worker also does this on a schedule.
    """
    import signal

    from takeback.worker.gc_schedule import collect

    screen = session.screen
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Under asyncio, Ctrl-C would wait for the end.
    with screen.waiting("Collecting"):
        report, unasked = await collect(session.services, dry_run)
    runs = {"dropped": report.dropped, "kept": report.kept}
    steps = {"droppedSteps": report.dropped_steps, "keptSteps": report.kept_steps}
    sizes = {"freed": report.freed, "size": report.size, "overCap": report.over_cap}
    screen.result({"dryRun": dry_run, **runs, **steps, **sizes, "warnings": report.warnings})
    for run in report.dropped[:MOST_LISTED]:
        screen.line(printable(f"{'Would drop' if dry_run else 'Dropped'} {run['runId']} "), (f"({run['why']})", "dim"))
    what = count(len(report.dropped), "run")
    what += f" and {count(report.dropped_steps, 'workflow step')}" if report.dropped_steps else ""
    freed, size = size_text(report.freed), size_text(report.size)
    if dry_run:
        screen.line(f"It would drop {what}, and free about {freed}, leaving {size}.")
    else:
        screen.line(f"Dropped {what}, and freed {freed}. The store holds {size}.")
    kept = [f"{number:,} {state}" for state, number in report.kept.items() if number and state != "unknown"]
    if report.kept["unknown"]:
        kept.append(f"{report.kept['unknown']:,} that may be open, here or on another Temporal")
    if kept:
        screen.line(f"Runs kept: {', '.join(kept)}.")
    for warning in report.warnings:
        screen.warn(printable(warning))
    return FAILED if unasked else 0


@command("verify", "takeback verify")
def verify(session: "Session") -> int:
    """Read the whole store back, and name what is damaged.

    It says which runs and paths that affects, and exits with 1 then. A damaged index is rebuilt.
    """
    from takeback.store.maintenance.verify import verify

    screen = session.screen
    with screen.progress() as progress:
        found = verify(session.home, progress)
    lost = [{"blob": digest.hex(), "problem": what, "pack": pack} for digest, (what, pack) in found.lost.items()]
    affected = [
        {"name": each.name, "runId": each.run_id, "problems": each.problems, "blobs": each.blobs, "paths": each.paths}
        for each in found.affected
    ]
    read = {"blobs": found.blobs, "size": found.size, "runs": found.runs, "steps": found.steps}
    wrong = {"lost": lost, "problems": found.problems, "affected": affected}
    screen.result({"ok": found.ok, "read": read, "mended": found.mended, **wrong})
    _show(screen, found)
    return 0 if found.ok else FAILED


def _show(screen: "Screen", found: "Findings") -> None:
    from collections import Counter

    steps = f", {count(found.steps, 'workflow step')}" if found.steps else ""
    screen.line(f"Read {count(found.runs, 'run')}{steps} and {count(found.blobs, 'blob')} ({size_text(found.size)}).")
    for text in (*found.mended, *found.problems):
        screen.line(printable(text))
    for (what, pack), number in Counter(found.lost.values()).items():
        screen.line((f"{count(number, 'blob')} {what}", "bold red"), printable(f", in packs/{pack}" if pack else ""))
    for harm in found.affected:
        screen.line("Affected: ", (printable(f"run {harm.run_id}" if harm.run_id else harm.name), "bold"))
        lines = [*harm.problems, *(f"a stored version of {path}" for path in harm.paths)]
        if harm.blobs and not harm.paths:
            lines.append(f"its own records, or those of an effect (blob {some(blob[:12] for blob in harm.blobs)})")
        for line in lines:
            screen.line(printable(f"  {line}"))
    if found.ok:
        screen.line("All is sound.")
    elif found.lost and not any(harm.blobs for harm in found.affected):
        screen.line("No run needs those blobs, and `takeback gc` drops them.")


@command("backup", "takeback backup /mnt/backups/takeback-monday")
@click.argument("destination", metavar="DEST", callback=not_empty, type=click.Path(readable=False))
def backup(session: "Session", destination: str) -> None:
    """Copy takeback's own home to a new folder, while runs go on.

    The copy has the store and the embedded Temporal's database, with the secrets of open runs. It
    does not have your workspaces as they are now.
    """
    from takeback.store.maintenance.backup import back_up

    screen, home = session.screen, session.home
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

    It touches no workspace: to take an agent's work back, use `takeback undo` or `takeback rollback`.
    A home that has runs is never overwritten.
    """
    from takeback.control.workspace import restore_home
    from takeback.store.maintenance.backup import Backup

    screen, home, backup = session.screen, session.home, Backup.open(Path(session.here, source))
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
