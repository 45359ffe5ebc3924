"""Read the whole store back, and report what is damaged or missing and whose it is."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from takeback.contract.errors import TakebackError, explain
from takeback.store.blobs import usage_lock
from takeback.store.blobs.index import DAMAGED, BlobIndex
from takeback.store.blobs.packs import records
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.home import Home
from takeback.store.maintenance import reachability
from takeback.store.maintenance.marks import Marks
from takeback.store.maintenance.owners import RUNS, STEPS, BlobOwner, owners
from takeback.store.maintenance.sweep import in_pack_order
from takeback.store.runs.log import parse_line
from takeback.store.snapshots.capture import Progress, no_progress
from takeback.store.system.atomic_files import read_json
from takeback.store.system.file_locks import locked

MOST_PATHS = 20
_RECORDS = ("*.json", "reverts/[!.]*", "launches/*.json", "messages/*.json", "effects/*/*.json")
_DIGEST = re.compile("[0-9a-f]{64}")


@dataclass
class OwnerDamage:
    """What one run or step has lost."""

    name: str
    run_id: str | None
    problems: list[str] = field(default_factory=list)
    blobs: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    """Some version of each cannot be restored. These and `blobs` are only the first few."""


@dataclass
class VerifyReport:
    blobs: int = 0
    size: int = 0
    runs: int = 0
    steps: int = 0
    mended: list[str] = field(default_factory=list)
    lost: dict[bytes, tuple[str, str | None]] = field(default_factory=dict)
    """Each is `damaged` or `missing`, in its pack."""
    problems: list[str] = field(default_factory=list)
    """With files that belong to no run."""
    affected: list[OwnerDamage] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not (self.lost or self.problems or self.affected)


def verify(home: Home, progress: Progress = no_progress, timeout: float = 30) -> VerifyReport:
    packs = home.store_folder("packs")
    found = VerifyReport()
    with usage_lock.maintenance_lock(packs, timeout):
        if mended := _mend_index(packs, timeout):
            found.mended.append(mended)
        with Blobs(home, blocks_gc=False) as blobs, closing(BlobIndex(packs, blocks_gc=False)) as index:
            _read_back(blobs, index, found, progress)
            damages = {}
            with Marks(blobs) as marks:
                salvaged = True
                while salvaged:  # What is found again may lead to more that is lost.
                    with marks.trial() as roll_back:
                        damages = dict(_check_owners(home, marks, found))
                        found.lost |= dict.fromkeys(marks.missing, ("missing", None))
                        if salvaged := _salvage(blobs, index, found):
                            roll_back()
            if found.lost:
                _trace(blobs, found, damages)
    found.affected = [damage for damage in damages.values() if damage.problems or damage.blobs]
    for folder in ("workspaces", "ids", "restored"):
        found.problems += _unreadable((home.path / "store" / folder).glob("[!.]*"))
    return found


def _mend_index(packs: Path, timeout: float) -> str | None:
    path = packs / "index.db"
    if not path.exists() and any(packs.glob("*.pack")):
        BlobIndex(packs, blocks_gc=False).close()
        return "The index was missing, and is rebuilt from the packs."
    try:
        with closing(BlobIndex(packs, blocks_gc=False)) as index:
            if index.ask("PRAGMA integrity_check(1)") == [("ok",)]:
                return None
    except TakebackError as error:
        if error.code != "store_damaged":
            raise
    with locked(packs / "index.lock"):  # It keeps new users out.
        usage_lock.wait_for_earlier_users(packs, timeout)
        (packs / "index.db-journal").unlink(missing_ok=True)
        path.replace(packs / "index.damaged")
    BlobIndex(packs, blocks_gc=False).close()
    return "The index was damaged, and is rebuilt from the packs."


def _read_back(blobs: Blobs, index: BlobIndex, found: VerifyReport, progress: Progress) -> None:
    total = sum(index.used_sizes().values())
    sound = []
    for digest, pack, offset, length, bits in in_pack_order(index):
        try:
            blobs.read_at(digest, (pack, offset, length))
            sound += [(digest, pack, offset)] if bits & DAMAGED else []
        except Damaged as error:
            found.lost[digest] = (error.what, pack)
        except OSError as error:
            if isinstance(error, PermissionError):
                raise
            found.lost[digest] = ("damaged", pack)
        found.blobs, found.size = found.blobs + 1, found.size + length
        if found.blobs % 200 == 0:
            progress("Reading", found.size, total)
    if sound:
        trust = f"UPDATE blobs SET damaged = damaged & ~{DAMAGED} WHERE digest = ? AND pack = ? AND offset = ?"
        index.change((trust, sound))
        found.mended.append(f"Sound again, after they had been found damaged: {len(sound):,} blobs.")


def _salvage(blobs: Blobs, index: BlobIndex, found: VerifyReport) -> bool:
    """Search the packs for the lost blobs, and return whether any was found.

    The fault may be the index's, or there may be a second copy.
    """
    good = {}
    for name, size in index.pack_sizes().items() if found.lost else ():
        with suppress(FileNotFoundError):
            pack = blobs.home.store_folder("packs") / name
            for digest, location in records(pack, min(size, pack.stat().st_size)):
                with suppress(Damaged):
                    if digest in found.lost:
                        blobs.read_at(digest, location)
                        good[digest] = location
                        del found.lost[digest]
    if good:
        index.add(good)
        found.mended.append(f"Found again in the packs, where the index did not point: {len(good):,} blobs.")
    return bool(good)


def _check_owners(home: Home, marks: Marks, found: VerifyReport) -> Iterator[tuple[BlobOwner, OwnerDamage]]:
    found.runs = found.steps = 0
    for owner in owners(home):
        if owner.kind in (RUNS, STEPS):
            damage = OwnerDamage(owner.name, owner.run_id)
            marks.add(_roots(owner, damage.problems))
            damage.problems += _unreadable(path for pattern in _RECORDS for path in owner.folder.glob(pattern))
            if owner.kind == RUNS:
                damage.problems += _gaps(owner, damage)
            found.runs += owner.kind == RUNS
            found.steps += owner.kind == STEPS
            yield owner, damage


def _gaps(run: BlobOwner, damage: OwnerDamage) -> list[str]:
    spec = run.folder / "spec.json"
    log = run.folder / "log"
    if damage.run_id:
        return [f"{log} is missing."] if not log.exists() and run.is_listed else []
    if spec.exists():
        return [] if _unreadable([spec]) else [f"{spec} is damaged: it is not a run's spec."]
    return [f"{spec} is missing."] if log.exists() and log.stat().st_size else []


def _roots(owner: BlobOwner, problems: list[str]) -> Iterator[bytes]:
    """Yield the digests that an owner names, and note damage to its log.

    What the log's own fields name must be there. The rest are guesses.
    """
    path = owner.folder / "log"
    damaged = []
    last = 0
    with suppress(FileNotFoundError), path.open("rb") as log:
        for number, line in enumerate(log, 1):
            if not line.endswith(b"\n"):
                break
            try:
                batch = parse_line(path, line[:-1])
            except TakebackError:
                damaged.append(number)
                continue
            if batch["head"]["batch"] != last + 1 and damaged[-1:] != [number - 1]:
                damaged.append(number)
            last = batch["head"]["batch"]
            yield from _named_in(batch)
    if damaged:
        more = f", and {len(damaged) - 1:,} more" if damaged[1:] else ""
        problems.append(f"{path} is damaged at line {damaged[0]:,}{more}.")
    yield from reachability.roots_of(owner.folder)


def _named_in(batch: dict[str, Any]) -> Iterator[bytes]:
    for entry in batch["entries"]:
        if entry["type"] == "ended" and entry["effect"] and _DIGEST.fullmatch(entry["effect"]["ref"]):
            yield reachability.Ref(bytes.fromhex(entry["effect"]["ref"]))
        elif entry["type"] == "effect" and entry["kind"] == "mail":
            yield reachability.Leaf(bytes.fromhex(entry["data"]["blob"]))
    if snapshot := batch["head"].get("snapshot"):
        yield reachability.Ref(bytes.fromhex(snapshot))


def _unreadable(paths: Iterable[Path]) -> list[str]:
    problems = []
    for path in paths:
        try:
            if path.suffix != ".lock" and path.is_file():
                read_json(path)
        except (TakebackError, OSError) as error:
            problems.append(explain(error).reason)
    return problems


def _trace(blobs: Blobs, found: VerifyReport, damages: dict[BlobOwner, OwnerDamage]) -> None:
    """Find the owners and the paths that need each lost blob.

    It relies on a walk yielding a blob after all that lie below it.
    """
    below: dict[bytes, set[tuple[str, bytes]]] = {digest: {("", digest)} for digest in found.lost}
    with Marks(blobs) as marks:
        for owner, damage in damages.items():
            for digest in reachability.walk(blobs, _roots(owner, []), marks, lambda digest: None):
                with suppress(Damaged):
                    inside = {
                        (os.path.join(name, rest).rstrip("/"), lost)
                        for name, child in reachability.children(blobs, digest)
                        for rest, lost in below.get(child, ())
                    }
                    if inside:
                        below[bytes(digest)] = set(sorted(inside, key=lambda each: (not each[0], each))[:MOST_PATHS])
            own = {each for root in _roots(owner, []) for each in below.get(root, ())}
            damage.blobs = sorted({lost.hex() for _, lost in own})[:MOST_PATHS]
            damage.paths = sorted({path for path, _ in own if path.startswith("/")})[:MOST_PATHS]
