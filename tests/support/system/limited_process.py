"""Running code in a child process that dies if it takes too much memory or CPU."""

import json
import subprocess
import sys
import textwrap

from support.paths import TESTS

MEMORY = 600 << 20
CPU_SECONDS = 20
_PREAMBLE = f"""
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({MEMORY}, {MEMORY}))
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS}, {CPU_SECONDS}))
sys.path.insert(0, {str(TESTS)!r})
from takeback.contract.errors import TakebackError

def report(value):
    print(json.dumps(value))

def refusal(function, *arguments):
    try:
        function(*arguments)
    except TakebackError as error:
        return error.reason
    return "It was accepted."
"""


def capped(code, cwd=None, env=None):
    """Return what the code passes to `report`, in order. It may also call `refusal`, for a function's reason."""
    command = [sys.executable, "-c", _PREAMBLE + textwrap.dedent(code)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
    return [json.loads(line) for line in done.stdout.splitlines()]
