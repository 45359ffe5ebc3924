"""`takeback demo`: run the tour in `cli/demo`."""

from typing import TYPE_CHECKING

import click

from takeback.control.cli.options import command

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("demo", "takeback demo")
@click.option("--keep", is_flag=True, help="Keep the sample project and its server, so that you can look around.")
def demo(session: "Session", keep: bool) -> None:
    """Watch a scripted agent damage a sample project, and take it back.

    The demo needs no model and no API key. It works in a temporary folder, with its own server and store.
    """
    from takeback.control.cli.demo.tour import Tour

    Tour(session.screen).run(keep)
