"""Decides which paths are build outputs. docs/builds.md has the same list for users."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from takeback.effects.files.builds import makefiles, typescript
from takeback.effects.files.builds.git_files import GitFiles
from takeback.effects.files.builds.project_files import ProjectFiles
from takeback.effects.files.paths import ancestors_of, parent_of
from takeback.store.system.paths import is_within

CACHE_SIGNATURE = b"Signature: 8a477f597d28d172789f06886806bc55"
BUILD_FILES = (
    *makefiles.NAMES,
    *("build.ninja", "CMakeLists.txt", "meson.build", "Cargo.toml", "go.mod", "package.json", "tsconfig.json"),
    *("pyproject.toml", "setup.py", "pom.xml", "build.gradle", "build.gradle.kts", "mix.exs", "dune-project"),
)
FRAMEWORK_FOLDERS = (".next", ".nuxt", ".output", ".svelte-kit", ".gradle", "_build")
REPORT_FOLDERS = ("test-results", "playwright-report", "blob-report")
USUAL_FOLDERS = ("build", "dist")
FOLDERS_IF_IGNORED = ("target", "out", "obj", "coverage", "htmlcov")
"""These names are as often a person's own, so git has to ignore the folder too."""

_INSTALLED = ("node_modules", "site-packages", ".git")
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta")
_SCRATCH_FOLDERS = ("/__pycache__", "/node_modules/.tmp", "/node_modules/.vite-temp", ".egg-info")
_TEST_FOLDERS = ("/.nyc_output", "/.hypothesis", "/.phpunit.cache")
_TEST_RECORD = re.compile(
    r"/(\.coverage(\.[^/]+)?|coverage\.(xml|json|lcov|out)|lcov\.info|junit\.xml|\.(eslint|stylelint)cache"
    r"|\.phpunit\.result\.cache|\.rspec_status|\.testmondata(-wal|-shm)?|\.dmypy\.json|[^/]+\.(gcda|profraw))$"
)
_ENV_FILE = re.compile(r"/(\.env(\.[^/]+)?|[^/]+\.env)$")
_DATA = re.compile(r"\.(pem|key|p12|jks|keystore|csv|tsv|db|sqlite3?)$")
_ARTEFACT = re.compile(
    r"\.([cm]?js|d\.[cm]?ts|map|css|html|wasm|[oad]|lo|obj|gch|so(\.\d+)*|dylib|dll|pdb|exe|class|[jw]ar|pyc|whl|gz|lst)$"
    r"|cache|stamp|manifest|hash|fingerprint|buildinfo|\.assets\.",
    re.IGNORECASE,
)
"""What compilers and bundlers write, and the records that vouch for it."""
_OBJECT_SUFFIXES = (".o", ".lo", ".gch", ".class", ".pyc")
_PROGRAM_SUFFIXES = ("", ".out", ".exe")
_PROGRAM_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_WRITTEN_BY_HAND = re.compile(
    r"(\.(sh|bash|py|rb|pl|go|rs|c|cc|cpp|h|hpp|java|tsx|md|mk|cmake|toml|ya?ml|env)|(?<!\.d)\.ts|/Dockerfile|/Makefile)$"
)
_NINJA_FILES = (".ninja_log", ".ninja_deps")
_INCLUDE = re.compile(r"^[-s]?include +([^$#\n\0]+)$", re.MULTILINE)
_BUILDDIR = re.compile(r"^builddir *= *([^$\n\0]+)$", re.MULTILINE)


@dataclass(frozen=True)
class Build:
    """Outputs that are only right together, since the tool's records speak of them all."""

    kind: Literal["cache", "configured", "ninja", "tsc", "folder", "file"]
    """A `cache` has the tag or is cargo's, and CMake or Meson has `configured` a folder. Only tools write in those."""
    path: str
    records: frozenset[str] = field(default=frozenset(), compare=False)
    """Files in which the tool keeps what is up to date. Without them it builds anew."""
    places: frozenset[str] = field(default=frozenset(), compare=False)
    """Where the outputs are that those speak of."""

    @property
    def folders(self) -> Collection[str]:
        """The folders that it has to itself."""
        if self.kind == "tsc":
            return sorted(self.places - self.records)
        return () if self.kind in ("ninja", "file") else (self.path,)


def may_be_handmade(path: str, build: Build) -> bool:
    """Whether a file in an output folder may be one that no build makes."""
    if not build.folders or build.kind == "tsc":
        return False
    if build.kind == "folder" and os.path.basename(build.path) not in FRAMEWORK_FOLDERS:
        return not _ARTEFACT.search(path, len(build.path))
    return bool(_DATA.search(path)) and parent_of(path) == build.path


class BuildOutput(NamedTuple):
    build: Build
    is_tracked: bool
    """Then it is generated, and git has it all the same. A revert treats it as any source, but for its time."""


@dataclass(frozen=True)
class _Folder:
    """What a folder and those above it say about the files in it."""

    build: Build | None = None
    is_installed: bool = False
    """Packages are no outputs, though they may have a tag or a `dist`: no build brings them up to date."""
    is_usual: bool = False
    """It has an output folder's name, and nothing else shows that it is one."""
    is_in_project: bool = False
    rules: tuple[tuple[str, makefiles.MakeRules], ...] = ()
    ninjas: tuple[Build, ...] = ()


class OutputFinder:
    def __init__(self, files: ProjectFiles, workspace: str, roots: Collection[str], paths: Collection[str]) -> None:
        """Prepare to be asked about these `paths`, and maybe about others beside them."""
        self._files = files
        self._git = GitFiles(files)
        self._workspace = workspace
        self._folders = {parent_of(root): _Folder() for root in (*roots, workspace)}
        self._folders = {folder: each for folder, each in self._folders.items() if not is_within(folder, workspace)}
        self._folders[""] = _Folder()
        self._projects: set[str] = set()
        self._builds: dict[str, Build] = {}
        for folder in set(map(parent_of, paths)):
            self._folder(folder)
        build_infos = [path for path in paths if path.endswith(typescript.BUILD_INFO)]
        own = [path for path in build_infos if not self._folder(parent_of(path)).is_installed]
        self._typescript = typescript.TypeScriptProjects(files, self._projects, own)

    def of_file(self, path: str) -> BuildOutput | None:
        build = self._build_of(path, self._folder(parent_of(path)))
        return BuildOutput(build, self._git.tracks(path)) if build else None

    def of_folder(self, path: str) -> Build | None:
        folder = self._folder(path)
        if folder.is_installed or (folder.build and folder.build.kind != "folder"):
            return folder.build
        project = self._typescript.owner_of(path)
        return self._tsc_build(project) if project else folder.build

    def blind_to(self, path: str, is_link: bool) -> Iterator[str]:
        """Yield the Makefiles' targets that no time tells of a change to this source."""
        for top, rules in self._folder(parent_of(path)).rules:
            targets = (_joined(top, target) for target in rules.blind_to(path[len(top) + 1 :], is_link))
            yield from (target for target in targets if is_within(target, top))

    def _build_of(self, path: str, folder: _Folder) -> Build | None:
        if _ENV_FILE.search(path):
            return None
        if folder.is_installed or (folder.build and folder.build.kind != "folder"):
            return folder.build
        if project := self._typescript.emitter_of(path):
            return self._tsc_build(project)
        for ninja in folder.ninjas:
            if path in ninja.places or path.removesuffix(".d") in ninja.places:
                return ninja
        if folder.build:
            return folder.build
        if self._is_loose_output(path, folder):
            return Build("file", path)
        return None

    def _is_loose_output(self, path: str, folder: _Folder) -> bool:
        if (folder.is_usual or _TEST_RECORD.search(path)) and not _WRITTEN_BY_HAND.search(path):
            return True
        if any(rules.make(path[len(top) + 1 :], self._exists_in(top)) for top, rules in folder.rules):
            return True
        if not folder.is_in_project:
            return False
        stem, suffix = os.path.splitext(path)
        if suffix in _OBJECT_SUFFIXES or (suffix == ".d" and self._files.has(f"{stem}.o")):
            return not self._git.tracks(path)  # A vendored one has no source from which it would be built again.
        if suffix not in _PROGRAM_SUFFIXES or not self._files.is_executable(path):
            return False
        return any(each in _PROGRAM_MAGIC for each in self._files.beginnings(path, 4)) and not self._git.tracks(path)

    def _exists_in(self, folder: str) -> Callable[[str], bool]:
        return lambda name: "\0" not in name and self._files.has(os.path.normpath(os.path.join(folder, name)))

    def _tsc_build(self, project: typescript.TypeScriptProject) -> Build:
        if project.folder not in self._builds:
            records = frozenset(project.build_infos)
            self._builds[project.folder] = Build("tsc", project.folder, records, records | project.out_dirs)
        return self._builds[project.folder]

    def _folder(self, path: str) -> _Folder:
        if path not in self._folders:
            unknown = [path]
            for folder in ancestors_of(path):
                if folder in self._folders:
                    break
                unknown.append(folder)
            for folder in reversed(unknown):
                self._folders[folder] = self._look_at(folder, self._folders[parent_of(folder)])
        return self._folders[path]

    def _look_at(self, path: str, above: _Folder) -> _Folder:
        if above.build and above.build.kind != "folder":
            return above
        if path.endswith(_SCRATCH_FOLDERS) and not (above.is_installed and path.endswith(".egg-info")):
            return _Folder(Build("cache", path))
        if above.is_installed:
            return above
        if path.endswith(_TEST_FOLDERS):
            return _Folder(Build("cache", path))
        if os.path.basename(path) in _INSTALLED or self._has(path, *_ENVIRONMENT_SIGNS):
            return _Folder(is_installed=True)
        found = above if path == self._workspace else self._as_output_folder(path, above)
        if found.build and found.build.kind != "folder":
            return found
        if self._has(path, *BUILD_FILES):
            self._projects.add(path)
            rules = tuple((path, each) for each in self._rules_in(path))
            found = replace(found, is_in_project=True, rules=(*found.rules, *rules))
        if ninja := self._ninja_in(path):
            found = replace(found, ninjas=(*found.ninjas, ninja))
        return found

    def _as_output_folder(self, path: str, above: _Folder) -> _Folder:
        beside, _, name = path.rpartition("/")
        if self._has(path, "CMakeCache.txt", "meson-private") and not self._has(path, "CMakeLists.txt", "meson.build"):
            return _Folder(Build("configured", path))
        tags = self._files.beginnings(f"{path}/CACHEDIR.TAG", len(CACHE_SIGNATURE))
        if CACHE_SIGNATURE in tags or (name == "target" and self._has(beside, "Cargo.toml")):
            return _Folder(Build("cache", path))
        is_listed = name in (*FRAMEWORK_FOLDERS, *REPORT_FOLDERS, *USUAL_FOLDERS, *FOLDERS_IF_IGNORED)
        if above.build or not is_listed or not self._has(beside, *BUILD_FILES):
            return above
        if name in (*FRAMEWORK_FOLDERS, *REPORT_FOLDERS) or self._git.ignores_files_in(path):
            return replace(above, build=Build("folder", path))
        return replace(above, is_usual=name in USUAL_FOLDERS and not self._git.tracks_files_in(path))

    def _rules_in(self, folder: str) -> list[makefiles.MakeRules]:
        if self._has(folder, "Makefile.in"):  # Its rules would have autotools run again, which few have installed.
            return []

        def included(text: str) -> str:
            names = (name for line in _INCLUDE.findall(text) for name in line.split() if not name.endswith(".d"))
            return "\n".join(each for name in names for each in sorted(self._files.texts(_joined(folder, name))))

        texts = (text for name in makefiles.NAMES for text in self._files.texts(f"{folder}/{name}"))
        return [makefiles.rules_in(_INCLUDE.sub(lambda line: included(line[0]), text)) for text in texts]

    def _ninja_in(self, folder: str) -> Build | None:
        """Return a folder's ninja build, if it has one. Its log names each output, relative to where it ran."""
        if not self._has(folder, "build.ninja"):
            return None
        manifests = self._files.texts(f"{folder}/build.ninja")
        log_folders = {
            folder,
            *(_joined(folder, name.strip()) for text in manifests for name in _BUILDDIR.findall(text)),
        }
        logs = frozenset(f"{each}/.ninja_log" for each in log_folders)
        lines = (line.split("\t") for log in logs for text in self._files.texts(log) for line in text.splitlines())
        built = {_joined(folder, fields[3]) for fields in lines if len(fields) == 5}
        own = {f"{each}/{name}" for each in log_folders for name in _NINJA_FILES}
        return Build("ninja", folder, logs, frozenset(built | own))

    def _has(self, folder: str, *names: str) -> bool:
        return any(self._files.has(f"{folder}/{name}") for name in names)


def _joined(folder: str, name: str) -> str:
    return os.path.normpath(os.path.join(folder, name))
