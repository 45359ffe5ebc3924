"""A real terminal with `takeback`, or a shell, running in it."""

import fcntl
import os
import select
import struct
import subprocess
import termios
from contextlib import suppress

from support.harness.project import until


class Terminal:
    def __init__(self, project, *command, env=None):
        self.master, slave = os.openpty()
        self.resize(30, 100)
        self.modes = termios.tcgetattr(self.master)
        self.screen = ""
        self.process = subprocess.Popen(
            command,
            cwd=project.path,
            env={**project.env, "TERM": "xterm", **(env or {})},
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def read(self):
        with suppress(OSError):
            while select.select([self.master], [], [], 0)[0] and (data := os.read(self.master, 65536)):
                self.screen += data.decode(errors="replace")
        return self.screen

    def expect(self, text):
        try:
            until(lambda: text in self.read())
        except AssertionError:
            raise AssertionError(f"{text!r} is not in {self.screen!r}") from None

    def wait(self):
        until(lambda: self.read() is not None and self.process.poll() is not None)
        self.read()
        return self.process.returncode

    def close(self):
        os.close(self.master)
        self.process.wait(60)
