"""`takeback verify`: check the store for damage."""

from typing import TYPE_CHECKING

from takeback.contract.text import count, printable, size_text, some
from takeback.control.cli.options import command
from takeback.control.operations.exit_status import FAILED

if TYPE_CHECKING:
    from takeback.control.operations.session import Session
    from takeback.control.output.screen import Screen
    from takeback.store.maintenance.verify import VerifyReport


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
