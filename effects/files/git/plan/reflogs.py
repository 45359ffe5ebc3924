"""Plans reflogs. A revert never shortens one: it returns the lines that the action took out, and adds its own."""

import os
from collections.abc import Iterable

from takeback.effects.files.git.history import History
from takeback.effects.files.git.objects import is_id
from takeback.effects.files.git.reflogs import ReflogLine, added_lines, is_readable, parse, text_of
from takeback.effects.files.git.refs import PACKED, STASH, RefReader, TooLarge, common_dir_of
from takeback.effects.files.plan.planner import FilePlan
from takeback.store.snapshots.trees import FILE, FOLDER, Change, Entry, kind_of

MESSAGE = b"takeback: reverted"


def plan_logs(plan: FilePlan, git_dir: str, changed: Iterable[str], history: History) -> None:
    """Plan the reflogs, once every ref has been planned.

    `changed` has the refs whose logs the action changed, or that may move.
    """
    logs = _Logs(plan, git_dir, history)
    for ref in sorted({*changed, "HEAD"} - {STASH}):
        try:
            logs.plan(ref)
        except TooLarge:
            continue


class _Logs:
    def __init__(self, plan: FilePlan, git_dir: str, history: History) -> None:
        self._plan = plan
        self._git_dir = git_dir
        self._history = history
        self._reader = RefReader(plan.disk.blobs)

    def plan(self, ref: str) -> None:
        plan = self._plan
        path = f"{self._git_dir}/logs/{ref}"
        sides = plan.changeset.sides(path)
        now = plan.disk.entry(path)
        if path in plan.problems:
            return
        old, new = self._value(ref, planned=False), self._value(ref, planned=True)
        if new is None:
            # As in git, a log goes with its ref.
            if old is not None and kind_of(now) != FOLDER and kind_of(sides.before) != FILE:
                plan.write(path, sides.before if kind_of(sides.before) == FOLDER else None)
            return
        is_gone = now is None or now.kind == FOLDER
        if not all(is_readable(entry) or kind_of(entry) == FOLDER for entry in (*sides, now)):
            if is_gone:
                plan.restore_if_untouched(path)
            return
        like = sides.before if is_gone else now
        if like is None or like.kind == FOLDER:
            return
        found = text_of(plan.disk.blobs, now)
        text = self._with_lost_lines(sides, found) if path in plan.changeset.changes or is_gone else found
        text += self._line_for(ref, old, new, text)
        if text != found or is_gone:
            plan.write(path, plan.disk.keep(text, like.mode))

    def _with_lost_lines(self, sides: Change, now: bytes) -> bytes:
        blobs = self._plan.disk.blobs
        taken = added_lines(blobs, Change(sides.after, sides.before)) if now else parse(text_of(blobs, sides.before))
        if not taken:
            return now
        lines = parse(now)
        known = {line.identity for line in lines}
        missing = self._history.missing([*_ids_in(taken)])
        lost = [line for line in taken if line.identity not in known and missing.isdisjoint(line[:2])]
        order = {line.identity: at for at, line in enumerate(parse(text_of(blobs, sides.before)))}
        return b"".join(each.text for each in sorted(lost + lines, key=lambda it: order.get(it.identity, len(order))))

    def _line_for(self, ref: str, old: bytes | None, new: bytes, text: bytes) -> bytes:
        commits = self._commit(old, planned=False), self._commit(new, planned=True)
        is_checkout = ref == "HEAD" and old is not None and old != new and not (is_id(old) and is_id(new))
        last = parse(text[text.rfind(b"\n", 0, -1) + 1 :])
        is_logged = commits[0] == commits[1] or (commits[0] is None and last and last[0].new == commits[1])
        is_unterminated = bool(text) and not text.endswith(b"\n")
        if not any(commits) or (is_logged and not is_checkout) or is_unterminated:
            return b""
        if is_checkout and old:  # In git's own words, which `git checkout -` reads.
            return ReflogLine.of_now(*commits, b"checkout: moving from %s to %s" % (_name(old), _name(new))).text
        return ReflogLine.of_now(*commits, MESSAGE).text

    def _value(self, ref: str, planned: bool) -> bytes | None:
        return self._in(self._git_dir, ref, planned)

    def _commit(self, value: bytes | None, planned: bool) -> bytes | None:
        if value and _is_symbolic(value):
            value = self._in(common_dir_of(self._git_dir), os.fsdecode(value[5:]), planned)
        return value if is_id(value) else None

    def _in(self, git_dir: str, ref: str, planned: bool) -> bytes | None:
        look = self._plan.outcome if planned else self._plan.disk.entry
        loose: Entry | None = look(f"{git_dir}/{ref}")
        return self._reader.value(ref, loose, look(f"{git_dir}/{PACKED}"))


def _is_symbolic(value: bytes) -> bool:
    """Whether it names another ref, by a name that stays inside the repository."""
    return value.startswith(b"ref: refs/") and b".." not in value and b"\0" not in value


def _ids_in(lines: list[ReflogLine]) -> set[bytes]:
    return {id for line in lines for id in line[:2]}


def _name(head: bytes) -> bytes:
    return head.removeprefix(b"ref: ").removeprefix(b"refs/heads/").partition(b"\n")[0]
