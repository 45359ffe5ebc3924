"""Keeps a run's processes from deleting, renaming or overwriting the store and takeback's installation.

It guards against mistakes, such as `rm -rf ~`. It is no defence against a program that sets out to get past it.
"""

import errno
import os
import re
from functools import cached_property
from typing import Any

from takeback.store.system.installation import Installation, links_on_the_way
from takeback.store.system.store_users import USES_STORE, real_folders_of
from takeback.supervision.tracer import own_code
from takeback.supervision.tracer.observer import ChangingCall, Observer, TracedProcess, TracedProgram, WatchedLaunch

_MOVES = ("rename", "exchange")
_AGENTS_FOLDER = r"store/runs/\w+/agents/\w"
"""An adapter gives its agent a home there."""
_LASTING = r"store/(?:packs|runs|ids|workspaces|projects|conversations|format\.json)(?:/|$)|services(?:/|$)"
_PASSING = r"(?:/\.[^/]*\.tmp|-journal|/reverting|/unstarted\.json)$|store/runs/\w+/(?:sqlite|messages)/"
_TOLD = "told of the guard"


class StoreGuard(Observer):
    def __init__(self, watched: WatchedLaunch) -> None:
        super().__init__(watched)
        self._names = real_folders_of(watched.home)
        # The programs that takeback has fetched, such as Temporal's server, are guarded in the same way.
        self._names[f"{os.path.realpath(_users_folder('XDG_CACHE_HOME', '~/.cache'))}/"] = "downloads/"
        self._folders = tuple(self._names)

    def after_exec(self, process: TracedProcess, program: TracedProgram) -> None:
        own_code.note_program(process, program)

    def asked(self, process: TracedProcess, topic: str, fields: dict[str, Any]) -> int | None:
        if topic != USES_STORE:
            return None
        own_code.note_library(process)
        return 0

    def refuse_change(self, call: ChangingCall) -> int | None:
        if call.kind in _MOVES and call.source:
            what = self._harmed_by_move(call, call.source)
        elif call.before is None or call.name == "utimes":
            return None
        else:
            what = self._harmed(call, call.path, call.kind == "delete" or bool(call.flags & os.O_TRUNC))
        if what is None or own_code.role_of(call.process) == own_code.PROGRAM:
            return None
        if call.process.notes.get(_TOLD) != call.process.pid:
            call.process.notes[_TOLD] = call.process.pid
            call.process.say(f"takeback: a run may not delete, rename or overwrite {what}, which its rollback needs.")
        return errno.EPERM

    def _harmed_by_move(self, call: ChangingCall, source: str) -> str | None:
        for path in (source, call.path)[: 1 + (call.kind == "exchange")]:
            if any(folder.startswith(f"{path}/") for folder in (*self._folders, *self._links)):
                return "takeback's store"
            if self._installation.lies_under(path):
                return "takeback's installation"
        return self._harmed(call, source, True) or (self._harmed(call, call.path, False) if call.before else None)

    def _harmed(self, call: ChangingCall, path: str, is_destroyed: bool) -> str | None:
        """Name what a change of an existing path would harm."""
        if f"{path}/".startswith(self._folders):
            folder = next(each for each in self._folders if f"{path}/".startswith(each))
            name = self._names[folder] + path[len(folder) :]
            if re.match(_AGENTS_FOLDER, name):
                return None
            # Takeback's code in somebody's program appends and replaces. The rest of that program may do anything.
            is_journaling = not (is_destroyed and re.match(_LASTING, name) and not re.search(_PASSING, name))
            if is_journaling and own_code.role_of(call.process) == own_code.LIBRARY:
                return None
            return "takeback's store"
        if path in self._links:
            return "takeback's store"
        return "takeback's installation" if self._installation.has(path) else None

    @cached_property
    def _installation(self) -> Installation:
        return Installation(self.watched.workspace)

    @cached_property
    def _links(self) -> set[str]:
        """The symbolic links by which a later command finds the store."""
        spellings = os.environ.get("TAKEBACK_HOME"), _users_folder("XDG_STATE_HOME", "~/.local/state")
        paths = (os.path.expanduser(each) for each in spellings if each)
        return {
            link for path in paths if os.path.realpath(path) == self.watched.home for link in links_on_the_way(path)
        }


def _users_folder(variable: str, default: str) -> str:
    return os.path.join(os.environ.get(variable) or os.path.expanduser(default), "takeback")
