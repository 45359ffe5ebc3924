"""Journaling outward commands: well-known ones that reach other people, or change a database that has no snapshot.

Hooks wait for this, so it loads little. `unprotected` names such databases, and is empty if there is none.
"""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace

from takeback.contract.secrets.names import secrets_in
from takeback.contract.text import clean, some
from takeback.effects.commands.search import Finding, may_be_outward, search
from takeback.effects.tracking import outward_journal
from takeback.store.runs import effect_log
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun

__all__ = ["note"]

LONGEST_LINE = 1 << 20
_READ_IN_PLACE = 4096
_UNREAD = "It is too long or too intricate to be read, so it may hold a command that reaches other people."
_SHOWN = 2000


def note(run: StoredRun, log: LogTransaction, command_line: str) -> None:
    """Journal each outward command in a shell line that is about to run, unless the tracer will see it."""
    _note(run, log, in_line(command_line, unprotected_in(log.state)))


def note_words(run: StoredRun, log: LogTransaction, words: Sequence[str]) -> None:
    _note(run, log, in_words(words, "", unprotected_in(log.state)))


def unprotected_in(state: LogState) -> str:
    return some(each["name"] for each in state.unprotected_databases or ())


def _note(run: StoredRun, log: LogTransaction, found: list[Finding]) -> None:
    if (run.spec.settings.watch if run.attached else log.state.watch) == "processes" and found:
        # The tracer sees what really starts. It cannot read a client's input, nor wait until another machine knows.
        # And in a conversation, a command may yet start without one.
        traced = [each for each in found if not _writes_by_its_input(each[0], unprotected_in(log.state))]
        if log.state.guard or run.attached:
            outward_journal.announce(log, [why for _, why in traced])
        else:
            found = [each for each in found if each not in traced]
    if not found:
        return
    from takeback.store.secrets.run_secrets import secrets_in_store

    secrets = [*secrets_in_store(run), *secrets_in(os.environ)]
    for line, why in {shown(words, secrets): why for words, why in found}.items():
        effect_log.end(log, replace(outward_journal.begin_command(log, line, why), outcome="unknown"))


def _writes_by_its_input(words: list[str], unprotected: str) -> bool:
    from takeback.effects.commands.known_database import CLIENTS

    return os.path.basename(words[0]) in CLIENTS and not search(words, "", unprotected)


def shown(words: Sequence[str], secrets: list[str]) -> str:
    """Join a command's words for display, redacted.

    Each is redacted by itself first, because quoting may change how a secret is spelled.
    """
    return clean(shlex.join(clean(word, _SHOWN, secrets) for word in words[:_SHOWN]), _SHOWN)


def in_line(line: str, unprotected: str = "") -> list[Finding]:
    return in_words(["eval", line], "", unprotected)


def in_words(words: Sequence[str], stdin: str = "", unprotected: str = "") -> list[Finding]:
    """Return the outward commands that these words run. What cannot be read within the limits may be one."""
    size = sum(map(len, words)) + len(words) + len(stdin)
    if size <= _READ_IN_PLACE:
        return search(words, stdin, unprotected)
    found = None
    if size <= LONGEST_LINE:
        if not may_be_outward(" ".join([*words, stdin]), unprotected):
            return []
        from takeback.effects.commands.limited_search import search_in_subprocess

        found = search_in_subprocess(words, stdin, unprotected)
    return [([word[:_SHOWN] for word in words[:_SHOWN]], _UNREAD)] if found is None else found
