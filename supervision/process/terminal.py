"""A pseudo-terminal for the command, tied to the person's real one for as long as that lasts."""

import fcntl
import os
import signal
import termios
import tty
from contextlib import suppress

_OUTPUT_FLAGS, _LOCAL_FLAGS, _CONTROL_CHARACTERS = 1, 3, 6


class Terminal:
    def __init__(self, streams: list[int]) -> None:
        self.streams = streams
        self.master, self.slave = os.openpty()
        self._saved = termios.tcgetattr(streams[0])
        self.keyboard = streams[0]
        """Standard input or else output: a command whose input is a pipe may still ask on /dev/tty."""
        self.reading = False
        self._handles_keys = False
        self._typed = b""
        self._configure()
        self.copy_size()

    def _configure(self) -> None:
        attributes = list(self._saved)
        if not (1 in self.streams and self._in_foreground):
            attributes[_OUTPUT_FLAGS] &= ~termios.OPOST  # The real terminal goes on doing this.
        termios.tcsetattr(self.slave, termios.TCSANOW, attributes)
        self._translates = bool(attributes[_OUTPUT_FLAGS] & termios.OPOST)

    @property
    def _in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self.keyboard) == os.getpgrp()
        except OSError:  # Not our controlling terminal, so there is no job control to respect.
            return True

    def copy_size(self) -> None:
        with suppress(OSError):
            fcntl.ioctl(self.master, termios.TIOCSWINSZ, fcntl.ioctl(self.streams[0], termios.TIOCGWINSZ, bytes(8)))

    def grab(self) -> None:
        """Pass every key through. A job in the background leaves the keyboard alone."""
        if self.keyboard == 2 or self.reading or not self._in_foreground:
            return
        with suppress(termios.error):
            self._saved = termios.tcgetattr(self.keyboard)
            tty.setraw(self.keyboard, termios.TCSADRAIN)
            if not self._translates:
                attributes = termios.tcgetattr(self.keyboard)
                attributes[_OUTPUT_FLAGS] = self._saved[_OUTPUT_FLAGS]
                termios.tcsetattr(self.keyboard, termios.TCSADRAIN, attributes)
            self.reading = True

    def restore(self) -> None:
        if self.reading:
            self.reading = False
            with suppress(termios.error):
                termios.tcsetattr(self.keyboard, termios.TCSADRAIN, self._saved)

    def is_interrupt(self, keys: bytes, command: int | None) -> bool:
        """Whether these keys cancel the run.

        Ctrl-C means cancel, unless the command has shown that it reads keys itself, as editors and shells do.
        """
        attributes = termios.tcgetattr(self.slave)
        plain_mode = termios.ISIG | termios.ICANON
        self._handles_keys |= attributes[_LOCAL_FLAGS] & plain_mode != plain_mode
        if self._handles_keys or attributes[_CONTROL_CHARACTERS][termios.VINTR] not in keys:
            return False
        return command is None or os.tcgetpgrp(self.master) == command

    def interrupt(self) -> None:
        """Signal the whole foreground job, as the real terminal would, so that a script around us stops too."""
        try:
            os.killpg(os.tcgetpgrp(self.keyboard), signal.SIGINT)
        except OSError:
            signal.raise_signal(signal.SIGINT)

    @property
    def has_keys_waiting(self) -> bool:
        return bool(self._typed)

    def type(self, keys: bytes = b"") -> None:
        self._typed += keys
        with suppress(BlockingIOError):
            self._typed = self._typed[os.write(self.master, self._typed) :]
