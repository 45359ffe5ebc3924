"""Random changes to a folder, as an agent or a person might make them."""

import os
import shutil
import stat
from contextlib import contextmanager, suppress

from support.system.superuser import ACL, DEFAULT_ACL, OTHER, OTHERS, acl

NAMES = ["a", "b", "c.py", "d e", "-f", "日本", "new\nline", os.fsdecode(b"\xff"), "a-wal", "a.b"]
FILE_MODES = [0o644, 0o600, 0o755, 0o400]
FOLDER_MODES = [0o755, 0o700, 0o555, 0o500]


class RandomEditor:
    """Every line that it writes is new and bears its signature, so a test can follow each one."""

    def __init__(self, random, root, signature):
        self._random, self._root, self._signature = random, os.fspath(root), signature
        self._lines = 0

    def change(self, times):
        for _ in range(times):
            self._random.choice(self._steps())()

    def _steps(self):
        return [self._create] * 4 + [self._edit] * 4 + [self._remove, self._replace, self._move, self._chmod]

    def _paths(self, is_kind=lambda mode: True):
        found = [os.path.join(top, name) for top, folders, files in os.walk(self._root) for name in folders + files]
        return sorted(path for path in found if is_kind(os.lstat(path).st_mode))

    def _some(self, is_kind=lambda mode: True):
        paths = self._paths(is_kind)
        return [self._random.choice(paths)] if paths else []

    def _place(self):
        return os.path.join(self._random.choice([self._root, *self._paths(stat.S_ISDIR)]), self._random.choice(NAMES))

    def _line(self):
        self._lines += 1
        return f"{self._signature} {self._lines}\n".encode()

    def _create(self):
        if not os.path.lexists(path := self._place()):
            self._make(path)

    def _make(self, path):
        kind = self._random.choice(["text"] * 4 + ["folder"] * 4 + ["binary", "empty", "link", "fifo"])
        with _writable(os.path.dirname(path)):
            if kind == "folder":
                os.mkdir(path)
                for name in self._random.sample(NAMES, self._random.randrange(3)):
                    self._make(os.path.join(path, name))
                os.chmod(path, self._random.choice(FOLDER_MODES))
            elif kind == "link":
                os.symlink(self._random.choice(["a", "nowhere", ".", f"{self._root}/../outside"]), path)
            elif kind == "fifo":
                os.mkfifo(path)
            else:
                lines = [self._line() for _ in range(0 if kind == "empty" else 12)]
                with open(path, "wb") as file:
                    file.writelines([b"\0\n"] * (kind == "binary") + lines)

    def _edit(self):
        for path in self._some(stat.S_ISREG):
            with _writable(path), open(path, "r+b") as file:
                lines = file.readlines()
                at = self._random.randrange(len(lines) + 1)
                lines[at : at + self._random.randrange(2)] = [self._line() for _ in range(self._random.randrange(3))]
                file.seek(0)
                file.writelines(lines)
                file.truncate()

    def _remove(self):
        for path in self._some():
            _delete(path)

    def _replace(self):
        for path in self._some():
            _delete(path)
            self._make(path)

    def _move(self):
        for path in self._some():
            target = self._place()
            if not os.path.lexists(target) and not target.startswith(path + "/"):
                mode = os.lstat(path).st_mode
                with _writable(os.path.dirname(path)), _writable(os.path.dirname(target)):
                    if stat.S_ISDIR(mode):
                        os.chmod(path, 0o700)
                    os.rename(path, target)
                    if stat.S_ISDIR(mode):
                        os.chmod(target, mode)

    def _chmod(self):
        for path in self._some(lambda mode: not stat.S_ISLNK(mode)):
            os.chmod(path, self._random.choice(FOLDER_MODES if os.path.isdir(path) else FILE_MODES))


class RandomMetadataEditor(RandomEditor):
    """It also changes ACLs, extended attributes and hard links, and with `owners`, which needs root, owners."""

    def __init__(self, random, root, signature, owners=False, ignored=()):
        super().__init__(random, root, signature)
        self._owners, self._ignored = owners, set(ignored)

    def _steps(self):
        more = [self._set_acl, self._set_attribute, self._link, self._link, self._copy_over, self._move, self._move]
        return super()._steps() + more + [self._chown] * 2 * self._owners

    def _set_acl(self):
        for path in self._some(lambda mode: not stat.S_ISLNK(mode)):
            name = self._random.choice([ACL, DEFAULT_ACL]) if os.path.isdir(path) else ACL
            self._toggle(path, name, acl(7, self._random.choice([0, 5]), 7, reader=os.getuid()))

    def _set_attribute(self):
        for path in self._some(lambda mode: stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            with _writable(path):
                self._toggle(path, self._random.choice(["user.a", "user.b"]), self._line())

    def _toggle(self, path, name, value):
        os.removexattr(path, name) if name in os.listxattr(path) else os.setxattr(path, name, value)

    def _chown(self):
        for path in self._some():
            os.lchown(path, self._random.choice([0, OTHER]), self._random.choice([0, OTHERS]))
            if not os.path.islink(path) and self._random.random() < 0.5:
                os.chmod(path, os.stat(path).st_mode | self._random.choice([stat.S_ISUID, stat.S_ISGID]))

    def _link(self):
        for path in self._some(lambda mode: not stat.S_ISDIR(mode)):
            if self._ignored & set(os.path.relpath(path, self._root).split("/")):
                return  # A link to what is ignored is only a copy of it, which a rollback deletes.
            with _writable(os.path.dirname(target := self._place())), suppress(FileExistsError):
                os.link(path, target, follow_symlinks=False)

    def _copy_over(self):
        """The same in all but its inode."""
        for path in self._some(stat.S_ISREG):
            with _writable(os.path.dirname(path)), _writable(path):
                shutil.copy2(path, f"{path}.new")
                os.rename(f"{path}.new", path)


@contextmanager
def _writable(path):
    mode = os.lstat(path).st_mode
    os.chmod(path, mode | stat.S_IWUSR)
    yield
    os.chmod(path, mode)


def _delete(path):
    with _writable(os.path.dirname(path)):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            for folder, _, _ in os.walk(path):
                os.chmod(folder, 0o700)
            shutil.rmtree(path)
        else:
            os.unlink(path)
