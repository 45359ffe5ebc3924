"""Turns a stack of reftables into the files of git's older format, and back.

`git refs migrate` does both, in a scratch repository that has no settings and no hooks.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from takeback.effects.files.git.objects import GitFailed, installed_gits, run_git

LIST = "tables.list"
OLDEST_GIT = (2, 52)
"""Older ones cannot migrate reflogs, or change their lines on the way."""
_OF_REFS = re.compile(
    r"(refs|logs)(/.*)?|packed-refs|(?!FETCH_HEAD|MERGE_HEAD)([A-Z_]+_)?HEAD"
    r"|AUTO_MERGE|BISECT_EXPECTED_REV|MERGE_AUTOSTASH|NOTES_MERGE_(PARTIAL|REF)"
)

Files = Mapping[str, bytes]


def is_in_tables(name: str) -> bool:
    """Whether a reftable holds what the older format has under this name in a git folder."""
    return bool(_OF_REFS.fullmatch(name))


def is_sha256(tables: Files) -> bool:
    return any(data[:5] == b"REFT\2" and data[24:28] == b"s256" for data in tables.values())


def as_files(tables: Files) -> Files:
    with _scratch("reftable", is_sha256(tables)) as folder:
        stubs = {"HEAD": b"ref: refs/heads/.invalid\n", "refs/heads": b""}
        _fill(folder, stubs | {f"reftable/{name}": data for name, data in tables.items()})
        run_git(_able_git(), folder, ["refs", "migrate", "--ref-format=files"])
        found = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
        return {name: path.read_bytes() for name, path in found.items() if is_in_tables(name)}


def as_tables(files: Files, sha256: bool) -> Files:
    """Convert loose refs and logs into a stack of tables. Its list comes last."""
    with _scratch("files", sha256) as folder:
        refs = {name for name, data in files.items() if name.startswith("refs/") and not data.startswith(b"ref:")}
        _fill(folder, {name: files[name] for name in files.keys() - refs} | {"packed-refs": packed(files, refs)})
        run_git(_able_git(), folder, ["refs", "migrate", "--ref-format=reftable"])
        names = (folder / "reftable" / LIST).read_text().split()
        return {name: (folder / "reftable" / name).read_bytes() for name in (*names, LIST)}


def packed(files: Files, refs: Iterable[str]) -> bytes:
    return b"".join(b"%s %s\n" % (files[ref].strip(), os.fsencode(ref)) for ref in sorted(refs))


@contextmanager
def _scratch(ref_format: str, sha256: bool) -> Iterator[Path]:
    extensions = f"refstorage = {ref_format}\nobjectformat = {'sha256' if sha256 else 'sha1'}\n"
    try:
        with tempfile.TemporaryDirectory(prefix="takeback-git-") as name:
            folder = Path(name)
            for inner in ("refs", "objects"):
                (folder / inner).mkdir()
            core = "repositoryformatversion = 1\nbare = true\nfsync = none\n"
            (folder / "config").write_text(f"[core]\n{core}[extensions]\n{extensions}")
            yield folder
    except OSError as error:
        raise GitFailed(f"its refs could not be laid out for git: {error.strerror}") from error


def _fill(folder: Path, files: Files) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _able_git() -> str:
    for git in installed_gits():
        with suppress(OSError, subprocess.SubprocessError):
            if _version(git, Path(git).stat().st_mtime_ns) >= OLDEST_GIT:
                return git
    cure = "a worker that `takeback down` has stopped starts again with yours"
    raise GitFailed("a reftable needs git {}.{} or later on the worker's PATH; {}".format(*OLDEST_GIT, cure))


@cache
def _version(git: str, installed_at: int) -> tuple[int, ...]:
    said = subprocess.run([git, "version"], env={}, cwd="/", capture_output=True, timeout=20, check=True).stdout
    return tuple(map(int, re.findall(rb"\d+", said)[:2]))
