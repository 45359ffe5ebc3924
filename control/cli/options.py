"""The options that commands share, and the `command` decorator, which gives each a session and reports its errors."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import click

from takeback.control.operations.exit_status import BROKEN_PIPE, FAILED, INTERRUPTED

if TYPE_CHECKING:
    from takeback.control.operations.interventions import InterventionOperation
    from takeback.control.operations.session import Session

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

LONGEST_TEXT = 10**6
_FLAGS = "takeback.temporal"

# Temporal's own flags, each with the variable that it stands in for.
_CONNECTION = (
    ("--address", "TEMPORAL_ADDRESS", "HOST:PORT", "Use this Temporal server, not the embedded one."),
    ("--namespace", "TEMPORAL_NAMESPACE", "NAME", "The Temporal namespace."),
    ("--profile", "TEMPORAL_PROFILE", "NAME", "A profile in Temporal's configuration file."),
    ("--config-file", "TEMPORAL_CONFIG_FILE", "FILE", "Temporal's configuration file."),
    ("--api-key", "TEMPORAL_API_KEY", "KEY", "An API key for Temporal. It turns TLS on."),
    ("--tls", "TEMPORAL_TLS", None, "Use TLS."),
    ("--tls-ca-path", "TEMPORAL_TLS_SERVER_CA_CERT_PATH", "FILE", "The server's certificate authority."),
    ("--tls-cert-path", "TEMPORAL_TLS_CLIENT_CERT_PATH", "FILE", "The client's certificate."),
    ("--tls-key-path", "TEMPORAL_TLS_CLIENT_KEY_PATH", "FILE", "The client's private key."),
    ("--tls-server-name", "TEMPORAL_TLS_SERVER_NAME", "NAME", "The name in the server's certificate."),
    ("--codec-endpoint", "TEMPORAL_CODEC_ENDPOINT", "URL", "A codec server for payloads."),
    ("--codec-auth", "TEMPORAL_CODEC_AUTH", "HEADER", "The Authorization header for the codec server."),
)


def together(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), function)


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def connection_options(hidden: bool) -> Decorator:
    def option(flag: str, variable: str, metavar: str | None, help: str) -> Decorator:
        def keep(context: click.Context, _: click.Parameter, value: str | bool | None) -> None:
            if value:
                text = "true" if value is True else os.path.abspath(value) if metavar == "FILE" else value
                context.meta.setdefault(_FLAGS, {})[variable] = text

        shared: dict[str, Any] = {"help": help, "hidden": hidden, "callback": keep, "expose_value": False}
        return click.option(flag, metavar=metavar, **shared) if metavar else click.option(flag, is_flag=True, **shared)

    return together(*(option(*row) for row in _CONNECTION))


def _complete_run(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from itertools import islice

    from takeback.store.home import Home
    from takeback.store.runs.stored_run import runs_around

    ids = (run.spec.run_id for run in islice(runs_around(Home.locate(), os.getcwd()), 50))
    return [id for id in ids if id.startswith(typed)]


def not_empty(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
    """Refuse an empty value. An unset shell variable must not turn a narrow request into a wide one."""
    if value == "" or (isinstance(value, tuple) and "" in value):
        raise click.BadParameter("it is empty.")
    return value


def once(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
    """Refuse an option that is repeated with different values.

    It needs `multiple`, or click would silently keep only the last.
    """
    if len(set(values)) > 1:
        raise click.BadParameter("it may be given only once.")
    return next(iter(not_empty(context, parameter, values)), None)


def one_or_several(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> str | list[str] | None:
    """Return one value as a string and several as a list, as a request's `action` has them."""
    given = list(dict.fromkeys(not_empty(context, parameter, values)))
    return given if given[1:] else next(iter(given), None)


def text_of(given: str, what: str) -> str:
    """Return a prompt or a message from the command line or, for -, from standard input."""
    data = sys.stdin.buffer.read(LONGEST_TEXT + 1) if given == "-" else os.fsencode(given)
    if len(data) > LONGEST_TEXT:
        raise click.UsageError(f"The {what} is longer than 1 MB. Put it in a file, and name that.")
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    if not text.strip():
        raise click.UsageError(f"The {what} is empty.")
    return text


run_option = click.option(
    "--run",
    "run_id",
    metavar="ID",
    multiple=True,
    callback=once,
    shell_complete=_complete_run,
    help="The run's id. By default, the newest run in this folder.",
)
change_options = together(
    run_option,
    click.option("--reason", metavar="TEXT", help="Say why. The run records it with your name."),
    click.option("--no-wait", is_flag=True, help="Return as soon as the run accepts the request."),
)
selector_options = together(
    click.argument("paths", nargs=-1, metavar="[PATH]...", callback=not_empty, type=click.Path(readable=False)),
    click.option(
        "--action",
        metavar="ID",
        multiple=True,
        callback=one_or_several,
        help="Select an action, such as a2, or a range, such as a2..a5. May be repeated.",
    ),
    click.option(
        "--kind",
        metavar="KIND",
        multiple=True,
        callback=once,
        help="Select one kind of effect: files, sql, http, mail, cloud or command.",
    ),
)
follow_option = click.option("--follow", "-f", is_flag=True, help="Keep printing as more arrives.")
many_runs_options = together(
    click.option(
        "--query",
        metavar="QUERY",
        callback=not_empty,
        help="Apply to all open runs that match this Temporal visibility query.",
    ),
    click.option("--dry-run", is_flag=True, help="Show which runs this would apply to, and change nothing."),
)
replay_option = click.option(
    "--replay",
    metavar="ID",
    multiple=True,
    callback=not_empty,
    help="In a workflow: deliver a signal again that a revert would drop, such as m2. `signals` means all of them. "
    "With `timers`, the waits after the first undone step run in full. May be repeated.",
)
next_pass_option = click.option(
    "--dry-run", is_flag=True, help="Show what would run again, wait or be dropped, and change nothing."
)
if_question_option = click.option(
    "--if-question",
    metavar="ID",
    callback=not_empty,
    help="Refuse unless this question is still open. `status` shows its id.",
)


def intervention(session: "Session", options: dict[str, Any]) -> "InterventionOperation":
    """Make the operation for a command that has `change_options`, and maybe `many_runs_options`."""
    from datetime import UTC, datetime

    started = datetime.now(UTC)  # Before the imports, which take long enough for someone else to act.
    from takeback.control.operations.interventions import InterventionOperation

    if options.get("query") and options["run_id"]:
        raise click.UsageError("Give --run or --query, not both.")
    return InterventionOperation(session, started, **options)


@functools.cache
def _options_of_every_command() -> list[click.Parameter]:
    """Make `--json` and the hidden connection options, once, since making them for each command slows start-up."""
    holder = click.Command(None)
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")(holder)
    connection_options(hidden=True)(holder)
    return holder.params


def command(name: str, *shown: str, failure: int = FAILED, **settings: Any) -> Callable[..., click.Command]:
    """Declare a command, with its examples.

    Its function takes a `Session` first, may be async, and returns its exit status or None.
    """

    def build(function: Callable[..., Any]) -> click.Command:
        @functools.wraps(function)
        def callback(as_json: bool, **arguments: Any) -> None:
            from takeback.control.operations.session import Session

            context = click.get_current_context()
            session = Session(as_json, context.meta.get(_FLAGS, {}))
            context.exit(_run_and_report_errors(session, lambda: function(session, **arguments), failure))

        made: click.Command = click.command(name, epilog=examples(*shown) if shown else None, **settings)(callback)
        made.params += _options_of_every_command()
        return made

    return build


@contextmanager
def usage_errors_as_json() -> Iterator[None]:
    """With `--json`, also print a usage error in the shape of a refusal.

    Click then prints its own message, and exits with 2.
    """
    try:
        yield
    except click.UsageError as error:
        own = list(takewhile("--".__ne__, sys.argv[1:]))
        if "--json" in own:
            from takeback.contract.text import clean
            from takeback.control.output.screen import Screen

            screen = Screen(as_json=True)
            screen.uses_stderr = error.ctx is not None and error.ctx.info_name == "run"
            screen.result({"accepted": False, "code": "usage", "reason": clean(error.format_message()), "can": []})
            if screen.uses_stderr:
                raise click.exceptions.Exit(error.exit_code) from None
        raise


def _run_and_report_errors(session: "Session", work: Callable[[], Any], failure: int) -> int:
    from takeback.contract.errors import explain

    try:
        result = work()
        if inspect.iscoroutine(result):
            import asyncio

            result = asyncio.run(result)
        return result or 0
    except (KeyboardInterrupt, click.Abort):
        return INTERRUPTED
    except BrokenPipeError:
        return BROKEN_PIPE
    except click.ClickException:
        raise
    except Exception as error:
        if os.environ.get("TAKEBACK_DEBUG"):
            raise
        session.screen.error(session.root_cause(explain(error)))
        return failure
