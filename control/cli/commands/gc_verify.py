"""`takeback gc` and `verify`: drop old runs from the store, and check it for damage."""

from typing import TYPE_CHECKING

import click

from takeback.contract.text import count, printable, size_text, some
from takeback.control.cli.options import command
from takeback.control.operations.exit_status import FAILED

if TYPE_CHECKING:
    from takeback.control.operations.session import Session
    from takeback.control.output.screen import Screen
    from takeback.store.maintenance.verify import VerifyReport


MOST_LISTED = 20


@command("gc", "takeback gc --dry-run", "takeback gc", "takeback gc --store s3://acme/takeback")
@click.option("--dry-run", is_flag=True, help="Show what would be dropped, and change nothing.")
@click.option("--store", metavar="URL", help="Also look in this bucket or folder of `RecoveryPlugin(store=…)`.")
async def gc(session: "Session", dry_run: bool, store: str | None) -> int:
    """Drop old closed runs from the store, to free disk space.

    This follows `retention` and `max_size` under [store] in your own policy file, and keeps everything that an open
    run needs. It also deletes what a workflow's steps have stored, once its undo window has ended. The worker
    also does it on a schedule.
    """
    import signal

    from takeback.effects.revert.step_places import RUNS, STEPS
    from takeback.store.shared.step_store import open_store
    from takeback.worker.gc_schedule import collect

    screen = session.screen
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Under asyncio, Ctrl-C would wait for the end.
    with screen.waiting("Collecting"):
        if step_store := None if store is None else open_store(store):
            step_store.check_exists()
        is_empty = step_store and not any(map(step_store.names_under, (RUNS, STEPS)))
        report, unasked = await collect(session.services, dry_run, store=None if is_empty else step_store)
    if is_empty:
        report.warnings.append(f"Found no store data at {store}. It is empty, or the workers use another address.")
    runs = {"dropped": report.dropped, "kept": report.kept, "expired": report.expired}
    steps = {"droppedSteps": report.dropped_steps, "keptSteps": report.kept_steps}
    sizes = {"freed": report.freed, "size": report.size, "overCap": report.over_cap}
    screen.result({"dryRun": dry_run, **runs, **steps, **sizes, "warnings": report.warnings})
    for run in report.dropped[:MOST_LISTED]:
        screen.line(printable(f"{'Would drop' if dry_run else 'Dropped'} {run['runId']} "), (f"({run['why']})", "dim"))
    if report.expired:
        did = "Would expire" if dry_run else "Expired"
        screen.line(printable(f"{did} the steps of {count(len(report.expired), 'run')}: {some(report.expired)}."))
    what = count(len(report.dropped), "run")
    what += f" and {count(report.dropped_steps, 'workflow step')}" if report.dropped_steps else ""
    freed = size_text(report.freed)
    size = size_text(report.size)
    if dry_run:
        screen.line(f"It would drop {what}, and free about {freed}, leaving {size}.")
    else:
        screen.line(f"Dropped {what}, and freed {freed}. The {'home' if store else 'store'} holds {size}.")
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
    """Check the whole store for damage.

    If anything is damaged, this names the runs and paths that are affected, and exits with 1. A damaged index is
    rebuilt.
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


def _show(screen: "Screen", found: "VerifyReport") -> None:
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
