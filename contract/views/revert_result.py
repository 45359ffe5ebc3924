"""What an undo, a rollback or a redo did. The command line, its JSON, the console and MCP all show this."""

from typing import Literal

from pydantic import Field

from takeback.contract.json_type import Json
from takeback.contract.model.base import Model, State


class WrittenPath(Model):
    path: str
    """From the workspace's top, or absolute if it lies outside. A folder's ends with a slash."""
    change: Literal["restored", "merged", "deleted"]


class KeptPath(Model):
    """A change that another process made during an action. No revert takes it."""

    path: str
    change: Literal["added", "modified", "deleted"]


class Written(Model):
    """What changed on the disk."""

    paths: list[WrittenPath] = Field(default_factory=list)
    git: list[str] = Field(default_factory=list)
    """The git folders that were written in. Their files are not among the paths."""
    refs: list[Json] = Field(default_factory=list)
    """The branches, tags, heads and stashes that moved, each with the commits that it lost and gained."""
    git_lines: list[str] = Field(default_factory=list)
    """Those moves and the other changes in git's state, in words."""


class RevertedAction(Written):
    """An action that was reverted or redone. One that had no recorded change is not listed."""

    id: str
    label: str
    kind: str
    summary: str | None = None


class StuckPath(Model):
    path: str
    why: str


class StuckAction(Model):
    """An action that the request meant, and that is as it was."""

    id: str
    label: str
    kind: str
    problem: str
    paths: list[StuckPath] = Field(default_factory=list)
    irreversible: bool = False
    """The same request can never take it."""
    owed: bool = False
    """Its compensation is still being tried, and the run says by itself how that ends."""
    force_helps: bool = False
    """A forced request can take it, as where later changes to its files are in the way."""
    needs_force: bool = False
    """It is in a database that was found and not tracked, and nothing else keeps it."""
    summary: str | None = None


class RevertResult(Written):
    """The whole result of a revert.

    Its own paths and refs are what all its actions came to, with each folder that came or went.
    """

    run_id: str
    event_id: str
    """The id of the request's event."""
    command: Literal["undo", "rollback", "redo"]
    state: State
    forced: bool = False
    complete: bool
    """Nothing that the request meant is left. This alone decides between the exit statuses 0 and 3."""
    checkpoint: Json | None = None
    """Given only if the run is back there."""
    actions: list[RevertedAction] = Field(default_factory=list)
    """In the order in which they were taken."""
    stays: list[StuckAction] = Field(default_factory=list)
    kept: list[KeptPath] = Field(default_factory=list)
    found_undo: Json | None = None
    """The fields of the undo that takes what stays only for lack of force."""
    migrations_left: list[Json] = Field(default_factory=list)
    """The actions whose changes of a schema stay, though files from before them went back."""
    hosts: list[str] = Field(default_factory=list)
    """What its actions connected to. What they changed there is not known, so it does not count as stuck."""
    all_hosts_known: bool = False
    notes: list[str] = Field(default_factory=list)
    unlisted: str | None = None
    """Why the lists may lack something. The counts and `complete` hold regardless."""
    moved_ids: list[str] = Field(default_factory=list, exclude=True)
    """With the actions that had no recorded change."""
    moved_count: int = Field(default=0, exclude=True)
    failed_count: int = 0

    def public(self) -> Json:
        moved = "redone" if self.command == "redo" else "reverted"
        return {
            **self.wire(),
            moved: self.moved_ids,
            f"{moved}Count": self.moved_count,
            "failed": [action.id for action in self.stays],
            "problems": [{"actionId": action.id, "problem": action.problem} for action in self.stays],
        }


def of_several(results: list[RevertResult]) -> RevertResult:
    """Join the results of one rollback across runs, newest first.

    It has the last one's ids and checkpoint, and everybody's lists.
    """
    lists = ("git", "refs", "git_lines", "actions", "stays", "migrations_left", "notes", "moved_ids")
    joined: Json = {name: [item for result in results for item in getattr(result, name)] for name in lists}
    joined |= {name: sum(getattr(result, name) for result in results) for name in ("moved_count", "failed_count")}
    joined["paths"] = list({each.path: each for result in results for each in result.paths}.values())
    joined["hosts"] = list(dict.fromkeys(host for result in results for host in result.hosts))
    joined["all_hosts_known"] = all(result.all_hosts_known for result in results)
    joined["kept"] = list({each.path: each for result in results for each in result.kept}.values())
    joined["complete"] = all(result.complete for result in results)
    joined["unlisted"] = next((result.unlisted for result in results if result.unlisted), None)
    return results[-1].model_copy(update=joined)
