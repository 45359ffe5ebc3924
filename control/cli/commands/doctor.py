"""`takeback doctor`: check this machine's set-up."""

from typing import TYPE_CHECKING

from takeback.contract.errors import TakebackError, explain
from takeback.control.cli.options import command
from takeback.control.operations.exit_status import FAILED

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("doctor", "takeback doctor")
async def doctor(session: "Session") -> int:
    """Check the store, the policy, Temporal and the worker."""
    from takeback.control.operations.doctor_checks import CHECKS

    results = []
    for name, check in CHECKS.items():
        try:
            level, detail = await check(session)
        except (TakebackError, OSError) as error:
            level = "failed"
            detail = explain(error).reason
        results.append({"name": name, "status": level, "detail": detail})
        style = {"ok": "green", "warning": "yellow", "failed": "bold red"}[level]
        session.screen.line((f"{level:<8}", style), (f"{name:<10}", "bold"), detail)
    ok = all(result["status"] != "failed" for result in results)
    session.screen.result({"ok": ok, "checks": results})
    return 0 if ok else FAILED
