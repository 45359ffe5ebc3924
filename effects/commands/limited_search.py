"""Searching a long shell line for outward commands, in a subprocess with limits on memory and CPU.

The grammar for bash takes time quadratic in the length of some broken lines, and it cannot be interrupted.
"""

import json
import resource
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from takeback.effects.commands.search import Finding, search

CPU_SECONDS = 2
_MOST_MEMORY = 1 << 30


def search_in_subprocess(words: Sequence[str], stdin: str, unprotected: str) -> list[Finding] | None:
    """Return what `search` finds, or None if that is beyond the limits."""
    command = [sys.executable, "-P", "-m", __name__]
    try:
        done = subprocess.run(
            command, input=json.dumps([list(words), stdin, unprotected]).encode(), capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return [(found, why) for found, why in json.loads(done.stdout)]


def _main() -> None:
    # With the hard limit as low as the soft one, the process is killed, and leaves no core file.
    for limit, most in ((resource.RLIMIT_CPU, CPU_SECONDS), (resource.RLIMIT_AS, _MOST_MEMORY)):
        with suppress(ValueError, OSError):  # It is lower already, or the system has no such limit.
            resource.setrlimit(limit, (most, most))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    json.dump(search(*json.load(sys.stdin)), sys.stdout)


if __name__ == "__main__":
    _main()
