"""Reads from a command line which refs and settings it tells git to write. Git records no author for most of them."""

import os
import re
from collections.abc import Iterable

from takeback.effects.files.git.config import Key

_GIT = re.compile(r"\bgit(?:\s+(?:-[cC]\s+\S+|--\S+))*\s+([a-z-]+)([^;&|\n]*)")
_WORD = re.compile(r"""[^\s"'()`]+""")
_WRITING_REFS = {"refs/heads/": "branch", "refs/tags/": "tag"}
_TAKES_SEVERAL = re.compile(r"-[a-zA-Z]*[dDmMcCFu]|--(delete|move|copy|message|file)")
"""After these options, a name that is written need not come first."""
_WRITING_SECTIONS = {
    "submodule": (b"submodule",),
    "lfs": (b"lfs", b"filter"),
    "sparse-checkout": (b"extensions",),
    "maintenance": (b"maintenance",),
}


class GitCommands:
    def __init__(self, command_lines: Iterable[str]) -> None:
        lines = list(filter(None, command_lines))
        self.are_known = bool(lines)
        self._commands = [(verb, _WORD.findall(rest)) for line in lines for verb, rest in _GIT.findall(line)]

    def name_ref(self, ref: str) -> bool:
        for verb, words in self._commands:
            names = [word for word in words if not word.startswith("-")]
            names = names if any(map(_TAKES_SEVERAL.match, words)) else names[:1]
            if verb in ("update-ref", "symbolic-ref") and ref in names:
                return True
            only_reads = names[:1] in (["show"], ["list"])
            if verb in ("notes", "replace") and ref.startswith(f"refs/{verb}/") and not only_reads:
                return True
            if any(verb == its and prefix + name == ref for prefix, its in _WRITING_REFS.items() for name in names):
                return True
        return False

    def name_setting(self, key: Key) -> bool:
        (kind, subsection), name = key
        dotted = os.fsdecode(b".".join(filter(None, (kind, subsection, name)))).lower()
        for verb, words in self._commands:
            # With no value after it, a key is only read.
            if verb == "config" and dotted in map(str.lower, words[:-1]):
                return True
            if verb in ("remote", "branch") and kind == verb.encode() and os.fsdecode(subsection) in words:
                return True
            if kind in _WRITING_SECTIONS.get(verb, ()):
                return True
        return False
