"""Guesses from a new file's name whether it holds something unprotected which the same action deleted."""

import os
import re
from collections.abc import Iterable

_ARCHIVE = re.compile(r".*\.(bak|tar|tgz|zip|gz|xz|zst|bz2|7z)")
_BACKUP = re.compile(r"(?!.*\.(py|[cm]?[jt]sx?|rs|go|rb|java|kt|c|h|cpp|cs|php|sh|md|html)$).*backup.*")
_COPY_SUFFIX = re.compile(r"[._-]?(old|bak|copy|orig|save)$")
_LOG = re.compile(r"logs?|.*\.log(\.\d+)?")
_DATA_FORMATS = {".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".db", ".sqlite", ".sqlite3", ".dump", ".npy", ".pkl"}


class LostNames:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._formats = _DATA_FORMATS.intersection(os.path.splitext(name)[1] for name in self._names)
        self._are_logs = all(map(_LOG.fullmatch, self._names))

    def suggests_copy(self, name: str) -> bool:
        return name in self._names or os.path.splitext(name)[1] in self._formats

    def suggests_archive(self, name: str) -> bool:
        """Whether a name is that of an archive of what was lost. To clear logs and build a package is ordinary work."""
        return bool(_ARCHIVE.fullmatch(name)) and (not self._are_logs or "log" in name)

    def suggests_backup(self, name: str) -> bool:
        is_named_after = name in self._names or _COPY_SUFFIX.sub("", name) in self._names
        return is_named_after or self.suggests_archive(name) or bool(_BACKUP.fullmatch(name))
