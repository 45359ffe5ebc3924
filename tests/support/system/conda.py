"""A program from conda-forge, for a machine that lacks it."""

import os
import subprocess
import sys
from pathlib import Path

import platformdirs

from takeback.store.system.file_locks import locked

_INSTALL = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main():
    records = await solve(["conda-forge"], [sys.argv[2]], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=sys.argv[1], show_progress=False)

asyncio.run(main())
os._exit(0)
"""


def public_cache():
    """For a server that refuses to run as root: root's own cache is closed to `nobody`."""
    return Path("/var/cache/takeback-tests" if os.geteuid() == 0 else platformdirs.user_cache_dir("takeback-tests"))


def folder(package, cache, version=None):
    """Where its programs are, once it is downloaded."""
    return cache / (f"{package}-{version}" if version else package) / "bin"


def download(package, cache, version=None):
    """Returns the folder of its programs."""
    prefix, wanted = folder(package, cache, version).parent, f"{package} {version}.*" if version else package
    if not (prefix / "complete").exists():
        cache.mkdir(parents=True, exist_ok=True)
        cache.chmod(0o755)
        with locked(cache / "download.lock"):
            if not (prefix / "complete").exists():
                subprocess.run([sys.executable, "-c", _INSTALL, prefix, wanted], check=True, umask=0o022)
                (prefix / "complete").touch()
    return prefix / "bin"
