"""Temporal's program, started so that its server does not first read its own file."""

import re
import shlex
import subprocess
from pathlib import Path


def through_loader(program, folder):
    """Return a script that runs the program, or else the program.

    The server takes a checksum of /proc/self/exe, which is half a gigabyte and most of a start's CPU time. When the
    system's loader starts it, that is the loader's small file.
    """
    loader = re.search(r"/\S+/ld-\S+", Path("/proc/self/maps").read_text())
    if not loader or subprocess.run([loader[0], program, "--version"], capture_output=True).returncode:
        return program
    script = folder / "temporal"
    script.write_text(f'#!/bin/sh\nexec {shlex.join([loader[0], program])} "$@"\n')
    script.chmod(0o755)
    return str(script)
