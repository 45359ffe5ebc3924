"""Plans the revert of the stash, entry by entry. All of a repository's worktrees share it."""

from takeback.effects.files.git import subfolder
from takeback.effects.files.git.history import History
from takeback.effects.files.git.reflogs import STASH_LOG, ReflogLine, is_readable, lines_of
from takeback.effects.files.plan.planner import FilePlan


def as_log(entries: list[ReflogLine]) -> bytes:
    """Return the stash's log with these entries. Each line names the one before it."""
    olds = [b"0" * len(entries[0].new), *(entry.new for entry in entries)] if entries else []
    return b"".join(entry._replace(old=old).text for entry, old in zip(entries, olds, strict=False))


def only_in(these: list[ReflogLine], those: list[ReflogLine]) -> list[ReflogLine]:
    others = {entry.identity for entry in those}
    return [entry for entry in these if entry.identity not in others]


def plan_stash(plan: FilePlan, git_dir: str, history: History, values: list[bytes | None]) -> tuple[bytes | None, str]:
    """Plan its log, given what its ref was, became and is. Returns what that is to be, and why any entry stays."""
    path = f"{git_dir}/{STASH_LOG}"
    blobs = plan.disk.blobs
    logs = [*plan.changeset.sides(path), plan.disk.entry(path)]
    if not all(map(is_readable, logs)):
        return values[2], "its log cannot be read"
    before, after, now = (lines_of(blobs, log) for log in logs)
    going = [entry for entry in only_in(after, before) if not only_in([entry], now)]
    coming = only_in(only_in(before, after), now)
    lost = history.broken([entry.new for entry in coming], [])
    kept = subfolder.stashed_outside(plan, git_dir, history, going)
    why = next(iter({**lost, **kept}.values()), "")
    if not why and (logs[2], values[2]) == (logs[1], values[1]):
        plan.write(path, logs[0])
        return values[0], ""
    result = only_in(now, [entry for entry in going if entry.new not in kept])
    for entry in coming:
        if entry.new not in lost:
            older = {each.identity for each in before[: before.index(entry)]}
            result.insert(max((at + 1 for at, each in enumerate(result) if each.identity in older), default=0), entry)
    if result == now:
        return values[2], why
    like = logs[2] or logs[0]
    plan.write(path, plan.disk.keep(as_log(result), like.mode) if result and like else None)
    return result[-1].new if result else None, why
