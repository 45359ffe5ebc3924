"""The command that an agent runs around each tool call: it hands its input to the supervisor, and waits.

It is run as a file, with no site packages and next to no imports, because it starts twice for each call.
"""

import _socket
import os
import sys

REFUSED = 2
"""The one exit status at which agents hold a tool back. After any other failure they run it."""
TIMEOUT = 3000.0
LARGEST_PAYLOAD = 64 << 20


def ask(address: str, event: str) -> bytes:
    folder, _, name = address.rpartition("/")
    os.chdir(folder)  # A socket's path may have only about a hundred bytes.
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    link.settimeout(TIMEOUT)
    # Input first, so that the supervisor never waits for an agent.
    payload = sys.stdin.buffer.read(LARGEST_PAYLOAD + 1)  # One more, for the supervisor to refuse it by.
    link.connect(name)
    link.sendall(b"%s %d\n" % (event.encode(), os.getpid()))
    link.sendall(payload)
    link.shutdown(_socket.SHUT_WR)
    return b"".join(iter(lambda: link.recv(1 << 16), b""))


def main() -> int:
    try:
        answer = ask(*sys.argv[1:])
    except Exception as error:
        answer = b"-takeback cannot journal this, so it must not run: " + ascii(error).encode()
    if answer.startswith(b"+"):
        os.write(1, answer[1:])
        return 0
    os.write(2, answer[1:] or b"takeback has stopped this run.")
    return REFUSED


if __name__ == "__main__":
    os._exit(main())
