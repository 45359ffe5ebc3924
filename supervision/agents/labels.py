"""The labels of tool calls, which read the same whichever agent made them."""

import os

from takeback.effects.describe import relative

_LONGEST = 1000


def of_command(command: str) -> str:
    return f"Run {' '.join(command[:_LONGEST].split())}"


def shell_line(arguments: object) -> str:
    command = arguments.get("command") if isinstance(arguments, dict) else None
    return command if isinstance(command, str) else ""


def of_file(verb: str, path: str, cwd: str) -> str:
    """Such as `Edit src/app.py`."""
    return f"{verb} {relative(os.path.normpath(os.path.join(cwd, path[:_LONGEST])), cwd)}"


def of_tool(tool: str, arguments: object) -> str:
    """For any other: its name, and the first text among its arguments."""
    values = arguments.values() if isinstance(arguments, dict) else [arguments]
    first = next((value for value in values if isinstance(value, str)), "")
    return " ".join([tool, *first[:_LONGEST].split()])
