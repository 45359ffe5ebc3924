"""`takeback approve` and `reject`: decide on a workflow's step that waits for approval."""

from typing import TYPE_CHECKING, Any

import click

from takeback.control.cli.options import change_options, command, intervention, one_or_several

if TYPE_CHECKING:
    from takeback.control.operations.session import Session

action_option = click.option(
    "--action",
    metavar="ID",
    multiple=True,
    callback=one_or_several,
    help="The step, such as a2, or a range, such as a2..a5. May be repeated. Needed if several wait.",
)


@command("approve", "takeback approve --run order-17", "takeback approve --run order-17 --action a2")
@action_option
@change_options
async def approve(session: "Session", action: str | list[str] | None, **options: Any) -> int:
    """Let a step that waits for approval run.

    `takeback status` shows its arguments. The approval is for that one call. If someone else has already decided on
    the step that you saw, yours is refused.
    """
    return await intervention(session, options).decide("approve", action)


@command("reject", 'takeback reject --run order-17 --reason "wrong account"')
@action_option
@change_options
async def reject(session: "Session", action: str | list[str] | None, **options: Any) -> int:
    """Refuse a step that waits for approval.

    The step does not run. The workflow's code gets takeback.Rejected, and an agent is told your name and reason.
    """
    return await intervention(session, options).decide("reject", action)
