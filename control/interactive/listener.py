"""The process that a workspace's hooks call: `listener HOME WORKSPACE`, or with `AGENT:EVENT`, for that hook alone.

It keeps nothing but a file watcher, so it can be killed at any time. The next hook starts another.
"""

import gc
import json
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.control import cli_extra
from takeback.control.interactive.hook_handler import HookHandler
from takeback.store.home import Home
from takeback.store.system.atomic_files import open_private, write_json
from takeback.store.system.file_locks import try_lock
from takeback.store.system.process_id import own_id
from takeback.supervision.attached.hook import name_for
from takeback.supervision.hooks import watched_shell
from takeback.supervision.hooks.payloads import HookEvent
from takeback.supervision.hooks.server import HookServer, parse_payload

BUSY_POLL = 0.1
IDLE_POLL = 2.0
LINGER, LONGEST_IDLE = 60.0, 8 * 3600.0
"""How long it waits for a hook with no conversation open, and with one."""


def serve(home: Home, workspace: str) -> None:
    os.closerange(3, 1024)
    base = home.services / name_for(workspace)
    if not try_lock(open_private(base.with_suffix(".lock"), os.O_RDWR)):
        return
    write_json(base.with_suffix(".json"), {"process": own_id()}, durable=False)
    address = base.with_suffix(".socket")
    address.unlink(missing_ok=True)
    os.chdir(home.services)
    server, handler, heard_at, pause = (
        HookServer(address),
        HookHandler(home, resident=True),
        time.monotonic(),
        IDLE_POLL,
    )
    gc.freeze()
    while address.exists():
        if select.select([server.listener], [], [], pause)[0]:
            if hook := server.accept():
                _answer(handler, workspace, hook.event, hook.pid, lambda: hook.payload, hook.allow)
            heard_at = time.monotonic()
            pause = BUSY_POLL
            continue
        had_run = handler.workspace is not None
        idle_timeout = LINGER
        pause = IDLE_POLL
        with suppress(OSError, TakebackError):  # The next hook says so.
            state = handler.poll()
            idle_timeout = LONGEST_IDLE if state.live or state.background else LINGER
            pause = BUSY_POLL if state.calls else IDLE_POLL
        has_run_closed = had_run and handler.workspace is None
        if has_run_closed or time.monotonic() - heard_at > idle_timeout:
            break
    server.close()
    handler.close()


def _answer(
    handler: HookHandler,
    workspace: str,
    name: str,
    pid: int,
    read: Callable[[], dict[str, Any]],
    reply: Callable[[str], None],
) -> None:
    agent, _, event = name.partition(":")
    if event == watched_shell.EVENT:
        return reply(handler.watch_shell(pid))
    try:
        payload = read()
    except ValueError as error:
        warning = f"takeback is NOT protecting this conversation: it cannot read a hook's input ({error})."
        return reply(json.dumps({"systemMessage": warning}))
    handler.handle(HookEvent(agent, event, payload, workspace), pid, reply)


def main(home_path: str, workspace: str, event: str | None = None) -> None:
    home = Home(Path(home_path))
    os.environ[names.HOME_VARIABLE] = home_path
    os.umask(0o077)
    if event:
        handler = HookHandler(home, resident=False)
        _answer(
            handler,
            workspace,
            event,
            os.getpid(),
            lambda: parse_payload(sys.stdin.buffer.read()),
            lambda text: print(text, end=""),
        )
    else:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        serve(home, workspace)
    sys.stdout.flush()
    os._exit(0)  # Tearing the interpreter down races with the threads of Temporal's client.


if __name__ == "__main__":
    cli_extra.exit_if_missing(os.EX_UNAVAILABLE)  # The hook knows this status.
    main(*sys.argv[1:])
