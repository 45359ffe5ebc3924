"""`takeback workspace`: print a stopped run's folder, and rebuild it if need be."""

import os
import sys
from typing import TYPE_CHECKING

from takeback.control.cli.options import command, run_option

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("workspace", 'cd "$(takeback workspace)"', "takeback workspace --run my-run --json")
@run_option
async def workspace(session: "Session", run_id: str | None) -> None:
    """Print a stopped run's folder, and rebuild it if it is gone.

    The folder is rebuilt from the store. This does not start the agent or change the run's state.
    """
    from takeback.contract.text import printable
    from takeback.control.client.home_owner import check_owner
    from takeback.control.operations.session import signed
    from takeback.control.workspace import open

    check_owner(session.home)  # Before a worker is started there.
    if run_id is None and (meant := session.newest_run()) and meant.is_superseded:
        raise open.reused_id(meant.spec.run_id)
    async with session.open_run(run_id) as (operator, run_id):
        given = await open.open_workspace(operator, run_id, signed(None).get("by"))
    session.screen.result(given)
    session.screen.note((f"Run {run_id}: ", "bold"), given["notice"])
    if not session.screen.as_json:
        # A shell needs the very bytes of the path. A terminal must not obey them.
        sys.stdout.buffer.write(os.fsencode(printable(given["path"]) if os.isatty(1) else given["path"]) + b"\n")
        sys.stdout.buffer.flush()
