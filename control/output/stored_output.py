"""Printing a command's stored output."""

import codecs
import re
import sys
from contextlib import suppress
from pathlib import Path

from takeback.contract.text import printable, without_escapes
from takeback.control.output.screen import Screen

_UNFINISHED = re.compile(r"\x1b[^\x1b\n]{0,200}\Z")


class OutputPrinter:
    """Prints an output file as it grows.

    A pipe gets the exact bytes. A terminal gets only the text, so that old output cannot take it over.
    """

    def __init__(self, path: Path, screen: Screen, from_end: bool = False) -> None:
        self._path = path
        self._screen = screen
        self._as_json = screen.as_json and not screen.uses_stderr
        self._offset = path.stat().st_size if from_end and path.exists() else 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._held_back = ""

    def print_more(self, last: bool = False) -> bool:
        """Print what has been added, and say whether there was anything."""
        before = self._offset
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            while data := file.read(1 << 16):
                self._offset += len(data)
                self._print(data, False)
        if last:
            self._print(b"", True)
        return self._offset > before

    def _print(self, data: bytes, last: bool) -> None:
        if self._as_json:
            if text := self._decoder.decode(data, last):
                self._screen.result({"text": text})
        elif sys.stdout.isatty():
            text = without_escapes(self._held_back + self._decoder.decode(data, last))
            unfinished = None if last else _UNFINISHED.search(text)
            self._held_back = unfinished[0] if unfinished else ""
            print(printable(text.removesuffix(self._held_back), keep="\t\r\n"), end="", flush=True)
        else:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
