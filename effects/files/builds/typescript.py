"""Finds where tsc writes.

It goes by the contents of its .tsbuildinfo, and never looks whether the outputs match that.
"""

import os
import re
from dataclasses import dataclass, field

from takeback.effects.files.builds.project_files import ProjectFiles
from takeback.effects.files.paths import ancestors_of, parent_of
from takeback.store.system.paths import is_within

BUILD_INFO = ".tsbuildinfo"

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_PLACE = re.compile(r'"(outDir|declarationDir|tsBuildInfoFile)"\s*:\s*"([^"\\\0]+)"')
_EMITTED = re.compile(r"(.+?)(?:\.d\.[cm]?ts|\.[cm]?js|\.jsx)(?:\.map)?")
_SOURCE_SUFFIXES = (".ts", ".tsx", ".mts", ".cts")


@dataclass
class TypeScriptProject:
    folder: str
    out_dirs: set[str] = field(default_factory=set)
    build_infos: set[str] = field(default_factory=set)


class TypeScriptProjects:
    """The projects above some paths. An `outDir` may lie anywhere, so all are found before any path is judged."""

    def __init__(self, files: ProjectFiles, folders: set[str], build_infos: list[str]) -> None:
        self._files = files
        self._by_folder = {folder: self._read(folder) for folder in folders if files.has(f"{folder}/tsconfig.json")}
        self._by_out_dir = {out: project for project in self._by_folder.values() for out in sorted(project.out_dirs)}
        for path in build_infos:
            self._add_build_info(path)

    def emitter_of(self, path: str) -> TypeScriptProject | None:
        if path.endswith(BUILD_INFO):
            return next((project for project in self._by_folder.values() if path in project.build_infos), None)
        emitted = _EMITTED.fullmatch(path) if self._by_folder else None
        if emitted is None and not (self._by_out_dir and path.endswith(".json")):
            return None
        if project := self.owner_of(parent_of(path)):
            return project
        if emitted and any(self._files.has(emitted[1] + suffix) for suffix in _SOURCE_SUFFIXES):
            return self._nearest(path)
        return None

    def owner_of(self, folder: str) -> TypeScriptProject | None:
        """Return the project whose `outDir` is this folder, or holds it."""
        found = (self._by_out_dir.get(each) for each in (folder, *ancestors_of(folder))) if self._by_out_dir else ()
        return next(filter(None, found), None)

    def _nearest(self, path: str) -> TypeScriptProject | None:
        return next((self._by_folder[folder] for folder in ancestors_of(path) if folder in self._by_folder), None)

    def _read(self, folder: str) -> TypeScriptProject:
        project = TypeScriptProject(folder)
        for name in self._files.names(folder):
            if name.startswith("tsconfig") and name.endswith(".json"):
                self._add_places(project, f"{folder}/{name}")
        for place in {folder, *project.out_dirs}:
            project.build_infos |= {f"{place}/{name}" for name in self._files.names(place) if name.endswith(BUILD_INFO)}
        return project

    def _add_build_info(self, path: str) -> None:
        """Read a .tsbuildinfo, which has the options in force, also those that a tsconfig.json elsewhere has set."""
        folder = parent_of(path)
        project = self.emitter_of(path) or self.owner_of(folder) or self._nearest(path)
        project = project or self._by_folder.setdefault(folder, TypeScriptProject(folder))
        project.build_infos.add(path)
        self._add_places(project, path)
        for out_dir in project.out_dirs:
            self._by_out_dir.setdefault(out_dir, project)

    def _add_places(self, project: TypeScriptProject, settings: str) -> None:
        for text in self._files.texts(settings):
            bare = text if settings.endswith(BUILD_INFO) else _STRING_OR_COMMENT.sub(lambda found: found[1] or "", text)
            for option, value in _PLACE.findall(bare):
                place = os.path.normpath(os.path.join(parent_of(settings), value.replace("${configDir}", ".")))
                if option == "tsBuildInfoFile":
                    project.build_infos.update([place] if place.endswith(BUILD_INFO) else [])
                elif not is_within(project.folder, place):  # Or else the sources would lie in it too.
                    project.out_dirs.add(place)
