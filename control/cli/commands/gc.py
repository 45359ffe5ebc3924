"""`takeback gc`: drop old runs from the store."""

from typing import TYPE_CHECKING

import click

from takeback.contract.text import count, printable, size_text
from takeback.control.cli.options import command
from takeback.control.operations.exit_status import FAILED

if TYPE_CHECKING:
    from takeback.control.operations.session import Session

MOST_LISTED = 20


@command("gc", "takeback gc --dry-run", "takeback gc")
@click.option("--dry-run", is_flag=True, help="Show what would be dropped, and change nothing.")
async def gc(session: "Session", dry_run: bool) -> int:
    """Drop old closed runs from the store, to free disk space.

    This follows `retention` and `max_size` under [store] in your own policy file, and keeps everything that an open
    run needs. The worker also does it on a schedule.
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
    freed = size_text(report.freed)
    size = size_text(report.size)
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
