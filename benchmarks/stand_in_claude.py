"""Stands in for Claude Code: it prints that program's events and runs the hooks that it is given, but has no model.

Its prompt is the path of a socket, on which the benchmark says what to do next.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

SESSION = "00000000-0000-4000-8000-000000000000"
BLOCK = 10**6


def emit(**event: object) -> None:
    print(json.dumps({**event, "session_id": SESSION}), flush=True)


def hook(event: str, **payload: object) -> float:
    settings = json.loads(Path(sys.argv[sys.argv.index("--settings") + 1]).read_text())
    command = settings["hooks"][event][-1]["hooks"][0]["command"]
    text = json.dumps({**payload, "session_id": SESSION, "hook_event_name": event})
    started = time.perf_counter()
    subprocess.run(command, shell=True, input=text, text=True, capture_output=True, check=True)
    return time.perf_counter() - started


def edit(path: str) -> float:
    """Returns how long the two hooks took."""
    call, arguments = f"toolu_{time.time_ns()}", {"file_path": path}
    emit(type="assistant", message={"content": [{"type": "tool_use", "id": call, "name": "Edit", "input": arguments}]})
    before = hook("PreToolUse", tool_name="Edit", tool_use_id=call, tool_input=arguments)
    with open(path, "a") as file:
        file.write(f"# {call}\n")
    after = hook("PostToolUse", tool_name="Edit", tool_use_id=call, tool_input=arguments)
    emit(type="user", message={"content": [{"type": "tool_result", "tool_use_id": call, "content": "Edited."}]})
    return before + after


def say(size: int, as_lines: bool) -> None:
    line = json.dumps({"type": "assistant", "message": {"content": [{"type": "text", "text": "word " * 186}]}}) + "\n"
    block = line * (BLOCK // len(line)) if as_lines else "x" * BLOCK
    for _ in range(size // BLOCK):
        sys.stdout.write(block)
    print(flush=True)


def main() -> None:
    link = socket.socket(socket.AF_UNIX)
    link.connect(sys.stdin.read().strip())
    emit(type="system", subtype="init")
    hook("UserPromptSubmit")
    with link, link.makefile("r") as orders:
        for order in orders:
            name, *arguments = json.loads(order)
            answer = {"edit": edit, "say": say, "supervisor": os.getppid}[name](*arguments)
            link.sendall(json.dumps(answer).encode() + b"\n")
    emit(type="result", subtype="success", is_error=False)


if __name__ == "__main__":
    main()
