"""Recognises takeback's own code among a run's processes."""

import os

from takeback.supervision.tracer.observer import TracedProcess, TracedProgram

PROGRAM, LIBRARY = "program", "library"
"""One of takeback's own programs, and somebody's program that journals through takeback."""
_ROLE = "takeback's role"
_UNDER_PROGRAM = "under takeback"
_PYTHON_OPTIONS_WITH_VALUE = ("-W", "-X")


def role_of(process: TracedProcess) -> str | None:
    role: str | None = process.notes.get(_ROLE)
    return role


def note_program(process: TracedProcess, program: TracedProgram) -> None:
    """Note what a process is after an exec. What it was does not count, or a nested run's command would be trusted."""
    name = os.path.basename(program.path)
    is_server = name.startswith("temporal") and _UNDER_PROGRAM in process.notes
    if name == "takeback" or is_server or (name.startswith("python") and _runs_takeback(program.argv[1:])):
        process.notes[_ROLE] = PROGRAM
        process.notes[_UNDER_PROGRAM] = True
    else:
        process.notes.pop(_ROLE, None)


def note_library(process: TracedProcess) -> None:
    process.notes.setdefault(_ROLE, LIBRARY)


def _runs_takeback(arguments: list[str]) -> bool:
    words = iter(arguments)
    for word in words:
        if word in _PYTHON_OPTIONS_WITH_VALUE:
            next(words, None)
        elif not word.startswith("-"):
            return os.path.basename(word) == "takeback"
        elif word.endswith("m"):
            return next(words, "").partition(".")[0] == "takeback"
        elif word.endswith("c"):
            break
    return False
