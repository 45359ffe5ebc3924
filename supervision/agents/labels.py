"""Label tool calls, so that they read the same whichever agent made them."""

import os
import re

from takeback.effects.files.paths import relative

MOST_PATCH_HEADINGS = 1_000_000
_LONGEST = 1000
_LONGEST_PATH = 4096
"""No file can be opened by a longer one."""
_PATCHED_FILE = re.compile(r"^\*\*\* (?:(Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)


def patched_files(patch: str) -> list[tuple[str, str]]:
    """List a patch's files, each with what the patch does to it: add, update or delete."""
    return [(kind.lower(), path.strip()) for kind, path in _named_in(patch) if kind]


def _named_in(patch: str) -> list[tuple[str, str]]:
    """Return each file's heading. A ValueError refuses a patch with more than can be looked up in good time."""
    named = []
    size = 0
    for found in _PATCHED_FILE.finditer(patch):
        size += len(found[0])
        if size > MOST_PATCH_HEADINGS:
            raise ValueError(f"the names of a patch's files come to more than {MOST_PATCH_HEADINGS:,} characters")
        named.append((found[1] or "", found[2]))
    return named


def of_command(command: str) -> str:
    return f"Run {' '.join(command[:_LONGEST].split())}"


def shell_line(arguments: object) -> str:
    command = arguments.get("command") if isinstance(arguments, dict) else None
    return command if isinstance(command, str) else ""


def written_paths(arguments: object, cwd: str) -> tuple[str, ...]:
    """Return the files that an editing tool's call names, in any agent's spelling."""
    given = arguments if isinstance(arguments, dict) else {}
    paths = [given.get(key) for key in ("file_path", "notebook_path", "filePath")]
    for patch in (given.get("command"), given.get("patchText")):
        paths += [path for _, path in _named_in(patch)] if isinstance(patch, str) else []
    named = (path.strip() for path in paths if isinstance(path, str) and "\0" not in path)
    return tuple(os.path.join(cwd, os.path.expanduser(path)) for path in named if 0 < len(path) <= _LONGEST_PATH)


def of_file(verb: str, path: str, cwd: str) -> str:
    """Label a call on one file, such as `Edit src/app.py`."""
    return f"{verb} {relative(os.path.normpath(os.path.join(cwd, path[:_LONGEST])), cwd)}"


def of_tool(tool: str, arguments: object) -> str:
    """Label any other call, by its tool and the first text among its arguments."""
    values = arguments.values() if isinstance(arguments, dict) else [arguments]
    first = next((value for value in values if isinstance(value, str)), "")
    return " ".join([tool, *first[:_LONGEST].split()])
