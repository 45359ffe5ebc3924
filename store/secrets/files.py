"""Recognise files that are made for secrets, such as `.env`, and read the values in them."""

import io
import json
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from takeback.contract.secrets.names import WHOLE_LINE, is_recognisable, named_strings, secrets_of
from takeback.contract.secrets.patterns import values_by_pattern
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.snapshots.chunks import stored_chunks
from takeback.store.snapshots.trees import FILE, FOLDER, Entry, Snapshot, decode_tree
from takeback.store.system.plain_files import open_plain

MOST_BYTES = 128 << 10
"""How much of one file is read."""
MOST_FILES = 200
MOST_ENTRIES_ON_DISK = 10_000

_NAMES = r"""(?ix)
    \.env (?:rc)? (?:[._~-].*)? | .*\.env | \.flaskenv | \.dev\.vars
  | (?:.*\.|dot)? env (?:[._-](?:local|production|prod|development|dev|stage|staging|test|live|backup|bak|old|orig))++
  | [._]netrc | \.(?:npmrc|yarnrc(?:\.yml)?|pypirc|pgpass|pg_service\.conf|my\.cnf|s3cfg|boto|dockercfg|terraformrc)
  | \.?htpasswd | \.git-credentials | \.?vault[._-]?(?:token|pass).* | .*kubeconfig | auth\.json | rclone\.conf
  | id_(?:rsa|dsa|ecdsa|ed25519) (?!.*\.pub$) .* | .*service[._-]?account.*\.json
  | .*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|keytab|ovpn|tfvars(?:\.json)?|tfstate(?:\.backup)?)
  | (?:.*[._-])? (?:secrets?|credentials?|creds|passwords?|api[_-]?keys?)
    (?: (?:[._-].*)? \.(?:json|ya?ml|toml|ini|txt|xml|csv|cfg|conf|properties|enc|bak) )?
  | \.?token (?:\.(?:json|txt))?
"""
_FOLDERS = frozenset({".ssh", ".gnupg", ".aws", ".azure", ".kube", "secrets", ".secrets", "credentials"})
_PATHS = ("/.docker/config.json", "/gh/hosts.yml")
_CODE_AND_PROSE = (".py", ".js", ".ts", ".tsx", ".go", ".rs", ".rb", ".java", ".c", ".h", ".tf", ".sh", ".md", ".pub")
_SAMPLES = (".example", ".sample", ".template", ".dist")
_NOT_SEARCHED = frozenset({".git", "node_modules", ".venv", "venv", "site-packages", "__pycache__", ".tox"})
_BARE_VALUE = r"(?!(?:[A-Z][A-Z\d_]*|[a-z_.]+)=$)[^\s=:#\[<]++=*+"
"""One word, with any padding of base64. `NAME=` is a setting with no value."""
_SETTING = r"""[\s-]*+["']?(?://\S*?/:)?([\w./@-]++)["']?\s*+[:=]\s*+["']?(.*)"""


def is_secret_file(path: str) -> bool:
    """Whether a file is made for secrets. The path is from the workspace's top, if the file lies within it."""
    *folders, name = path.split("/")
    if re.fullmatch(_NAMES, name) or f"/{path}".endswith(_PATHS):
        return True
    return not _FOLDERS.isdisjoint(folders) and not name.endswith(_CODE_AND_PROSE)


def secrets_in_file(name: str, data: bytes) -> frozenset[str]:
    """Return the values in a secret file, whatever their names, apart from those that are plainly no secrets."""
    text = _decoded(data)
    found = set(values_by_pattern(text))
    is_sample = name.endswith(_SAMPLES)
    for key, value in _settings(name, text):
        found.update(secrets_of(key, value.strip(), confidential=not is_sample))
    # A value of several lines may be shown a line at a time, or with a sign before each.
    lines = (line.strip() for value in found for line in value.splitlines())
    return frozenset(line for line in lines if is_recognisable(line) and not line.startswith("-----"))


@lru_cache(maxsize=MOST_FILES)
def known_from_file(name: str, data: bytes) -> frozenset[str]:
    """Return a file's secrets, and the lines with its other values. So a copy under any name shows none of them."""
    secrets = secrets_in_file(name, data)
    if name.endswith(_SAMPLES):
        return secrets
    lines = (line.strip() for line in _decoded(data).splitlines())
    settings = (line for line in lines if re.fullmatch(_SETTING, line.lstrip("# ").removeprefix("export ")))
    return secrets | {WHOLE_LINE + line for line in settings if _has_other_value(line, secrets)}


def _has_other_value(line: str, secrets: frozenset[str]) -> bool:
    value = re.split("[:=]", line, maxsplit=1)[1].strip("\"', ")
    return any(map(str.isalnum, value)) and value not in secrets


def _decoded(data: bytes) -> str:
    """Decode a file's bytes, or return nothing if they are no text."""
    text = data.decode(json.detect_encoding(data), errors="replace")
    return "" if "\0" in text else text


def _settings(name: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield each name with its value. A line that is one word, as in a file that holds only a key, has no name."""
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text), dict | list):
            yield from list(named_strings(document))
            return
    from dotenv.parser import parse_stream

    for binding in parse_stream(io.StringIO(text, newline=None)):
        if binding.key and binding.value:
            yield binding.key, binding.value
    for line in text.splitlines():
        line = line.strip().removeprefix("# ")  # A value that is commented out may still be valid.
        if name == ".pgpass":
            yield "password", line.split(":", 4)[-1]
        elif re.fullmatch(_BARE_VALUE, line):
            yield "", line
        elif setting := re.fullmatch(_SETTING, line):
            yield setting[1], setting[2].partition(" #")[0].rstrip("\"', ")


def secrets_on_disk(workspace: str) -> set[str]:
    """Return the values in a workspace's secret files as they are now, also in those that no snapshot covers."""
    found: set[str] = set()
    for path in islice(_paths_on_disk(workspace), MOST_FILES):
        with suppress(OSError):
            found |= known_from_file(os.path.basename(path), _read(path))
    return found


def _paths_on_disk(workspace: str) -> Iterator[str]:
    """Yield a workspace's secret files, nearest to the top first. No link to a folder is followed."""
    folders = deque([""])
    room = MOST_ENTRIES_ON_DISK
    while folders and room > 0:
        folder = folders.popleft()
        with suppress(OSError), os.scandir(os.path.join(workspace, folder)) as entries:
            for entry in islice(entries, MOST_ENTRIES_ON_DISK):
                room -= 1
                if not entry.is_dir(follow_symlinks=False):
                    if is_secret_file(folder + entry.name):
                        yield entry.path
                elif entry.name not in _NOT_SEARCHED:
                    folders.append(f"{folder}{entry.name}/")


def _read(path: str) -> bytes:
    """Read the start of a regular file. A link is followed, since `.env` often is one."""
    with open_plain(path) as file:
        return os.read(file.fileno(), min(os.fstat(file.fileno()).st_size, MOST_BYTES))


class SnapshotSecrets:
    """Reads the secret files in a run's snapshots. What several snapshots share is read once."""

    def __init__(self, workspace: str, most_entries: int) -> None:
        self._workspace = workspace
        self._most_entries = most_entries
        self._seen: set[int] = set()

    def new_in(self, blobs: Blobs, ref: str) -> set[str]:
        found: set[str] = set()
        with suppress(Damaged):
            for path, entry in islice(self._new_files(blobs, Snapshot.load(blobs, ref)), MOST_FILES):
                with suppress(Damaged):
                    found |= known_from_file(os.path.basename(path), next(stored_chunks(blobs, entry))[:MOST_BYTES])
        return found

    def _new_files(self, blobs: Blobs, snapshot: Snapshot) -> Iterator[tuple[str, Entry]]:
        roots = (("" if root == self._workspace else root, entry) for root, entry in snapshot.roots.items())
        waiting = deque((path, entry) for path, entry in roots if entry)
        room = self._most_entries
        while waiting:
            path, entry = waiting.popleft()
            if entry.kind == FILE and is_secret_file(path) and self._is_new(path, entry):
                yield path, entry
            is_searched = entry.kind == FOLDER and os.path.basename(path) not in _NOT_SEARCHED
            if is_searched and room > 0 and self._is_new(path, entry):
                children = decode_tree(blobs.get(entry.ref))
                room -= len(children)
                waiting += ((os.path.join(path, os.fsdecode(name)), child) for name, child in children.items())

    def _is_new(self, path: str, entry: Entry) -> bool:
        identity = hash((path, entry.ref))
        is_new = identity not in self._seen
        self._seen.add(identity)
        return is_new
