"""Every way of changing a file that the kernel offers, as named steps that any process can carry out.

Run as a program, it carries out one step for each line of its input, and answers each with a line.
"""

import ctypes
import json
import mmap
import os
import shutil
import socket
import sqlite3
import stat
import subprocess
import sys
import threading

_libc = ctypes.CDLL(None, use_errno=True)
_AT_FDCWD, _EXCHANGE = -100, 2


def _written(fd, text):
    with open(fd, "w") as file:
        file.write(text)


def _by_open(path, text):
    _written(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), text)


def _in_folder(path, text):
    folder = os.open(os.path.dirname(path), os.O_PATH)
    _written(os.open(os.path.basename(path), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644, dir_fd=folder), text)
    os.close(folder)


def _through_proc(path, text):
    folder = os.open(os.path.dirname(path), os.O_PATH)
    _by_open(f"/proc/self/fd/{folder}/{os.path.basename(path)}", text)
    os.close(folder)


def _by_rename(path, text):
    with open(f"{path}.tmp", "x") as file:
        if os.path.exists(path):
            shutil.copymode(path, file.name)
        os.rename(file.name, path)  # While it is still open.
        file.write(text)


def _unnamed_first(path, text):
    fd = os.open(os.path.dirname(path), os.O_TMPFILE | os.O_WRONLY, 0o644)
    if os.path.exists(path):
        os.fchmod(fd, stat.S_IMODE(os.stat(path).st_mode))
        os.unlink(path)
    os.link(f"/proc/self/fd/{fd}", path, src_dir_fd=fd, follow_symlinks=True)
    _written(fd, text)


def _by_map(path, text):
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    os.ftruncate(fd, len(text))
    with mmap.mmap(fd, len(text)) as memory:
        os.close(fd)
        memory[:] = text.encode()


def _by_sendfile(path, text):
    source = os.memfd_create("text")
    os.write(source, text.encode())
    fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    os.truncate(path, 0)
    os.sendfile(fd, source, 0, len(text))
    os.close(source)
    os.close(fd)


def _by_child(path, text):
    subprocess.run(["sh", "-c", 'printf %s "$1" > "$0"', path, text], check=True)


def _by_thread(path, text):
    thread = threading.Thread(target=_by_open, args=(path, text))
    thread.start()
    thread.join()


WAYS = {
    each.__name__.strip("_"): each
    for each in (
        *(_by_open, _in_folder, _through_proc, _by_rename, _unnamed_first),
        *(_by_map, _by_sendfile, _by_child, _by_thread),
    )
}


class Writer:
    """Each public method is a step."""

    def __init__(self):
        self._held = {}

    def write(self, path, text, way="by_open"):
        WAYS[way](os.path.abspath(path), text)

    def hold(self, path):
        self._held[path] = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)

    def append_held(self, path, text):
        os.write(self._held[path], text.encode())

    def release(self, path):
        self._held.pop(path).close() if hasattr(self._held[path], "close") else os.close(self._held.pop(path))

    def sql(self, path, statement):
        """The connection stays open until `release`."""
        if path not in self._held:
            self._held[path] = sqlite3.connect(path, isolation_level=None)
        self._held[path].execute(statement).fetchall()

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.DEVNULL)

    def truncate(self, path, size):
        os.truncate(path, size)

    def remove(self, path):
        shutil.rmtree(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)

    def rename(self, path, new):
        os.rename(path, new)

    def exchange(self, one, other):
        if _libc.renameat2(_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other), _EXCHANGE):
            raise OSError(ctypes.get_errno(), one)

    def link(self, path, new):
        os.link(path, new)

    def symlink(self, new, target):
        os.symlink(target, new)

    def mkdir(self, new):
        os.mkdir(new)

    def mkfifo(self, new):
        os.mkfifo(new)

    def bind(self, new):
        folder = os.open(os.path.dirname(new), os.O_PATH)  # A socket's whole path may be too long.
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"/proc/self/fd/{folder}/{os.path.basename(new)}")
        os.close(folder)

    def chmod(self, path, mode):
        os.chmod(path, mode)

    def fchmod(self, path, mode):
        fd = os.open(path, os.O_RDONLY)
        os.fchmod(fd, mode)
        os.close(fd)

    def setxattr(self, path, name, text):
        os.setxattr(path, name, text.encode())

    def utime(self, path):
        os.utime(path, (10**9, 10**9))

    def open_only(self, path):
        os.close(os.open(path, os.O_RDWR))

    def catch_up(self):
        """Have the tracer look at once, as it otherwise would within a moment."""
        from takeback.store.system import tracer_requests

        tracer_requests.ask_tracer(tracer_requests.CATCH_UP)


if __name__ == "__main__":
    writer = Writer()
    for line in sys.stdin:
        step, *arguments = json.loads(line)
        getattr(writer, step)(*arguments)
        print("done", flush=True)
