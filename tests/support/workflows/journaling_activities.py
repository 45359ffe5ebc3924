"""A workflow whose activities journal effects of their own."""

import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import Path

import markers
from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError

from support.workflows.outlasting import outlast_timeout
from takeback import irreversible, journaled, recoverable, reversible

SOON = timedelta(seconds=3)
HOLDS = {"post": timedelta(), "soon": SOON, "hold": timedelta(days=30)}


def perform(folder, words):
    """Such as `mark a, post b`."""
    for verb, name in map(str.split, words.split(",")):
        path = Path(folder, name)
        if verb == "fail" and not path.exists():
            raise ApplicationError(f"{name} is missing", non_retryable=True)
        elif verb in ("mark", "final"):
            markers.mark(path, final=verb == "final")
        elif verb in HOLDS:
            markers.post(path, datetime.now(UTC) + HOLDS[verb])
    with Path(folder, "log").open("a") as log:
        log.write(f"{words}\n")


@activity.defn
async def undeclared(folder: str, words: str) -> None:
    perform(folder, words)


@reversible(undo=journaled)
@activity.defn
async def plain(folder: str, words: str) -> None:
    perform(folder, words)


@reversible(undo=journaled)
@activity.defn
def threaded(folder: str, words: str) -> None:
    perform(folder, words)


@reversible(undo=journaled)
@activity.defn
async def pooled(folder: str, words: str) -> None:
    await asyncio.get_running_loop().run_in_executor(None, perform, folder, words)


@reversible(undo=journaled)
@activity.defn
async def late(folder: str, words: str) -> None:
    """Outlasts its timeout, and acts once the file `go` is there."""
    await outlast_timeout(Path(folder, "go").exists)
    perform(folder, words)


@activity.defn
async def take_back(folder: str) -> None:
    perform(folder, "note compensated")


@reversible(undo=take_back)
@activity.defn
async def declared(folder: str, words: str) -> None:
    perform(folder, words)


@irreversible
@activity.defn
async def final(folder: str, words: str) -> None:
    perform(folder, words)


ACTIVITIES = [undeclared, plain, threaded, pooled, late, declared, final]


@recoverable
@workflow.defn
class JournalingSteps:
    @workflow.run
    async def run(self, folder: str, plan: list[str]) -> None:
        for index, step in enumerate(plan):
            name, _, words = step.partition(": ")
            if name == "continue":
                workflow.continue_as_new(args=[folder, plan[index + 1 :]])
            await workflow.wait_condition(lambda name=name: name != "wait")
            timeout = SOON if name == "late" else timedelta(minutes=2)
            await workflow.execute_activity(name, args=[folder, words], start_to_close_timeout=timeout)
