"""The command in an interactive agent's settings: `hook.py HOME WORKSPACE AGENT EVENT`.

It hands its input to the workspace's listener, which it starts if need be, and prints the answer. It is run as a file,
with no site packages and next to no imports. It refuses nothing by itself: if it fails, the line that runs it warns.
"""

import _blake2
import _socket
import os
import sys
import time

TIMEOUT, START_TIMEOUT, TRIES = 570.0, 30.0, 3
LARGEST_PAYLOAD = 64 << 20
MOST_JSON_ITEMS = 1_000_000
"""As in the listener, which this file cannot import. That refuses what is beyond either."""
NO_CLI = "it needs the extra `cli`. Install takeback[cli] from its checkout: `pipx install --force '.[all]'`"
LISTENER = [sys.executable, "-P", "-m", "takeback.control.interactive.listener"]


def name_for(workspace: str) -> str:
    return "hooks-" + _blake2.blake2b(os.fsencode(workspace), digest_size=8).hexdigest()


def workspace_for(installed_in: str, agent: str, payload: bytes) -> str:
    """Find the workspace that a hook fired in.

    Settings also reach another worktree, and a project that was copied or moved.
    """
    started_in = os.environ.get("CLAUDE_PROJECT_DIR") if agent == "claude" else None
    here = os.path.realpath(started_in or ".")
    is_placed = started_in or f"{here}/".startswith(f"{installed_in}/")
    if not is_placed and _is_within_limits(payload):
        import json

        here = os.path.realpath((json.loads(payload).get("cwd") or here)[:4096])
    if f"{here}/".startswith(f"{installed_in}/"):
        while here != installed_in and not _is_linked_worktree(here):
            here = os.path.dirname(here)
        return here
    folder = here
    while folder != "/" and not os.path.lexists(f"{folder}/.git"):
        folder = os.path.dirname(folder)
    return here if folder in ("/", os.path.expanduser("~")) else folder


def _is_within_limits(payload: bytes) -> bool:
    return len(payload) <= LARGEST_PAYLOAD and sum(map(payload.count, b",[{")) <= MOST_JSON_ITEMS


def _is_linked_worktree(folder: str) -> bool:
    try:
        if not os.path.isfile(f"{folder}/.git"):
            return False
        with open(f"{folder}/.git", "rb") as file:
            git_dir = os.fsdecode(file.readline(4096)).removeprefix("gitdir:").strip()
    except OSError:
        return False
    return os.path.isfile(os.path.join(folder, git_dir, "commondir"))


def connect(home: str, workspace: str) -> _socket.socket:
    name = name_for(workspace)
    deadline = time.monotonic() + START_TIMEOUT
    listener = 0
    os.makedirs(home, 0o700, exist_ok=True)
    os.makedirs(f"{home}/services", 0o700, exist_ok=True)
    os.chdir(f"{home}/services")  # A socket's path may have only about a hundred bytes.
    while time.monotonic() < deadline:
        link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            link.connect(f"{name}.socket")
            return link
        except (FileNotFoundError, ConnectionRefusedError):
            link.close()
        ended, status = os.waitpid(listener, os.WNOHANG) if listener else (1, 0)
        if status and os.waitstatus_to_exitcode(status) == os.EX_UNAVAILABLE:
            raise OSError(NO_CLI)
        if status:
            break
        if ended:  # It ends at once, and well, if another one is starting or leaving.
            listener = start_listener(name, home, workspace)
        time.sleep(0.01)
    raise OSError(f"its listener did not start. See {home}/services/{name}.log")


def start_listener(name: str, home: str, workspace: str) -> int:
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    return os.posix_spawn(sys.executable, [*LISTENER, home, workspace], os.environ, file_actions=streams, setsid=True)


def ask(home: str, workspace: str, event: str, payload: bytes) -> bytes:
    message = b"%s %d\n" % (event.encode(), os.getpid()) + payload
    for _ in range(TRIES):  # A listener may be killed, or leave, at any moment. To ask again is harmless.
        link = connect(home, workspace)
        link.settimeout(TIMEOUT)
        try:
            link.sendall(message)
            link.shutdown(_socket.SHUT_WR)
            if answer := b"".join(iter(lambda: link.recv(1 << 16), b"")):  # noqa: B023
                return answer[1:]
        except ConnectionError:
            link.close()
    raise OSError("its listener does not answer")


def main(home: str, installed_in: str, agent: str, event: str) -> None:
    for name, value in list(os.environ.items()):
        if value == f"${{{name}}}":  # Gemini CLI leaves a reference to an unset variable as it is.
            del os.environ[name]
    home = os.path.realpath(os.path.expanduser(os.environ.get("TAKEBACK_HOME") or home))
    payload = sys.stdin.buffer.read(LARGEST_PAYLOAD + 1)
    launch = os.environ.get("TAKEBACK_LAUNCH")
    workspace = workspace_for(installed_in, agent, payload)
    if launch and os.path.isdir(run := f"{home}/store/runs/{launch}"):
        if any(name.startswith("hook-") for name in os.listdir(run)):
            return  # The supervisor's own hooks report this agent's calls.
        import subprocess

        # One that stayed would be among the run's processes, and be frozen and ended with them.
        subprocess.run([*LISTENER, home, workspace, f"{agent}:{event}"], input=payload, check=True)
    else:
        os.write(1, ask(home, workspace, f"{agent}:{event}", payload))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:
        import json

        print(json.dumps({"systemMessage": f"takeback is NOT protecting this conversation: {error}."}), flush=True)
    os._exit(0)
