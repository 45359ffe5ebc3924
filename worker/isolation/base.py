"""What the two ways of isolating the server have in common."""

import signal
import socket
import subprocess
from abc import ABC, abstractmethod

from takeback.worker.isolation import libc


class PrivateNetwork(ABC):
    """A place to start a program whose ports only this process can reach. Making one may raise `OSError`."""

    @abstractmethod
    def start(self, command: list[str]) -> "subprocess.Popen[bytes]": ...

    @abstractmethod
    def new_socket(self) -> socket.socket:
        """A TCP socket that can connect to the program."""


def die_with_parent() -> None:
    libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
