"""The commands in the docs and in `--help` are ones that takeback takes."""

import re
import shlex

from click.testing import CliRunner

from support.paths import ROOT
from takeback.control.cli.main import cli

PAGES = [ROOT / "README.md", ROOT / "deploy/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands_in(text):
    for line in re.findall(r"^ *(?:\w+=\S+ )*takeback ([a-z].*)", text.replace("\\\n", ""), re.MULTILINE):
        yield shlex.split(re.split(r" (?:&&?|\||>) ?", line)[0], comments=True)


def test_every_command_that_is_shown_parses():
    blocks = [block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)]
    shown = [words for text in blocks + [each.epilog for each in cli.commands.values()] for words in commands_in(text)]
    assert len(shown) > 2 * len(cli.commands)
    for name, *arguments in shown:
        cli.commands[name].make_context(name, arguments)


def test_the_table_of_commands_has_them_all_and_only_flags_that_they_take():
    table = (ROOT / "docs/cli.md").read_text().partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?`) \|", table, re.MULTILINE)
    usages = [usage for cell in cells for usage in re.findall(r"`(.*?)`", cell)]
    assert {usage.split()[0] for usage in usages} == cli.commands.keys()
    for usage in usages:
        flags = {flag for each in cli.commands[usage.split()[0]].params for flag in each.opts + each.secondary_opts}
        assert set(re.findall(r"--[a-z-]+", usage)) <= flags, usage


def test_no_summary_in_the_help_is_cut_off():
    summaries = CliRunner().invoke(cli, ["--help"]).output.partition("\nStart:")[2]
    assert "rollback" in summaries and not re.findall(r".*\.\.\.$", summaries, re.MULTILINE)


def test_nothing_tells_anybody_to_install_the_name_from_pypi():
    sources = [path for folder in (ROOT / "src/takeback").iterdir() for path in folder.glob("**/*.py")]
    by_name = re.compile(r"""(?:pipx?|uv tool) install (?:--\S+ )*['"]?takeback""")
    assert not [path for path in [*PAGES, *sources, *ROOT.glob("examples/*.py")] if by_name.search(path.read_text())]
