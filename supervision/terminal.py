"""A pseudo-terminal for the command, tied to the person's real one for as long as that lasts."""

import fcntl
import os
import termios
import tty
from contextlib import suppress

_OUTPUT_FLAGS, _LOCAL_FLAGS, _CONTROL_CHARACTERS = 1, 3, 6


class Terminal:
    def __init__(self, streams: list[int]) -> None:
        self.streams = streams
        self.master, self.slave = os.openpty()
        self._saved = termios.tcgetattr(streams[0])
        self.reading = False
        self._typed = b""
        self._configure()
        self.copy_size()

    def _configure(self) -> None:
        attributes = list(self._saved)
        if not self._draws_through_us:
            attributes[_OUTPUT_FLAGS] &= ~termios.OPOST  # The real terminal goes on doing this.
        termios.tcsetattr(self.slave, termios.TCSANOW, attributes)

    @property
    def _draws_through_us(self) -> bool:
        return 0 in self.streams and 1 in self.streams

    def copy_size(self) -> None:
        with suppress(OSError):
            fcntl.ioctl(self.master, termios.TIOCSWINSZ, fcntl.ioctl(self.streams[0], termios.TIOCGWINSZ, bytes(8)))

    def grab(self) -> None:
        """Pass every key through. A job in the background leaves the keyboard alone."""
        if 0 not in self.streams or self.reading:
            return
        with suppress(OSError):
            if os.tcgetpgrp(0) != os.getpgrp():
                return
        with suppress(termios.error):
            self._saved = termios.tcgetattr(0)
            tty.setraw(0, termios.TCSADRAIN)
            if not self._draws_through_us:
                attributes = termios.tcgetattr(0)
                attributes[_OUTPUT_FLAGS] = self._saved[_OUTPUT_FLAGS]
                termios.tcsetattr(0, termios.TCSADRAIN, attributes)
            self.reading = True

    def restore(self) -> None:
        if self.reading:
            self.reading = False
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSADRAIN, self._saved)

    def is_interrupt(self, keys: bytes, command: int | None) -> bool:
        """Ctrl-C means cancel, unless the command is an editor, a prompt or a shell that handles it itself."""
        attributes = termios.tcgetattr(self.slave)
        plain_mode = termios.ISIG | termios.ICANON
        if (
            attributes[_LOCAL_FLAGS] & plain_mode != plain_mode
            or attributes[_CONTROL_CHARACTERS][termios.VINTR] not in keys
        ):
            return False
        return command is None or os.tcgetpgrp(self.master) == command

    @property
    def has_keys_waiting(self) -> bool:
        return bool(self._typed)

    def type(self, keys: bytes = b"") -> None:
        self._typed += keys
        with suppress(BlockingIOError):
            self._typed = self._typed[os.write(self.master, self._typed) :]
