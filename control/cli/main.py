"""The entry point. Each command imports what it needs when it runs, so that `--help` stays instant."""

import gc
import os
import sys
from contextlib import suppress

from takeback.control import cli_extra

cli_extra.exit_if_missing()

# ruff: noqa: E402
import click

from takeback import __version__
from takeback.control.cli.commands import (
    approve_reject,
    backup_restore,
    cancel_close,
    checkpoint,
    console,
    demo,
    diff,
    doctor,
    events_output,
    export,
    gc_verify,
    init,
    log,
    ls,
    mcp,
    message,
    retry_resume,
    revert,
    run,
    status,
    takeover,
    track,
    up_down,
    worker,
    workspace,
)
from takeback.control.cli.options import connection_options, examples, usage_errors_as_json

SECTIONS: dict[str, list[click.Command]] = {
    "Start": [run.run, checkpoint.checkpoint, track.track, track.untrack, demo.demo],
    "Inspect": [ls.ls, status.status, log.log, diff.diff, events_output.events, events_output.output, console.console],
    "Take back": [revert.undo, revert.rollback, revert.redo, export.export],
    "Continue or end": [
        retry_resume.retry,
        takeover.takeover,
        workspace.workspace,
        takeover.handle,
        takeover.hand_back,
        retry_resume.resume,
        approve_reject.approve,
        approve_reject.reject,
        message.message,
        cancel_close.cancel,
        cancel_close.close,
    ],
    "Set up and maintain": [
        init.init,
        up_down.up,
        up_down.down,
        worker.worker,
        mcp.mcp,
        doctor.doctor,
        gc_verify.verify,
        gc_verify.gc,
        backup_restore.backup,
        backup_restore.restore,
    ],
}


class SectionedGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with usage_errors_as_json():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with usage_errors_as_json():
            return super().invoke(ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:<10}", each.get_short_help_str(66)) for each in commands])


@click.group(
    cls=SectionedGroup,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=examples(
        "takeback run -- ./migrate.sh    run a command, protected",
        'takeback run --agent claude "Fix the tests"',
        "takeback diff                   see what it changed",
        "takeback rollback               take it all back",
    )
    + '\n\nShell completion: eval "$(_TAKEBACK_COMPLETE=bash_source takeback)" (or zsh_source, fish_source).'
    + "\n\nExit status: 0 done; 1 refused or failed; 2 usage; 3 done, but something is stuck.",
)
@click.version_option(__version__, prog_name="takeback")
@connection_options(hidden=False)
def cli() -> None:
    """Run a command or a coding agent, and take back what it did.

    Each run is a Temporal workflow. Unless you configure a Temporal server, an embedded one and a worker start
    on first use. The connection options below may also follow a command's name.
    """


def main() -> None:
    gc.set_threshold(100_000)  # Most of a command's time is imports, which make no garbage.
    for fd in (0, 1, 2):
        try:
            os.fstat(fd)
        except OSError:  # Closed, so the next file to be opened would be taken for it.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    status = 0
    try:
        cli(prog_name="takeback")
    except SystemExit as exit:
        status = exit.code if isinstance(exit.code, int) else 1
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    # Tearing the interpreter down is slow, and races with the threads of Temporal's client.
    os._exit(status)
