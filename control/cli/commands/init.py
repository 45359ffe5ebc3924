"""`takeback init`: write a policy file, or add takeback to an agent's settings."""

import os
from typing import TYPE_CHECKING

import click

from takeback.control.cli.options import (
    command,
    not_empty,
)

if TYPE_CHECKING:
    from takeback.control.operations.session import Session

POLICY_TEMPLATE = """\
# How takeback treats runs in this folder. These are the defaults.

[recovery]
max_retries = 2
on_failure = "escalate"  # or "rollback"
undo_window = "7d"

[workspace]
# Gitignore patterns for what needs no protection. All else is protected, even what git ignores.
ignore = []
"""


@command("init", "takeback init", "takeback init --agent claude", "takeback init --agent codex --remove")
@click.option("--agent", metavar="NAME", callback=not_empty, help="The agent: claude, codex, gemini or opencode.")
@click.option("--remove", is_flag=True, help="With --agent: remove takeback from its settings.")
def init(session: "Session", agent: str | None, remove: bool) -> None:
    """Write a takeback.toml, or set up a coding agent for this project.

    Without --agent, this writes a policy file with the defaults, for you to edit.

    With --agent, it adds takeback's hooks and MCP server to your own, uncommitted settings for this project. Each
    conversation with that agent is then a run, with a checkpoint at each prompt.
    """
    from takeback.contract.policy.settings import POLICY_FILE

    if agent:
        return _set_up(session, agent, remove)
    if remove:
        raise click.UsageError("--remove needs --agent.")
    path = os.path.join(session.here, POLICY_FILE)
    created = not os.path.lexists(path)
    if created:
        with open(path, "x") as file:
            file.write(POLICY_TEMPLATE)
    session.screen.result({"path": path, "created": created})
    session.screen.line(
        f"Wrote {POLICY_FILE}." if created else f"{POLICY_FILE} is already there, and is left as it is."
    )


def _set_up(session: "Session", agent: str, remove: bool) -> None:
    from dataclasses import asdict
    from importlib.util import find_spec

    from takeback.contract.extras import how_to_add
    from takeback.contract.text import printable
    from takeback.control.interactive.install.installer import Installer

    report = Installer(session.home, session.here, agent, remove).run()
    screen = session.screen
    if not remove and find_spec("mcp") is None:
        report.warnings.append(f"The hooks will work, but the MCP server needs an extra. {how_to_add('mcp')}")
    screen.result({"agent": agent, "removed": remove, **asdict(report)})
    for path in report.changed:
        screen.line(printable(f"{'Took takeback out of' if remove else 'Added takeback to'} {path}"))
    if not report.changed:
        screen.line(f"takeback is {'not' if remove else 'already'} in your settings for {agent} here.")
    for warning in report.warnings:
        screen.warn(printable(warning))
    for step in report.steps:
        screen.line(step)
