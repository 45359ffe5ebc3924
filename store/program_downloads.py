"""Download programs from conda-forge into the user's cache folder."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from takeback.contract.text import clean

_TIMEOUT = 900


class DownloadFailed(Exception):
    pass


def cache() -> Path:
    import platformdirs

    return Path(platformdirs.user_cache_dir("takeback"))


def install(package: str, destination: Path, program: str) -> None:
    """Install a package.

    `destination` appears whole, with `bin/<program>` in it, or not at all. The caller holds a lock.
    """
    partial = destination.with_name(f"{destination.name}.partial")
    for folder in (partial, destination):
        shutil.rmtree(folder, ignore_errors=True)
    # In a process of its own, which draws its progress bar on standard error.
    command = [sys.executable, "-P", "-m", __name__, package, str(partial), str(destination)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise DownloadFailed(f"it took over {_TIMEOUT // 60} minutes") from None
    if done.returncode or not shutil.which(partial / "bin" / program):
        raise DownloadFailed(clean(done.stdout.decode(errors="replace").strip(), 300) or "it was interrupted")
    partial.rename(destination)


async def _install(package: str, partial: str, destination: str) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    # Libraries have their folder written into them, such as OpenSSL for its certificates.
    await install(records, partial, alternative_target_prefix=destination, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    try:
        asyncio.run(_install(*sys.argv[1:]))
    except Exception as error:
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
