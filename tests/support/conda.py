"""A program from conda-forge, for a machine that lacks it."""

import subprocess
import sys

from takeback.store.durable import locked

_INSTALL = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main():
    records = await solve(["conda-forge"], [sys.argv[2]], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=sys.argv[1], show_progress=False)

asyncio.run(main())
os._exit(0)
"""


def download(package, cache):
    """Returns the folder of its programs."""
    prefix = cache / package
    with locked(cache / "download.lock"):
        if not (prefix / "complete").exists():
            subprocess.run([sys.executable, "-c", _INSTALL, prefix, package], check=True, umask=0o022)
            (prefix / "complete").touch()
    return prefix / "bin"
