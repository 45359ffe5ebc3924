"""Starts one of Claude Code's shell commands again under a tracer: `watched_shell.py HOME SOCKET SHELL SCRIPT`.

The shell itself turns into this program, by lines that Claude Code runs before each command, and this turns into the
shell again. Whatever goes wrong in between, the command runs. It is run as a file, and imports takeback only then.
"""

import _socket
import os
import signal
import sys

EVENT = "ShellStarted"
STARTED_AGAIN = "TAKEBACK_SHELL"
"""The variable with the pid of the shell that has been through this."""
TIMEOUT = 570.0


def run_to_watch_for(socket: str) -> str:
    """Ask the listener for the key, the folder and the workspace of the run for which to trace, if any."""
    folder = os.open(os.path.dirname(socket), os.O_RDONLY)
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    link.settimeout(TIMEOUT)
    link.connect(f"/proc/self/fd/{folder}/{os.path.basename(socket)}")  # The whole path may be too long.
    link.sendall(b"claude:%s %d\n{}" % (EVENT.encode(), os.getpid()))
    link.shutdown(_socket.SHUT_WR)
    return b"".join(iter(lambda: link.recv(4096), b""))[1:].decode()


def be_watched(home: str, socket: str) -> None:
    import json
    from pathlib import Path

    from takeback.supervision.tracer.link import TracerLink

    if answer := run_to_watch_for(socket):
        key, folder, workspace = json.loads(answer)
        link = TracerLink(Path(home), key, Path(folder), workspace)
        link.check()
        link.join(launch=0)


def environment_as_given() -> dict[bytes, bytes]:
    """Return the variables without the one that Python sets for itself when the locale is C."""
    try:
        with open("/proc/self/environ", "rb") as file:
            pairs = (item.partition(b"=") for item in file.read().split(b"\0"))
            return {name: value for name, _, value in pairs if name}
    except OSError:
        return dict(os.environb)


def main(home: str, socket: str, shell: str, script: str) -> None:
    environment = environment_as_given() | {STARTED_AGAIN.encode(): b"%d" % os.getpid()}
    try:  # noqa: SIM105
        be_watched(home, socket)
    except Exception:  # The tracer's record then lacks it, so only the folder is compared.
        pass
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(shell, [shell, "-c", script], environment)


if __name__ == "__main__":
    main(*sys.argv[1:])
