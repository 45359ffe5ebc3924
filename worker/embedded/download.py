"""Finding Temporal's command-line program, which contains the server, or fetching it."""

import os
import shutil
from collections.abc import Callable

from takeback.contract.errors import TakebackError
from takeback.store.program_downloads import DownloadFailed, cache, install
from takeback.store.system.file_locks import locked

PROGRAM_VARIABLE = "TAKEBACK_TEMPORAL_CLI"
PACKAGE = "temporalio-cli >=1.7,<2"


def installed() -> list[str]:
    """The Temporal programs at hand: the setting's alone, or else the one on PATH and then the downloaded one."""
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
            _download()
    return str(found)


def _download() -> None:
    try:
        install(PACKAGE, cache() / "temporal-cli", "temporal")
    except DownloadFailed as error:
        reason = (
            f"Temporal's server could not be downloaded: {error}. "
            f"Install the Temporal CLI (https://docs.temporal.io/cli) on PATH, or name it in {PROGRAM_VARIABLE}."
        )
        raise TakebackError("server_program", reason) from None
