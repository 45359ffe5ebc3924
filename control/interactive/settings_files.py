"""An agent's settings files: changing them in memory, writing them whole, and keeping new ones out of git."""

import os
import re
import subprocess
import tempfile
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.control.interactive.json_text import JsonText, Place

_EXCLUDED = "# Added by `takeback init`"
_BLANK = [""]
"""Among the places that were there: the file itself, with nothing in it."""
_TABLE = re.compile(r"(?m)^(?=[ \t]*\[)")


class SettingsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.found: str | None = None
        try:
            self.found = path.read_bytes().decode()
        except FileNotFoundError:
            pass
        except UnicodeDecodeError:
            raise self.refusal("is not UTF-8 text") from None
        self.text = self.found

    def refusal(self, what: str) -> TakebackError:
        return TakebackError("bad_settings", printable(f"{self.path} {what}. Nothing was changed."))

    @property
    def is_tracked(self) -> bool:
        """A link leads to the file that would really be written."""
        places = {self.path, Path(os.path.realpath(self.path))}
        return any(git(each.parent, "ls-files", "--", f":(literal){each}") for each in places)

    def write(self) -> None:
        target = Path(os.path.realpath(self.path))
        if SettingsFile(self.path).found != self.found:
            raise TakebackError("bad_settings", printable(f"{self.path} has just been changed. Try again."))
        if self.text is None:
            self.path.unlink()
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        fd, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with open(fd, "wb") as file:
                file.write(self.text.encode())
                if self.found is not None:
                    status = target.stat()
                    os.fchmod(fd, status.st_mode & 0o7777)
                    with suppress(PermissionError):
                        os.fchown(fd, status.st_uid, status.st_gid)
                file.flush()
                os.fsync(fd)
            os.replace(temporary, target)
        except BaseException:
            os.unlink(temporary)
            raise


class JsonFile(SettingsFile):
    def __init__(self, path: Path, was_there: list[list[str]]) -> None:
        """`was_there` has the places that were the user's, though empty, when ours went in. It is added to."""
        super().__init__(path)
        self._was_there = was_there
        if self.found is not None and not self.found.strip() and _BLANK not in was_there:
            was_there.append(_BLANK)
        try:
            self.json = JsonText(self.found or "", str(path))
        except TakebackError as error:
            raise TakebackError("bad_settings", printable(f"{error.reason}. Nothing was changed.")) from None

    def set_hooks(self, wanted: dict[str, dict[str, Any]], is_ours: Callable[[object], bool]) -> None:
        """One hook for each event, after the user's own."""
        for event in dict.fromkeys([*self._typed(("hooks",), dict), *wanted]):
            place = ("hooks", event)
            groups = self._typed(place, list) if event in wanted else self.json.get(place)
            ours = [
                (*place, index, "hooks", number)
                for index, group in enumerate(groups if isinstance(groups, list) else ())
                if isinstance(group, dict) and isinstance(group.get("hooks"), list)
                for number, hook in enumerate(group["hooks"])
                if is_ours(hook)
            ]
            if [self.json.get(each) for each in ours] == ([wanted[event]] if event in wanted else []):
                continue
            for each in reversed(ours):
                self._remove(each if len(self.json.get(each[:-1])) > 1 else each[:-2])
            if event in wanted:
                self._add(place, None, {"hooks": [wanted[event]]})

    def set_server(self, place: tuple[str, ...], wanted: object, is_ours: Callable[[object], bool]) -> None:
        """One that the user has set up under our name is theirs, and stays."""
        found = self._typed(place[:-1], dict).get(place[-1])
        if found == wanted or (found is not None and not is_ours(found)):
            return
        if isinstance(found, dict) and isinstance(wanted, dict):
            wanted = {**found, **wanted, "env": {**(found.get("env") or {}), **wanted.get("env", {})}}
            if found == {name: value for name, value in wanted.items() if value or name in found}:
                return
        if found is not None:
            self._remove(place)
        if wanted:
            self._add(place[:-1], place[-1], wanted)

    def _typed(self, place: tuple[str, ...], kind: type) -> Any:
        parent = self._typed(place[:-1], dict) if place[1:] else self.json.get(())
        value = parent.get(place[-1], kind())
        if not isinstance(value, kind):
            raise self.refusal(f"has a `{'.'.join(place)}` that is not {'a list' if kind is list else 'an object'}")
        return value

    def _add(self, place: tuple[str, ...], key: str | None, value: object) -> None:
        while self.json.get(place) is None:
            place, key, value = place[:-1], place[-1], [value] if key is None else {key: value}
        if not self.json.get(place) and (self.text or "").strip() and list(place) not in self._was_there:
            self._was_there.append(list(place))
        self.json.add(place, key, value)
        self.text = self.json.text

    def _remove(self, place: Place) -> None:
        """With whatever was there only to hold it."""
        self.json.remove(place)
        self.text, parent = self.json.text, place[:-1]
        if self.json.is_bare(parent) and list(parent) not in self._was_there:
            if parent:
                self._remove(parent)
            elif self.text.strip() == "{}":
                self.text = "" if _BLANK in self._was_there else None


class TomlFile(SettingsFile):
    def __init__(self, path: Path, was_there: list[list[str]]) -> None:
        super().__init__(path)
        was_there += [[]] * (self.found == "")
        self._was_there = bool(was_there)
        self.value = self._read(self.found or "", "is not valid TOML")

    def set_tables(self, wanted: list[str], is_ours: Callable[[str], bool]) -> None:
        """Ours are whole tables, at the end."""
        text = self.found or ""
        newline = "\r\n" if "\r\n" in text else "\n"
        bom = "\ufeff" * text.startswith("\ufeff")
        wanted = [table.replace("\n", newline) for table in wanted]
        pieces, kept = _TABLE.split(text.removeprefix(bom)), ""
        ours = [piece for piece in pieces if is_ours(piece)]
        if wanted and all(any(piece.startswith(table) for piece in ours) for table in wanted):
            return
        for piece in pieces:
            if is_ours(piece):  # The comments after it are about what follows.
                rest = re.sub(r"(?s)\A.*^[ \t]*[^\s#][^\n]*(?:\n|\Z)", "", piece, count=1, flags=re.MULTILINE)
                is_parted = kept.endswith(newline * 2) or not rest.strip()
                kept, piece = kept.removesuffix(newline) if is_parted else kept, rest
            kept += piece
        for table in wanted:
            kept += newline * bool(kept) + table
        self._read(kept, "cannot take takeback's tables as it is written")
        if ours or wanted:
            self.text = bom + kept if bom + kept or self._was_there else None

    def _read(self, text: str, problem: str) -> dict[str, Any]:
        try:
            return tomllib.loads(text.removeprefix("\ufeff"))
        except tomllib.TOMLDecodeError as error:
            raise self.refusal(f"{problem}: {error}") from None


def git(folder: Path, *words: str) -> str:
    """Nothing outside a repository."""
    folder = next(each for each in (folder, *folder.parents) if each.is_dir())
    if not any(os.path.lexists(each / ".git") for each in (folder, *folder.parents)):
        return ""
    environment = {**os.environ, "LC_ALL": "C"}
    done = subprocess.run(["git", *words], cwd=folder, env=environment, capture_output=True, stdin=subprocess.DEVNULL)
    said = done.stderr.decode(errors="replace").strip()
    if done.returncode > 1 and not re.search("not a git repository|is outside repository|beyond a symbolic", said):
        raise TakebackError("bad_settings", printable(f"git cannot tell what it tracks in {folder}: {said}"))
    return os.fsdecode(done.stdout).removesuffix("\n")


def hide_from_git(path: Path, hidden: bool) -> None:
    top = git(path.parent, "rev-parse", "--show-toplevel")
    real = Path(os.path.realpath(path))
    if not (top and real.is_relative_to(top)):
        return
    exclude = Path(top, git(Path(top), "rev-parse", "--git-path", "info/exclude"))
    pattern = "/" + re.sub(r"([\\*?\[])", r"\\\1", str(real.relative_to(top)))
    lines = os.fsencode(f"{_EXCLUDED}\n{pattern}\n")
    found = exclude.read_bytes() if exclude.exists() else b""
    if hidden and lines not in found:
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("ab") as file:
            file.write(b"\n" * (found[-1:] not in b"\n") + lines)
    elif not hidden and lines in found:
        exclude.write_bytes(found.replace(lines, b""))
