"""Write docs/cli-reference.md from the commands' own help. Run it after you change a command or its help."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from takeback.control.cli.main import SECTIONS, cli

PAGE = Path(__file__).with_name("cli-reference.md")

_INTRODUCTION = """\
<!-- Generated from the commands' help by docs/cli_reference.py. Edit the help, and run that script. -->

# Command reference

This page has every command, as `takeback COMMAND --help` describes it. [Command line](cli.md) explains what the
commands have in common: which run they mean, and their exit statuses."""

_CODE = re.compile(r"(`[^`]*`)|(?<![\w-])(--[a-z][a-z-]*|\[[a-z]+\]|\{\w+\}|\b[A-Z]+_[A-Z_]+\b)")


def render() -> str:
    blocks = [_INTRODUCTION, _index(), *_common_options()]
    for title, commands in SECTIONS.items():
        blocks.append(f"## {title}")
        for command in commands:
            blocks += _described(command)
    return "\n\n".join(blocks) + "\n"


def _index() -> str:
    rows = [
        (title, ", ".join(f"[`{command.name}`](#{command.name})" for command in commands))
        for title, commands in SECTIONS.items()
    ]
    return _table(("section", "commands"), rows)


def _common_options() -> Iterator[str]:
    yield "## Options of every command"
    yield "`--json` prints the result as JSON, and follows the command's name. These may stand before or after it:"
    yield _options([option for option in cli.params if option.name != "version"], click.Context(cli))


def _described(command: click.Command) -> Iterator[str]:
    context = click.Context(command)
    yield f"### {command.name}"
    yield f"```text\n{' '.join(['takeback', str(command.name), *command.collect_usage_pieces(context)])}\n```"
    yield _markdown(inspect.cleandoc(command.help or ""))
    options = (each for each in command.params if isinstance(each, click.Option))
    own: list[click.Parameter] = [option for option in options if not option.hidden and option.name != "as_json"]
    if own:
        yield _options(own, context)
    examples = inspect.cleandoc((command.epilog or "").partition("Examples:")[2])
    if examples:
        yield f"```sh\n{examples}\n```"


def _options(options: list[click.Parameter], context: click.Context) -> str:
    records = filter(None, (option.get_help_record(context) for option in options))
    return _table(("option", "meaning"), [(f"`{flags}`", _markdown(" ".join(text.split()))) for flags, text in records])


def _table(heading: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in [heading, ("---", "---"), *rows])
    return "\n".join(f"| {line} |" for line in lines)


def _markdown(text: str) -> str:
    """Set flags, variables and the tables of settings as code."""
    return _CODE.sub(lambda found: found[1] or f"`{found[2]}`", text)


if __name__ == "__main__":
    PAGE.write_text(render())
