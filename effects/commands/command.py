"""The effects of commands: one that takeback ran, and an outward one that it saw in a shell line."""

from collections.abc import Iterable, Sequence
from functools import partial

from takeback.effects.base.context import Site
from takeback.effects.base.effect import Effect, Stuck
from takeback.effects.commands.undo import UndoCommand, request_of

_NO_UNDO = "It has no undo command, so nothing is run. What it did outside the workspace was not watched."


class Command(Effect):
    kind = "command"
    needs_store = True

    line: str
    """Redacted."""
    folder: str
    undo: UndoCommand | None = None
    outward: str | None = None
    status: int | None = None

    @property
    def summary(self) -> str:
        undo = f"undo: {self.undo.line}" if self.undo else self.outward or "audited only, with no undo command"
        return f"{_ending(self.status).capitalize()}, in {self.folder}; {undo}"

    @property
    def irreversible(self) -> str | None:
        return None if self.undo else self.outward

    @property
    def writes_files(self) -> bool:
        return self.undo is not None

    def describe(self, site: Site) -> Iterable[str]:
        return [f"+$ {self.line}", self.summary]

    def check(self, site: Site) -> Sequence[str]:
        if self.undo is None:
            return [_NO_UNDO]
        self._refuse_if_outcome_unknown(site, self.undo)
        return [self.undo.check(site, self.folder)]

    def revert(self, site: Site) -> str:
        if self.undo is None:
            return _NO_UNDO
        self._refuse_if_outcome_unknown(site, self.undo)
        undo = partial(self.undo.run, site, self.folder)
        if site.recorder.run is None:
            return undo()
        from takeback.effects.commands.workspace_protection import run_protected

        return run_protected(site.recorder.run, site.folder / f"undo-{request_of(site)}", undo)

    def _refuse_if_outcome_unknown(self, site: Site, undo: UndoCommand) -> None:
        """Raise `Stuck` if the command did not succeed, unless it is forced.

        `mkdir` fails where the folder is someone else's, and `rm -r` would then remove it.
        """
        may_run = self.status == 0 or site.force or undo.was_started(site)
        if not may_run:
            raise Stuck(
                f"How much it did is not known ({_ending(self.status)}), so its undo command might take back "
                f"what it never did. --force runs it: {undo.line}"
            )


def _ending(status: int | None) -> str:
    if status is None:
        return "not seen to end"
    return f"exit status {status}" if status >= 0 else f"killed by signal {-status}"


class Outward(Effect):
    """An irreversible command that was seen in a shell line, or seen to start.

    Its fields are written by `outward_journal`.
    """

    kind = "command.outward"

    line: str
    why: str
    started: bool = False
    status: int | None = None

    @property
    def summary(self) -> str:
        return self.why

    @property
    def irreversible(self) -> str:
        return self.why

    def describe(self, site: Site) -> Iterable[str]:
        if not self.started:
            return [f"+$ {self.line}", "It was about to run. Whether it succeeded is not known."]
        return [f"+$ {self.line}", f"It was started: {_ending(self.status)}."]

    def check(self, site: Site) -> Sequence[str]:
        raise Stuck(self.why)

    def revert(self, site: Site) -> None:
        raise Stuck(self.why)
