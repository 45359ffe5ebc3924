"""The store that a plugin's workers share, `RecoveryPlugin(store=…)`: named objects in a folder or an S3 bucket.

It needs no locks and no conditional writes, because Temporal decides which worker acts on a step.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from takeback.contract import names
from takeback.contract.errors import TakebackError, explain
from takeback.contract.policy.settings import StoreSettings
from takeback.contract.text import clean
from takeback.store.policy_files import load_store_settings
from takeback.store.system.atomic_files import write_file


class StepStore(ABC):
    """Its methods raise a `TakebackError` if it cannot be reached. A name is a path with slashes."""

    address: str

    @abstractmethod
    def get(self, name: str) -> bytes | None: ...

    @abstractmethod
    def put(self, name: str, data: bytes) -> None:
        """Write an object whole. It is durable once this returns."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def names_under(self, folder: str) -> list[str]:
        """List the whole names of the objects at any depth under a folder, whose name ends with a slash."""

    def check_exists(self) -> None:
        """Raise unless it is there to be read. A store that is not would seem empty."""
        self.names_under("plugin/none/")


class FolderStore(StepStore):
    def __init__(self, path: Path) -> None:
        self._path = path
        self.address = str(path)

    def get(self, name: str) -> bytes | None:
        with self._as_takeback_errors(), suppress(FileNotFoundError):
            return (self._path / name).read_bytes()
        return None

    def put(self, name: str, data: bytes) -> None:
        with self._as_takeback_errors():
            try:
                write_file(self._path / name, data)
            except FileNotFoundError:  # Another worker has just removed a folder that was empty.
                write_file(self._path / name, data)

    def delete(self, name: str) -> None:
        with self._as_takeback_errors():
            (self._path / name).unlink(missing_ok=True)
        with suppress(OSError):
            for folder in Path(name).parents[:-2]:
                (self._path / folder).rmdir()

    def names_under(self, folder: str) -> list[str]:
        def unless_gone(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        with self._as_takeback_errors():
            return sorted(
                Path(parent, file).relative_to(self._path).as_posix()
                for parent, _, files in os.walk(self._path / folder, onerror=unless_gone)
                for file in files
            )

    def check_exists(self) -> None:
        with self._as_takeback_errors():
            if not self._path.is_dir():
                raise TakebackError("bad_store", clean(f"There is no folder {self._path} on this machine."))

    @contextmanager
    def _as_takeback_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = f"The store {self.address} cannot be used: {explain(error).reason}"
            raise TakebackError(names.STORE_UNREACHABLE, reason) from None


class BucketStore(StepStore):
    """Encrypts each object with the team's key, as the store of movable runs does. The two may share a prefix."""

    def __init__(self, url: str, settings: StoreSettings) -> None:
        from takeback.store.shared.bucket import Bucket

        settings.require("endpoint", "region")
        self._bucket = Bucket(url, settings.endpoint, settings.region, os.environ)
        self.address = url

    def get(self, name: str) -> bytes | None:
        found = self._bucket.get(name)
        return found[0] if found else None

    def put(self, name: str, data: bytes) -> None:
        self._bucket.put(name, data)

    def delete(self, name: str) -> None:
        self._bucket.delete(name)

    def names_under(self, folder: str) -> list[str]:
        return self._bucket.names_under(folder)


def open_store(address: str | os.PathLike[str], settings: StoreSettings | None = None) -> StepStore:
    """Open a store, without reaching it yet. A bucket's endpoint and region are in `settings`, or else the user's."""
    text = os.fspath(address) if isinstance(address, str | os.PathLike) else ""
    if text.startswith("s3://") and text.removeprefix("s3://").partition("/")[0]:
        is_given = settings and (settings.endpoint or settings.region or settings.unusable)
        return BucketStore(text.rstrip("/"), settings if settings and is_given else load_store_settings())
    if (cause := _why_no_folder(text, isinstance(address, os.PathLike))) is not None:
        reason = f"A store is s3://BUCKET/PREFIX or a folder's absolute path, not {address!r}. {cause}"
        raise TakebackError("bad_store", clean(reason.rstrip()))
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if os.path.exists(path) and not os.path.isdir(path):
        raise TakebackError("bad_store", clean(f"The store {path} is not a folder."))
    return FolderStore(path)


def _why_no_folder(text: str, is_path: bool) -> str | None:
    """A slip in a bucket's address must not become a folder, which is not encrypted and which no other worker has."""
    if "://" in text or "\0" in text or not text.strip():
        return ""
    if re.search(r"(^|/)s3:/|^s3(:|//)", text, re.IGNORECASE):
        return "A Path drops one of the two slashes: give a string." if is_path else "A bucket's begins with s3://."
    if os.path.isabs(os.path.expanduser(text)):
        return None
    if text.startswith("$"):
        return "Variables in it are not expanded."
    return "A relative path would be another folder wherever a worker starts."
