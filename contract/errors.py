"""`TakebackError`, the one error that users see, and turning any other error into it."""

import errno
from collections.abc import Sequence

from takeback.contract.text import printable


class TakebackError(Exception):
    """A refusal or failure: a stable `code`, a `reason` for people, and what `can` be done instead."""

    def __init__(self, code: str, reason: str, can: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.code = code
        self.reason = reason
        self.can = list(can)


def explain(error: Exception) -> TakebackError:
    """Name the cause of an error that was not raised on purpose."""
    if isinstance(error, TakebackError):
        return error
    if not isinstance(error, OSError):
        return TakebackError("internal", printable(f"{type(error).__name__}: {error}"))
    name = error.filename.decode(errors="replace") if isinstance(error.filename, bytes) else error.filename
    where = f" ({printable(str(name))})" if name else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return TakebackError("disk_full", f"The disk is full: no space left{where}. Free some, then try again.")
    if error.errno == errno.EFBIG:
        return TakebackError("disk_full", f"No more can be written: the limit on file size is reached{where}.")
    return TakebackError("io_error", f"{error.strerror or error}{where}")
