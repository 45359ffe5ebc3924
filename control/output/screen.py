"""`Screen`, through which the command line prints everything.

Text is never markup, and never reaches a terminal as control codes.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, TextIO

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable, size_text

if TYPE_CHECKING:
    from rich.console import Console

    from takeback.store.snapshots.capture import Progress

Segment = str | tuple[str, str]
"""Text, or text with a style."""

_QUIET_FOR = 0.4


class Screen:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.uses_stderr = False
        """Standard output belongs to a command, so even results go to standard error."""
        self.run_id: str | None = None
        """The run that a refusal is about."""
        self._consoles: dict[bool, Console] = {}

    def line(self, *segments: Segment) -> None:
        """Print a line of the result, unless there is `--json`."""
        if not self.as_json:
            self._write(self.uses_stderr, segments)

    def note(self, *segments: Segment) -> None:
        """Print a remark to standard error, unless there is `--json`."""
        if not self.as_json:
            self._write(True, segments)

    def warn(self, text: str) -> None:
        self.note(("warning: ", "yellow"), text)

    def result(self, value: object) -> None:
        if self.as_json:
            print(json.dumps(value), file=sys.stderr if self.uses_stderr else sys.stdout, flush=True)

    def error(self, error: TakebackError) -> None:
        self.result({"accepted": False, "code": error.code, "reason": error.reason, "can": error.can})
        if self.as_json and self.uses_stderr:
            return
        self._write(True, [("error: ", "bold red"), error.reason, (f" [{error.code}]", "dim")])
        if error.can:
            self._write(
                True,
                [
                    f"Valid now for run {self.run_id}: " if self.run_id else "Valid now: ",
                    (", ".join(error.can), "bold"),
                ],
            )

    @property
    def can_ask(self) -> bool:
        return not self.as_json and os.isatty(0) and os.isatty(2)

    def confirm(self, question: str) -> None:
        import click

        # Under asyncio, Ctrl-C would only be noted, while the prompt went on waiting.
        earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            agreed = click.confirm(printable(question), err=True)
        finally:
            signal.signal(signal.SIGINT, earlier)
        if not agreed:
            raise TakebackError("declined", "Nothing was changed.")

    @contextmanager
    def progress(self) -> Iterator["Progress"]:
        """Yield a callback that draws a progress bar, but only on a terminal and once the work has turned out to be
        long.
        """
        started = 0.0
        bar = None

        def report(phase: str, done: int, total: int | None) -> None:
            nonlocal started, bar
            started = started or time.monotonic()
            if bar is None:
                if time.monotonic() - started < _QUIET_FOR:
                    return
                from rich.progress import BarColumn, Progress, TextColumn

                columns = (TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[amount]}"))
                bar = Progress(*columns, console=self._console(True), transient=True)
                bar.add_task(phase, total=None, amount="")
                bar.start()
            amount = f"{size_text(done)} of {size_text(total)}" if total else f"{done:,} files"
            bar.update(bar.task_ids[0], description=phase, completed=done, total=total, amount=amount)

        try:
            yield report if os.isatty(2) and not self.as_json else lambda *_: None
        finally:
            if bar:
                bar.stop()

    def waiting(self, text: str) -> AbstractContextManager[object]:
        return self._console(True).status(text) if os.isatty(2) and self._is_styled(sys.stderr) else nullcontext()

    @contextmanager
    def ticker(self) -> Iterator[Callable[[str], None]]:
        """Yield a function that rewrites one line, on a terminal only. An empty text takes the line away."""
        status = None

        def tick(text: str) -> None:
            nonlocal status
            if text and status:
                status.update(text)
            elif text and self._is_styled(sys.stderr) and os.isatty(2):
                status = self._console(True).status(text, refresh_per_second=2)
                status.start()
            elif status:
                status.stop()
                status = None

        try:
            yield tick
        finally:
            tick("")

    def _is_styled(self, stream: TextIO) -> bool:
        wanted = stream.isatty() or bool(os.environ.get("FORCE_COLOR"))
        return wanted and not (self.as_json or os.environ.get("NO_COLOR"))

    def _write(self, to_errors: bool, segments: "tuple[Segment, ...] | list[Segment]") -> None:
        styled = [(segment, "") if isinstance(segment, str) else segment for segment in segments]
        safe = [(printable(text, keep="\t"), style) for text, style in styled]
        stream = sys.stderr if to_errors else sys.stdout
        if self._is_styled(stream):
            from rich.text import Text

            self._console(to_errors).print(Text.assemble(*safe), soft_wrap=True)
        else:
            text = "".join(text for text, _ in safe)
            print(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream, flush=True)

    def _console(self, to_errors: bool) -> "Console":
        if to_errors not in self._consoles:
            from rich.console import Console

            self._consoles[to_errors] = Console(stderr=to_errors, highlight=False)
        return self._consoles[to_errors]
