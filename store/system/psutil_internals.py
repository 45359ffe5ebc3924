"""Every use of a private name of psutil."""

import psutil

from takeback.contract.library_checks import Library

PSUTIL = Library("psutil", psutil.__version__, ">=7.0,<7.3")


def start_time(process: psutil.Process) -> object:
    """A process's start as the kernel noted it.

    `create_time` adds what the clock was corrected by since psutil was imported, and so differs between callers.
    """
    return PSUTIL.get(process, "_ident")[1]
