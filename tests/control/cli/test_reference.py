"""docs/cli-reference.md is what the commands' help says."""

import runpy

from support.paths import ROOT
from takeback.control.cli.main import cli


def test_the_page_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs/cli_reference.py"))
    stale = "docs/cli-reference.md is stale. Regenerate it with `.venv/bin/python docs/cli_reference.py`."
    assert script["PAGE"].read_text() == script["render"](), stale


def test_every_command_has_help_and_an_example_and_every_option_has_help():
    for command in cli.commands.values():
        assert command.help and command.epilog, command.name
        options = [each for each in command.params if each.param_type_name == "option" and not each.hidden]
        assert all(each.help for each in options), command.name
