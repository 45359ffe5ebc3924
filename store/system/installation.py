"""Knows the files that takeback's command needs in order to run. The tracer asks, so it loads little until it must."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property

import takeback

_COMMAND = "takeback"
_EXTRA = "cli"
_SITE_FOLDERS = ("site-packages", "dist-packages")
_LIBRARIES = r"lib(?:python[\d.]+t?|ssl|crypto|sqlite3|ffi|z|zstd|bz2|lzma|uuid|expat|mpdec)\.so"
_REQUIREMENT = r"([\w.-]+)\s*(?:\[([^\]]*)\])?"
_ONLY_WITH_EXTRA = r"""extra\s*==\s*["']([\w.-]+)"""


class Installation:
    """Takeback's own code, the packages that it depends on, its command, and a Python that lies in the user's home.

    Other packages in the same environment are no part of it, and neither is a Python of the system's. Nor is the
    source of an editable installation, while that is what the run works on.
    """

    def __init__(self, workspace: str) -> None:
        self._sites = tuple({f"{os.path.realpath(it)}/" for it in sys.path if it.endswith(_SITE_FOLDERS)})
        source = (it for it in _own_folders() if it.startswith(self._sites) or not f"{it}/".startswith(f"{workspace}/"))
        self._folders = tuple(f"{folder}/" for folder in source)
        self._files = {f"{os.path.realpath(sys.prefix)}/pyvenv.cfg"}
        self._libraries: str | None = None
        for command in _commands():
            self._files.update(links_on_the_way(command), [os.path.realpath(command)])
        python = os.path.realpath(sys.executable)
        links = list(links_on_the_way(sys.executable))
        prefixes = (f"{os.path.realpath(os.path.expanduser('~'))}/", f"{os.path.realpath(sys.prefix)}/")
        if python.startswith(prefixes[0]) and prefixes[0] != "//":
            standard_library = os.path.realpath(os.path.dirname(os.__file__))
            self._folders += (f"{standard_library}/",)
            self._libraries = os.path.dirname(standard_library)
            self._files.add(python)
        self._files.update(link for link in links if link.startswith(prefixes[: 1 + (sys.prefix != sys.base_prefix)]))
        self._near = (*self._folders, *self._sites, *([f"{self._libraries}/"] if self._libraries else []))

    def has(self, path: str) -> bool:
        if path in self._files:
            return True
        if not path.startswith(self._near) or "/__pycache__" in path:
            return False
        if path.startswith(self._sites):
            return path in self._packages or f"{path}/".startswith(self._folders_in_sites)
        folder, _, name = path.rpartition("/")
        is_others = any(f"/{site}/" in path for site in _SITE_FOLDERS)  # They lie in the standard library's folder.
        is_library = folder == self._libraries and bool(re.match(_LIBRARIES, name))
        return is_library or (path.startswith(self._folders) and not is_others)

    def lies_under(self, folder: str) -> bool:
        """Whether a part of it would move with a folder."""
        return folder in self._holders or (folder.startswith(self._sites) and self.has(folder))

    @cached_property
    def _folders_in_sites(self) -> tuple[str, ...]:
        return tuple(folder for folder in self._folders if folder.startswith(self._sites))

    @cached_property
    def _holders(self) -> set[str]:
        return _folders_above([*self._files, *self._folders, *self._sites])

    @cached_property
    def _packages(self) -> set[str]:
        """The files of the packages that the command needs, and the folders that hold those."""
        files = set(_files_of_requirements())
        return files | _folders_above(files)


def links_on_the_way(path: str, most: int = 40) -> Iterator[str]:
    """Yield each symbolic link that is followed to reach a path."""
    reached = ""
    for name in filter(None, os.path.abspath(path).split("/")):
        step = f"{reached}/{name}"
        if most and os.path.islink(step):
            yield step
            yield from links_on_the_way(os.path.join(reached or "/", os.readlink(step)), most - 1)
            step = os.path.realpath(step)
        reached = step.rstrip("/")


def _own_folders() -> set[str]:
    """Return the package's folder, and those that it links to if it is editable."""
    package = os.path.dirname(os.path.realpath(takeback.__file__))
    with os.scandir(package) as items:
        return {package, *(os.path.realpath(item.path) for item in items if item.is_symlink())}


def _commands() -> list[str]:
    """Return the script in the environment, and the names under which the user's PATH has a `takeback`."""
    folders = [os.path.dirname(sys.executable), os.path.expanduser("~/.local/bin"), *os.get_exec_path()]
    paths = [f"{folder}/{_COMMAND}" for folder in folders if os.path.isabs(folder)]
    own = [path for path in paths if os.path.realpath(path) == os.path.realpath(paths[0]) and os.path.isfile(path)]
    return own or [path for path in paths[1:] if os.path.isfile(path)][:1]


def _folders_above(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def _files_of_requirements() -> Iterator[str]:
    import csv
    from importlib import metadata

    wanted = [(_COMMAND, ""), (_COMMAND, _EXTRA)]
    for name, extra in wanted:
        try:
            package = metadata.distribution(name)
        except metadata.PackageNotFoundError:  # It is for another system, or another version of Python.
            continue
        if not extra:
            site = os.path.realpath(str(package.locate_file("")))
            rows = csv.reader((package.read_text("RECORD") or "").splitlines())
            yield from (f"{site}/{row[0]}" for row in rows if row and not row[0].startswith(".."))
        for requirement in package.requires or ():
            found = re.match(_REQUIREMENT, requirement)
            if found and extra in (re.findall(_ONLY_WITH_EXTRA, requirement) or [""]):
                extras = {"", *map(str.strip, (found[2] or "").split(","))}
                wanted += sorted({(found[1].lower().replace("_", "-"), each) for each in extras} - {*wanted})
