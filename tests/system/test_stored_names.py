"""Names that lie in users' settings, stores and histories, and so can never change."""

import importlib.util
import json
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import takeback.supervision
from support.checks.stored_models import stored_models
from support.harness.releases import FOLDER
from takeback.control.cli.main import cli


def test_every_field_that_a_release_has_stored_is_still_there():
    """If only a class was renamed, rename it in the release's list."""
    today = list(stored_models())
    recorded = [line.split(": ") for path in FOLDER.glob("*-fields.txt") for line in path.read_text().splitlines()]
    assert len(recorded) > 100
    lost = [
        (name, fields)
        for name, fields in recorded
        if not any(name == other and set(fields.split()) <= has for other, has in today)
    ]
    assert lost == []


def test_init_installs_the_same_commands_as_every_release(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CONFIG_HOME", "GEMINI_CLI_HOME", "TAKEBACK_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    project = tmp_path / "project"
    project.mkdir()
    monkeypatch.chdir(project)
    assert CliRunner().invoke(cli, ["init", "--agent", "gemini"]).exit_code == 0

    settings = json.loads((project / ".gemini/settings.json").read_text())
    hook = Path(takeback.supervision.__file__).parent / "attached/hook.py"
    words = shlex.split(settings["hooks"]["BeforeTool"][0]["hooks"][0]["command"])
    assert words[1:8] == ["-I", "-S", str(hook), str(tmp_path / "TAKEBACK_HOME"), str(project), "gemini", "BeforeTool"]
    assert settings["mcpServers"]["takeback"]["args"] == ["-P", "-m", "takeback.control.cli", "mcp"]


@pytest.mark.parametrize(
    "module",
    [
        "takeback.control.cli.__main__",  # In users' MCP settings.
        "takeback.supervision.attached.hook",  # In users' hook settings.
        "takeback.supervision.hook",  # A running agent executes it by its path.
        "takeback.supervision.supervisor",  # Live processes are recognised by these two.
        "takeback.supervision.agent_supervisor",
    ],
)
def test_a_module_that_is_named_outside_takeback_stays_where_it_is(module):
    assert importlib.util.find_spec(module)
