"""Running a command as an action of its own."""

import os
import subprocess
from collections.abc import Sequence
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.contract.secrets.names import secrets_in
from takeback.effects.base.recorder import Ending, OpenEffect, current
from takeback.effects.commands import outward
from takeback.effects.commands.command import Command
from takeback.effects.commands.known import UNSEEN
from takeback.effects.commands.undo import UndoCommand
from takeback.store.runs.outward_notes import OWN_COMMAND, hash_of
from takeback.store.system.tracer_requests import ask_tracer

Words = Sequence[str | os.PathLike[str]]


def run(
    command: Words,
    *,
    undo: Words | None = None,
    cwd: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    **options: Any,
) -> "subprocess.CompletedProcess[Any]":
    """Run a command as `subprocess.run` does, but journal it first.

    To take it back, `undo` is run in the same folder.
    """
    words = _words(command, "command")
    undo_words = None if undo is None else _words(undo, "undo command")
    if options.get("shell"):
        raise _bad('shell=True is not taken. Say so in the words: ["sh", "-c", line].')
    is_valid_timeout = isinstance(timeout, int | float) and 0 < timeout < 2e6
    if timeout is not None and not is_valid_timeout:
        raise _bad("timeout must be a number of seconds, above zero and below 2,000,000.")
    recorder = current()
    if recorder is None:
        return subprocess.run(words, cwd=cwd, timeout=timeout, **options)
    recorder.check_gate()
    given = os.environ if options.get("env") is None else options["env"]
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    secrets = sorted({*recorder.vault.secrets(), *secrets_in(environment)}, key=len, reverse=True)
    stdin = UNSEEN if options.get("stdin") not in (None, subprocess.DEVNULL) else _as_text(options.get("input"))
    unprotected = outward.unprotected_in(recorder.run.log.state()) if recorder.run else ""
    effect = Command(
        line=outward.shown(words, secrets),
        folder=os.path.realpath(cwd or os.curdir),
        outward=next((why for _, why in outward.in_words(words, stdin, unprotected)), None),
    )
    if undo_words:
        effect.undo = UndoCommand.keep(recorder, outward.shown(undo_words, secrets), undo_words, environment, timeout)
    entry = recorder.begin(effect, f"Run {effect.line}")
    if recorder.run and (effect.undo or effect.outward):  # This action answers for all that the command does.
        ask_tracer(OWN_COMMAND, key=recorder.run.key, words=hash_of(words))
    try:
        done = subprocess.run(words, cwd=cwd, timeout=timeout, **options)
    except subprocess.CalledProcessError as error:
        _end(entry, effect, error.returncode)
        raise
    except BaseException as error:
        if isinstance(error, OSError) and error.filename is not None:  # The program or the folder: it never started.
            entry.nothing_changed()
        else:
            _end(entry, effect, None)
        raise
    _end(entry, effect, done.returncode)
    return done


def _end(entry: OpenEffect, effect: Command, status: int | None) -> None:
    effect.status = status
    outcome: Ending = "unknown" if status is None else "failed" if status else "ok"
    if effect.undo or effect.outward:
        entry.end(outcome, effect)
    else:
        entry.only_audit(outcome, effect)


def _words(given: object, what: str) -> list[str]:
    if not isinstance(given, list | tuple) or not given:
        raise _bad(f'The {what} must be a list of words, such as ["git", "status"]. For a shell: ["sh", "-c", line].')
    if not all(isinstance(word, str | os.PathLike) for word in given):
        raise _bad(f"Each word of the {what} must be a string or a path.")
    words = [os.fsdecode(word) for word in given]
    if not words[0] or any("\0" in word for word in words):
        raise _bad(f"The {what} names no program, or has a NUL character, which cannot be passed to one.")
    return words


def _as_text(stdin: object) -> str:
    return stdin.decode(errors="replace") if isinstance(stdin, bytes) else stdin if isinstance(stdin, str) else ""


def _bad(why: str) -> TakebackError:
    return TakebackError("bad_command", f"Nothing was run. {why}")
