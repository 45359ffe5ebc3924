"""Has Claude Code start its shell commands through `watched_shell`, by the lines that it runs before each of them.

Its own setting for a wrapper would be stored with the project, and would fail every command and hook once takeback is
gone. These lines last for one conversation, and do nothing then.
"""

import shlex
import sys
from contextlib import suppress

import psutil

from takeback.contract.errors import TakebackError
from takeback.store.home import Home
from takeback.store.policy_files import load_policy
from takeback.supervision.attached.hook import name_for
from takeback.supervision.hooks import watched_shell
from takeback.supervision.hooks.watched_shell import STARTED_AGAIN


def add_if_wanted(home: Home, workspace: str, hook_pid: int) -> None:
    """Add the lines to the file that a conversation's first hook is given, if the policy asks for processes."""
    with suppress(OSError, psutil.Error, TakebackError):  # The first prompt says what is wrong with a policy.
        path = psutil.Process(hook_pid).environ().get("CLAUDE_ENV_FILE")
        if path and sys.platform == "linux" and load_policy(workspace, None).workspace.watch == "processes":
            with open(path, "a+", errors="surrogateescape") as file:
                file.seek(0)
                if (lines := _lines(home, workspace)) not in file.read():
                    file.write(lines)


def _lines(home: Home, workspace: str) -> str:
    """A shell is started again only if its script holds these very lines, so that nothing of the command has run."""
    python, program = sys.executable, watched_shell.__file__
    socket = home.services / f"{name_for(workspace)}.socket"
    start = shlex.join([python, "-I", program, str(home.path), str(socket)])
    script = '"${BASH_EXECUTION_STRING-${ZSH_EXECUTION_STRING-}}"'
    is_installed = f"[ -x {shlex.quote(python)} ] && [ -r {shlex.quote(program)} ]"
    return (
        f'\nif [ "${{{STARTED_AGAIN}-}}" = $$ ]; then typeset +x {STARTED_AGAIN}; elif {is_installed}; then\n'
        f'case {script} in *{STARTED_AGAIN}*) exec {start} "${{BASH:-$SHELL}}" {script};; esac\n'
        "fi\n"
    )
