"""Finding Temporal's command-line program, which contains the server, or fetching it."""

import asyncio
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.store.durable import locked

PROGRAM_VARIABLE = "TAKEBACK_TEMPORAL_CLI"
PACKAGE = "temporalio-cli >=1.7,<2"


def cache() -> Path:
    import platformdirs

    return Path(platformdirs.user_cache_dir("takeback"))


def installed() -> list[str]:
    """The setting alone, if there is one. Otherwise what is on PATH, then what was downloaded."""
    if configured := os.environ.get(PROGRAM_VARIABLE):
        found = shutil.which(os.path.expanduser(configured))
        if found is None:
            raise TakebackError("server_program", f"{PROGRAM_VARIABLE} names {configured}, which is not a program.")
        return [os.path.abspath(found)]
    return [os.path.abspath(found) for found in (shutil.which("temporal"), cached()) if found]


def cached() -> str | None:
    return shutil.which(cache() / "temporal-cli" / "bin" / "temporal")


def obtain(say: Callable[[str], None]) -> str:
    return next(iter(installed()), None) or download(say)


def download(say: Callable[[str], None]) -> str:
    with locked(cache() / "download.lock"):
        while not (found := cached()):
            say("Downloading Temporal's server from conda-forge, once…")
            _download(cache() / "temporal-cli")
    return str(found)


def _download(destination: Path) -> None:
    partial = destination.with_suffix(".partial")
    for folder in (partial, destination):
        shutil.rmtree(folder, ignore_errors=True)
    # In a process of its own, which draws its progress bar on standard error.
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(partial)], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    if not shutil.which(partial / "bin" / "temporal"):
        reason = (
            f"Temporal's server could not be downloaded: {clean(done.stdout.decode(errors='replace').strip(), 300)}. "
            f"Install the Temporal CLI (https://docs.temporal.io/cli) on PATH, or name it in {PROGRAM_VARIABLE}."
        )
        raise TakebackError("server_program", reason)
    partial.rename(destination)


async def _install(prefix: str) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [PACKAGE], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    try:
        asyncio.run(_install(sys.argv[1]))
    except Exception as error:
        print(error, flush=True)
    os._exit(0)
