"""Pin the archived journal segments of runs from release 0.2, which named them only in their workflows."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from takeback.store.blobs import pins
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.maintenance.owners import BlobOwner

_BEGINNINGS = (b'{"actions":', b'{"checkpoints":', b'{"events":')
_TIME = re.compile(rb'"at":"([^"]+)"')


def pin_among(blobs: Blobs, digests: Iterable[bytes], runs: Sequence[BlobOwner]) -> None:
    """Find segments among these blobs by their contents, and pin each for its run.

    An event names its run. An action or a checkpoint has the time of an entry in its run's log.
    """
    by_run_id: dict[str | None, list[bytes]] = defaultdict(list)
    by_time: dict[bytes, list[bytes]] = defaultdict(list)
    for digest in digests if runs else ():
        with suppress(Damaged, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if (data := blobs.get(digest)).startswith(_BEGINNINGS):
                segment = json.loads(data)
                for event in segment.get("events", [])[:1]:
                    by_run_id[event["runId"]].append(digest)
                for part, field in (("actions", "startedAt"), ("checkpoints", "at")):
                    for each in (*segment.get(part, [])[:1], *segment.get(part, [])[-1:]):
                        by_time[each[field].encode()].append(digest)
    for run in runs if by_run_id or by_time else ():
        own = set(by_run_id.get(run.run_id, ()))
        with suppress(FileNotFoundError), (run.folder / "log").open("rb") as log:
            for line in log if by_time else ():
                own.update(digest for time in _TIME.findall(line) for digest in by_time.get(time, ()))
        if own:
            pins.add(run.folder, dict.fromkeys(own, True))
