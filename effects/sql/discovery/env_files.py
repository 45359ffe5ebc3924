"""Reading the variables that a project's programs get: the environment, over its `.env` files for development."""

import codecs
import io
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

LARGEST_FILE = 1 << 18
_LONGEST_VALUE = 1 << 13
_FILES = (".env", ".env.dev", ".env.development", ".env.local", ".env.dev.local", ".env.development.local")
"""A later one overrides an earlier one."""
_READ_ONLY_DOT_ENV = ("prisma", "prisma.config.ts", "drizzle.config.ts")
"""Signs of tools that know nothing of `.env.local`, and so may use another database than the application."""
_PARTS = ("prisma", "backend", "server", "api")
_FOLDERS_OF_PARTS = ("apps", "packages", "services")
_MAY_NAME_ONE = re.compile(r"DATABASE|DATASOURCE|DB(?!US)|POSTGRES|^PG|_PG|SQL|MONGO|DIRECT_URL")
_ASSIGNED = re.compile(r"^[ \t]*(?:export[ \t]+)?'?(\w+)", re.MULTILINE)


@dataclass
class ProjectVariables:
    folder: Path
    """Where relative paths start."""
    values: dict[str, str] = field(repr=False)
    sources: dict[str, str]
    """Where each variable was set."""
    interpolated: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class UnreadableEnvFile:
    source: str
    why: str


def variables_of(workspace: Path, environ: Mapping[str, str]) -> Iterator[ProjectVariables | UnreadableEnvFile]:
    """Yield the variables of each folder that has such files, unless they cannot name a database."""
    inherited = any(map(_MAY_NAME_ONE.search, environ))
    if inherited:
        yield _merged(workspace, {}, environ)
    for folder in _folders(workspace):
        texts = {}
        for name in _FILES:
            source = os.path.relpath(folder / name, workspace)
            try:
                texts[source] = _read(folder / name)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):  # A virtual environment may be `.env`.
                continue
            except (OSError, ValueError) as error:
                yield UnreadableEnvFile(source, f"It was not read: {getattr(error, 'strerror', None) or error}.")
        if not any(_MAY_NAME_ONE.search(name) for text in texts.values() for name in _ASSIGNED.findall(text)):
            continue
        files: dict[str, list[tuple[str, str]]] = {}
        for source, text in texts.items():
            files[source], bad_lines = _parsed(text)
            yield from (
                UnreadableEnvFile(source, f"Its line {line} is not NAME=VALUE, with paired quotes.")
                for line in bad_lines
            )
        yield _merged(folder, files, environ)
        if len(files) > 1 and any(os.path.exists(folder / name) for name in _READ_ONLY_DOT_ENV):
            yield _merged(folder, {each: files[each] for each in files if os.path.basename(each) == ".env"}, environ)


def _folders(workspace: Path) -> list[Path]:
    """The workspace, those above it up to its repository's root, and the usual parts of a larger project."""
    upwards = [workspace, *workspace.parents]
    root = next((at for at, each in enumerate(upwards) if os.path.exists(each / ".git")), 0)
    if root and upwards[root] == Path(os.path.realpath(os.path.expanduser("~"))):  # A repository of dotfiles.
        root = 0
    parts = [workspace / name for name in _PARTS]
    for name in _FOLDERS_OF_PARTS:
        with suppress(OSError):
            parts += sorted((workspace / name).iterdir())
    return [*upwards[: root + 1], *filter(os.path.isdir, parts)]


def _read(path: Path) -> str:
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode) or stat.S_ISCHR(mode):  # Such as a link to /dev/null.
        return ""
    if not stat.S_ISREG(mode):  # Even opening a pipe would wake the secrets manager behind it.
        raise ValueError("it is a pipe or the like, and no file")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        data = file.read(LARGEST_FILE + 1) or b""
    if len(data) > LARGEST_FILE:
        raise ValueError(f"it is larger than {LARGEST_FILE >> 10} KiB")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    text = io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read()
    if "\0" in text:
        raise ValueError("it is not text in UTF-8")
    return text


def _parsed(text: str) -> tuple[list[tuple[str, str]], list[int]]:
    """Parse a file into its assignments, and the bad lines that may have been meant to name a database."""
    from dotenv.parser import parse_stream

    assignments, bad_lines = [], []
    for binding in parse_stream(io.StringIO(text)):
        original = binding.original.string
        if binding.key and binding.value is not None:
            assignments.append((binding.key, binding.value))
        elif binding.error and any(map(_MAY_NAME_ONE.search, _ASSIGNED.findall(original))):
            bad_lines.append(binding.original.line + original.removesuffix(original.lstrip()).count("\n"))
    return assignments, bad_lines[:1]


def _merged(folder: Path, files: Mapping[str, list[tuple[str, str]]], environ: Mapping[str, str]) -> ProjectVariables:
    variables = ProjectVariables(folder, dict(environ), dict.fromkeys(environ, "the environment"))
    for source, assignments in files.items():
        for name, value in assignments:
            if not environ.get(name):
                variables.values[name] = _expanded(value, variables)
                variables.sources[name] = source
    for name, value in variables.values.items():
        if "${" in value and not environ.get(name):  # It refers to one that is set further down.
            variables.values[name] = _expanded(value, variables)
    return variables


def _expanded(value: str, variables: ProjectVariables) -> str:
    """Expand the variables in a value.

    `dotenv_values` would take this process's variables, and let a few lines grow to gigabytes.
    """
    if "$" not in value:
        return value
    from dotenv.variables import Variable, parse_variables

    # Compose, Next.js and Ruby also expand $NAME. Where none is set, it is more likely a piece of a password.
    value = re.sub(r"\$(\w+)", lambda match: f"${{{match[1]}}}" if match[1] in variables.values else match[0], value)
    result = ""
    for atom in parse_variables(value):
        if isinstance(atom, Variable):
            variables.interpolated.add(atom.name)
            given = variables.values.get(atom.name, f"${{{atom.name}}}" if atom.default is None else "")
            result += given or atom.default or ""
        else:
            result += atom.resolve({})
        if len(result) > _LONGEST_VALUE:
            break
    return result[:_LONGEST_VALUE]
