"""Asks git about commits and other objects.

It is shown only the objects, from an empty repository of our own. So no setting, hook, filter or remote of the real
repository has a part in it, and nothing is written there.
"""

import hashlib
import io
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from takeback.effects.files.changeset import Changeset
from takeback.store.blobs.store import Damaged
from takeback.store.snapshots.chunks import stored_chunks
from takeback.store.snapshots.trees import FILE
from takeback.store.system.plain_files import open_plain

TIMEOUT = 20
MOST_COPIED = 256 << 20
"""Of objects that only the store still has."""
_ID = re.compile(rb"[0-9a-f]{40}|[0-9a-f]{64}")
_OBJECT_FILE = re.compile(r"[0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(?:pack|idx)")
_SHA256 = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"


class GitFailed(Exception):
    """Git is not installed, took too long, or could not read the objects."""


def is_id(value: bytes | None) -> bool:
    return bool(value and _ID.fullmatch(value) and value.strip(b"0"))


def id_of_file(path: str, length: int) -> bytes | None:
    with suppress(OSError, ValueError), open_plain(path) as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        digest = hashlib.new("sha1" if length == 40 else "sha256", header, usedforsecurity=False)
        while chunk := file.read(1 << 20):
            digest.update(chunk)
        return digest.hexdigest().encode()
    return None


class GitObjects:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def missing(self, ids: Iterable[bytes]) -> set[bytes]:
        lines = self._ask(["cat-file", "--batch-check"], ids).splitlines()
        return {line.split()[0] for line in lines if line.endswith(b" missing")}

    def commit_of(self, id: bytes) -> bytes:
        """Return the commit that a tag leads to."""
        return self._ask(["cat-file", "--batch-check=%(objectname)"], [id + b"^{}"]).strip()

    def parents(self, commit: bytes) -> list[bytes]:
        """Return the parents of a commit, also of one at which a shallow history ends."""
        header = self._ask(["cat-file", "--batch"], [commit]).partition(b"\n\n")[0]
        return re.findall(rb"^parent (\w+)$", header, re.MULTILINE)

    def commits_among(self, ids: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Yield the ids that are commits, each with its text."""
        rows = map(bytes.split, self._ask(["cat-file", "--batch-check"], ids).splitlines())
        answer = io.BytesIO(self._ask(["cat-file", "--batch"], [row[0] for row in rows if row[1] == b"commit"]))
        while len(header := answer.readline().split()) == 3:
            yield header[0], answer.read(int(header[2]) + 1)

    def count(self, tip: bytes, without: Iterable[bytes]) -> int:
        return int(self._ask(["rev-list", "--ignore-missing", "--count", "--stdin"], _range(tip, without)))

    def subjects(self, tip: bytes, without: Iterable[bytes], most: int, width: int) -> list[tuple[str, str]]:
        """Return the id and subject of the newest commits that lead to `tip`, and to none of the others."""
        options = ["--ignore-missing", f"--max-count={most}", f"--format=%<({width},trunc)%s", "--stdin"]
        lines = self._ask(["rev-list", *options], _range(tip, without)).decode(errors="replace").split("\n")
        pairs = zip(lines[::2], lines[1::2], strict=False)
        return [(header.removeprefix("commit "), subject.rstrip()) for header, subject in pairs]

    def paths_between(self, old: bytes, new: bytes) -> set[bytes]:
        """Return the files in which two commits differ."""
        options = ["-r", "-z", "--name-only", "--no-renames", old.decode(), new.decode()]
        return set(filter(None, self._ask(["diff-tree", *options], [old, new], as_input=False).split(b"\0")))

    def files_in(self, commit: bytes) -> dict[bytes, bytes]:
        """Return the id of each of a commit's files, by its path."""
        rows = self._ask(["ls-tree", "-r", "-z", commit.decode()], [commit], as_input=False).split(b"\0")
        return {name: about.split()[2] for about, _, name in (row.partition(b"\t") for row in rows if row)}

    def are_whole(self, tips: Iterable[bytes], sound: Iterable[bytes]) -> bool:
        """Whether every object that they lead to is there."""
        try:
            self._ask(["rev-list", "--objects", "--quiet", "--stdin"], [*tips, *(b"^" + id for id in sound)])
        except GitFailed:
            return False
        return True

    def old_versions(self, old: bytes, new: bytes) -> list[tuple[bytes, bytes, bytes]]:
        """Return the path of each file in which two commits differ, with its mode and blob in the old one."""
        options = ["-r", "-z", "--no-renames", old.decode(), new.decode()]
        fields = self._ask(["diff-tree", *options], [old, new], as_input=False).split(b"\0")
        pairs = zip(map(bytes.split, fields[::2]), fields[1::2], strict=False)
        return [(path, sides[0].removeprefix(b":"), sides[2]) for sides, path in pairs]

    def contents(self, blob: bytes) -> bytes:
        return self._ask(["cat-file", "blob", blob.decode()], [blob], as_input=False)

    def _ask(self, arguments: list[str], names: Iterable[bytes], as_input: bool = True) -> bytes:
        names = list(names)
        if not names:
            return b""
        ids = [name.removeprefix(b"^").removesuffix(b"^{}") for name in names]
        if not all(map(is_id, ids)):
            raise GitFailed("a ref holds no commit's id")
        (self._folder / "config").write_text(_SHA256 if len(ids[0]) == 64 else "")
        if not (gits := installed_gits()):
            raise GitFailed("git is not installed")
        return run_git(gits[0], self._folder, arguments, b"".join(name + b"\n" for name in names) if as_input else b"")


def installed_gits() -> list[str]:
    return [git for folder in _program_folders() if (git := shutil.which("git", path=folder))]


def _program_folders() -> list[str]:
    return [folder for folder in (*os.get_exec_path(), *os.defpath.split(":")) if os.path.isabs(folder)]


def run_git(git: str, scratch: Path, arguments: list[str], given: bytes = b"") -> bytes:
    """Run git in a scratch repository, with nobody's settings."""
    own = str(scratch)
    try:
        return subprocess.run(
            [git, *arguments],
            input=given,
            env={"GIT_DIR": own, "HOME": own, "GIT_CONFIG_NOSYSTEM": "1", "PATH": ":".join(_program_folders())},
            cwd=own,
            capture_output=True,
            timeout=TIMEOUT,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise GitFailed("git could not read the repository") from error


def _range(tip: bytes, without: Iterable[bytes]) -> list[bytes]:
    return [tip, *(b"^" + id for id in without)]


@contextmanager
def objects_of(common_dir: str, changeset: Changeset | None = None) -> Iterator[GitObjects]:
    """Open a repository's objects: those on the disk, and those that only a changeset still has."""
    try:
        with tempfile.TemporaryDirectory(prefix="takeback-git-") as name:
            folder = Path(name)
            for inner in ("refs", "objects/info"):
                (folder / inner).mkdir(parents=True)
            (folder / "HEAD").write_text("ref: refs/heads/none\n")
            (folder / "real").symlink_to(f"{common_dir}/objects")  # Any name can be given in this way.
            (folder / "objects/info/alternates").write_text("../real\n")
            if os.path.isfile(shallow := f"{common_dir}/shallow"):
                (folder / "shallow").symlink_to(shallow)
            if changeset:
                _copy_lost(changeset, f"{common_dir}/objects/", folder / "objects")
            yield GitObjects(folder)
    except OSError as error:
        raise GitFailed(f"there is no space to ask git: {error.strerror}") from error


def _copy_lost(changeset: Changeset, prefix: str, into: Path) -> None:
    budget = MOST_COPIED
    stored = dict(changeset.before.walk(prefix.rstrip("/")))
    stored |= {path: entry for path, sides in changeset.changes.items() if (entry := sides.before or sides.after)}
    for path, entry in stored.items():
        name = path.removeprefix(prefix)
        is_object = _OBJECT_FILE.fullmatch(name) and entry.kind == FILE
        if is_object and entry.size <= budget and not os.path.lexists(path):
            budget -= entry.size
            (into / name).parent.mkdir(exist_ok=True)
            with suppress(Damaged), (into / name).open("wb") as file:
                file.writelines(stored_chunks(changeset.blobs, entry))
