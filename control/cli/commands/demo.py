"""`takeback demo`."""

from typing import TYPE_CHECKING

import click

from takeback.control.cli.options import command

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("demo", "takeback demo")
@click.option("--keep", is_flag=True, help="Keep the sample project and leave its server up, to look around.")
def demo(session: "Session", keep: bool) -> None:
    """Watch a scripted agent damage a sample project, and take it back.

    It needs no model and no key. It works in a temporary folder, with a server and a store of its own.
    """
    from takeback.control.cli.demo.tour import Tour

    Tour(session.screen).give(keep)
