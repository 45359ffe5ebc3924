"""An agent's settings files: changing them in memory, writing them whole, and keeping new ones out of git."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from takeback.contract.bounded_parsing import MOST_JSON_ITEMS, MOST_SETTINGS_ITEMS, OverLimit, parse_toml
from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.control.interactive.install.json_edit import JsonPath, JsonText
from takeback.store.system.plain_files import LARGEST_SETTINGS_MB, FileRefused, read_plain

MOST_OF_OUR_HOOKS = 20
"""In one file. To take one out means to read the file anew."""
GIT_TIMEOUT = 10
_LARGEST_EXCLUDE_MB = 16
_EXCLUDED = "# Added by `takeback init`"
_BLANK_FILE = [""]
"""Among the places that were there: the file itself, with nothing in it."""
_TABLE = re.compile(r"(?m)^(?=[ \t]*\[)")


class SettingsFile:
    largest_mb = LARGEST_SETTINGS_MB

    def __init__(self, path: Path) -> None:
        self.path = path
        self.found = self._on_disk()
        self.text = self.found

    def _on_disk(self) -> str | None:
        try:
            return read_plain(self.path, self.largest_mb).decode()
        except FileNotFoundError:
            return None
        except FileRefused as error:
            raise self.refusal(str(error.strerror).replace("Is ", "is ", 1)) from None
        except UnicodeDecodeError:
            raise self.refusal("is not UTF-8 text") from None

    def refusal(self, what: str) -> TakebackError:
        return TakebackError("bad_settings", printable(f"{self.path} {what}. Nothing was changed."))

    @property
    def is_tracked(self) -> bool:
        """Whether git tracks the file, or the one that it links to, which is what would really be written."""
        places = {self.path, Path(os.path.realpath(self.path))}
        return any(git(each.parent, "ls-files", "--", f":(literal){each}") for each in places)

    def write(self) -> None:
        target = Path(os.path.realpath(self.path))
        if self._on_disk() != self.found:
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
    most_items = MOST_SETTINGS_ITEMS

    def __init__(self, path: Path, was_there: list[list[str]]) -> None:
        """Read the file.

        `was_there` lists the user's objects and lists that were empty when ours went in, and is added to.
        """
        super().__init__(path)
        self._was_there = was_there
        is_blank = self.found is not None and not self.found.strip()
        if is_blank and _BLANK_FILE not in was_there:
            was_there.append(_BLANK_FILE)
        try:
            self.json = JsonText(self.found or "", str(path), self.most_items)
        except TakebackError as error:
            raise TakebackError("bad_settings", printable(f"{error.reason}. Nothing was changed.")) from None

    def set_hooks(self, wanted: dict[str, dict[str, Any]], is_ours: Callable[[object], bool]) -> None:
        """Make takeback's hooks those that are wanted: one for each event, after the user's own."""
        count = 0
        for event in dict.fromkeys([*self._typed(("hooks",), dict), *wanted]):
            location = ("hooks", event)
            groups = self._typed(location, list) if event in wanted else self.json.get(location)
            ours = [
                (*location, index, "hooks", number)
                for index, group in enumerate(groups if isinstance(groups, list) else ())
                if isinstance(group, dict) and isinstance(group.get("hooks"), list)
                for number, hook in enumerate(group["hooks"])
                if is_ours(hook)
            ]
            if (count := count + len(ours)) > MOST_OF_OUR_HOOKS:
                raise self.refusal(f"has more than {MOST_OF_OUR_HOOKS} hooks of takeback's. Take them out by hand")
            found = [self.json.get(each) for each in ours]
            hook = _with_their_variables(wanted[event], found[0] if found else {}) if event in wanted else None
            if found == ([hook] if hook else []):
                continue
            for each in reversed(ours):
                self._remove(each if len(self.json.get(each[:-1])) > 1 else each[:-2])
            if hook:
                self._add(location, None, {"hooks": [hook]})

    def set_server(self, location: tuple[str, ...], wanted: object, is_ours: Callable[[object], bool]) -> None:
        """Add, update or remove takeback's MCP server.

        One that the user has set up under our name is theirs, and stays.
        """
        found = self._typed(location[:-1], dict).get(location[-1])
        is_theirs = found is not None and not is_ours(found)
        if found == wanted or is_theirs:
            return
        if isinstance(found, dict) and isinstance(wanted, dict):
            wanted = {**found, **_with_their_variables(wanted, found)}
            if found == wanted:
                return
        if found is not None:
            self._remove(location)
        if wanted:
            self._add(location[:-1], location[-1], wanted)

    def _typed(self, location: tuple[str, ...], kind: type) -> Any:
        parent = self._typed(location[:-1], dict) if location[1:] else self.json.get(())
        value = parent.get(location[-1], kind())
        if not isinstance(value, kind):
            raise self.refusal(f"has a `{'.'.join(location)}` that is not {'a list' if kind is list else 'an object'}")
        return value

    def _add(self, location: tuple[str, ...], key: str | None, value: object) -> None:
        while self.json.get(location) is None:
            location, key, value = location[:-1], location[-1], [value] if key is None else {key: value}
        was_empty = not self.json.get(location) and (self.text or "").strip()
        if was_empty and list(location) not in self._was_there:
            self._was_there.append(list(location))
        self.json.add(location, key, value)
        self.text = self.json.text

    def _remove(self, location: JsonPath) -> None:
        """Remove a value, and whatever was there only to hold it."""
        self.json.remove(location)
        self.text = self.json.text
        parent = location[:-1]
        if self.json.is_bare(parent) and list(parent) not in self._was_there:
            if parent:
                self._remove(parent)
            elif self.text.strip() == "{}":
                self.text = "" if _BLANK_FILE in self._was_there else None


class StateFile(JsonFile):
    """Claude Code's file in the user's home, which grows with every project and is no part of any."""

    largest_mb = 256
    most_items = 5 * MOST_JSON_ITEMS


def _with_their_variables(wanted: dict[str, Any], found: dict[str, Any]) -> dict[str, Any]:
    """Add the variables that are there already. A value of the user's wins over a mere reference of ours."""
    theirs = found.get("env")
    if not (theirs and isinstance(theirs, dict)):
        return wanted
    ours = wanted.get("env", {})
    values = {name: value for name, value in ours.items() if value != reference_to(name)}
    return {**wanted, "env": {**ours, **theirs, **values}}


def reference_to(variable: str) -> str:
    return f"${{{variable}}}"


class TomlFile(SettingsFile):
    def __init__(self, path: Path, was_there: list[list[str]]) -> None:
        super().__init__(path)
        was_there += [[]] * (self.found == "")
        self._was_there = bool(was_there)
        self.value = self._read(self.found or "", "is not valid TOML")

    def set_tables(self, wanted: list[str], is_ours: Callable[[str], bool]) -> None:
        """Replace takeback's tables by the wanted ones, which go at the end."""
        text = self.found or ""
        newline = "\r\n" if "\r\n" in text else "\n"
        bom = "\ufeff" * text.startswith("\ufeff")
        wanted = [table.replace("\n", newline) for table in wanted]
        pieces = _TABLE.split(text.removeprefix(bom))
        kept = ""
        ours = [piece for piece in pieces if is_ours(piece)]
        if wanted and all(any(piece.startswith(table) for piece in ours) for table in wanted):
            return
        for piece in pieces:
            if is_ours(piece):  # The comments after it are about what follows.
                rest = re.sub(r"(?s)\A.*^[ \t]*[^\s#][^\n]*(?:\n|\Z)", "", piece, count=1, flags=re.MULTILINE)
                is_parted = kept.endswith(newline * 2) or not rest.strip()
                kept = kept.removesuffix(newline) if is_parted else kept
                piece = rest
            kept += piece
        for table in wanted:
            kept += newline * bool(kept) + table
        self._read(kept, "cannot take takeback's tables as it is written")
        if ours or wanted:
            self.text = bom + kept if bom + kept or self._was_there else None

    def _read(self, text: str, problem: str) -> dict[str, Any]:
        try:
            return parse_toml(text.removeprefix("\ufeff"))
        except OverLimit as error:
            raise self.refusal(f"is beyond what settings may be: {error}") from None
        except ValueError as error:
            raise self.refusal(f"{problem}: {error}") from None


def git(folder: Path, *words: str) -> str:
    """Run git in a folder and return its output, which is empty outside a repository."""
    folder = next(each for each in (folder, *folder.parents) if each.is_dir())
    if not any(os.path.lexists(each / ".git") for each in (folder, *folder.parents)):
        return ""
    environment = {**os.environ, "LC_ALL": "C"}
    try:
        done = subprocess.run(
            ["git", *words], cwd=folder, env=environment, capture_output=True, input=b"", timeout=GIT_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        reason = f"git gave no answer within {GIT_TIMEOUT} s in {folder}. Is one of its files a FIFO or a device?"
        raise TakebackError("bad_settings", printable(reason)) from None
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
    found = read_plain(exclude, _LARGEST_EXCLUDE_MB) if exclude.exists() else b""
    if hidden and lines not in found:
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("ab") as file:
            file.write(b"\n" * (found[-1:] not in b"\n") + lines)
    elif not hidden and lines in found:
        exclude.write_bytes(found.replace(lines, b""))
