"""A run and a person change one tree at once, inside and outside the workspace, in every way that the kernel offers.

Then the run is rolled back. The judge knows only what the tree was after each step, and who took that step. Every line
that is written is new and signed.
"""

import os
import re
import stat
from collections import Counter
from random import Random

import pytest

from support.checks.trees import attributes, write
from support.generators.kernel_writes import WAYS, Writer
from takeback.effects.files.paths import ancestors_of

pytest_plugins = ["support.in_process.watched_run"]

SEEDS = range(int(os.environ.get("RANDOM_AUTHORS", 9)))
NAMES = ["a", "b", "c.txt", "d e", "日本", "f"]


def state_of(roots):
    found = {}
    for path in (os.path.join(top, it) for root in roots for top, dirs, files in os.walk(root) for it in dirs + files):
        mode = os.lstat(path).st_mode
        with open(path if stat.S_ISREG(mode) else os.devnull) as file:
            found[path] = (mode, os.readlink(path) if stat.S_ISLNK(mode) else file.read(), attributes(path))
    return found


def counted(state):
    return Counter(line for _, text, _ in state.values() for line in text.splitlines())


def lines_in(state, author):
    return {line for line in counted(state) if line.startswith(author)}


class Author:
    def __init__(self, name, random, roots, take):
        self.name, self._random, self._roots, self._take = name, random, roots, take
        self.touched, self.written, self.removed, self.moved = set(), set(), set(), set()
        self.held = []
        self._count = 0

    def step(self):
        before = state_of(self._roots)
        choices = [self._edit] * 6 + [self._create] * 3 + [self._move] * 2
        step = self._random.choice([*choices, self._make, self._remove, self._link, self._describe, self._hold])(before)
        if step:
            self._take(*step)
        after = state_of(self._roots)
        self.touched |= {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
        self.written |= lines_in(after, self.name)
        self.removed |= set(counted(before) - counted(after))
        for path, (_, text, _) in after.items():
            self.moved |= {*text.splitlines()} - {*before.get(path, (0, "", 0))[1].splitlines()}
        return step

    def _line(self):
        self._count += 1
        return f"{self.name} {self._count}\n"

    def _some(self, state, *kinds):
        paths = sorted(path for path, (mode, *_) in state.items() if not kinds or stat.S_IFMT(mode) in kinds)
        return self._random.choice(paths) if paths else None

    def _new(self, state):
        folders = [*self._roots, *sorted(path for path, (mode, *_) in state.items() if stat.S_ISDIR(mode))]
        path = f"{self._random.choice(folders)}/{self._random.choice(NAMES)}"
        return None if path in state else path

    def _create(self, state):
        text = "".join(self._line() for _ in range(9))
        return (path := self._new(state)) and ("write", path, text, self._random.choice(list(WAYS)))

    def _edit(self, state):
        if path := self._some(state, stat.S_IFREG):
            lines = state[path][1].splitlines(keepends=True)
            if self._random.random() < 0.1:
                return "truncate", path, len("".join(lines[:-1]))
            at = self._random.randrange(len(lines) + 1)
            lines[at : at + self._random.randrange(2)] = [self._line()]
            return "write", path, "".join(lines), self._random.choice(list(WAYS))

    def _make(self, state):
        step = self._random.choice([("mkdir",), ("mkdir",), ("mkfifo",), ("symlink", "nowhere")])
        return (path := self._new(state)) and (step[0], path, *step[1:])

    def _remove(self, state):
        return (path := self._some(state)) and ("remove", path)

    def _move(self, state):
        how = self._random.choice(["rename", "rename", "over", "exchange"])
        kinds = [stat.S_IFREG] * (how == "over")
        path = self._some(state, *kinds)
        other = self._new(state) if how == "rename" else self._some(state, *kinds)
        if path and other and not (f"{other}/".startswith(f"{path}/") or path.startswith(f"{other}/")):
            return "exchange" if how == "exchange" else "rename", path, other

    def _link(self, state):
        path, new = self._some(state, stat.S_IFREG), self._new(state)
        return path and new and ("link", path, new)

    def _describe(self, state):
        if path := self._some(state, stat.S_IFREG, stat.S_IFDIR):
            mode = self._random.choice([0o700, 0o750, 0o755])
            steps = [("chmod", mode), ("fchmod", mode), ("setxattr", f"user.{self.name}", self._line()), ("utime",)]
            step = self._random.choice(steps + [("open_only",)] * stat.S_ISREG(state[path][0]))
            return step[0], path, *step[1:]

    def _hold(self, state):
        if self.held and self._random.random() < 0.7:
            return "append_held", self.held[-1], self._line()
        if (path := self._some(state, stat.S_IFREG)) and path not in self.held:
            self.held.append(path)
            return "hold", path


def with_neighbours(paths, among):
    """Those paths, all above them, and all below them."""
    above = {folder for path in paths for folder in ancestors_of(path)}
    return {path for path in among if path in paths or path in above or not paths.isdisjoint(ancestors_of(path))}


@pytest.mark.parametrize("seed", SEEDS)
def test_every_change_of_the_persons_stands_and_each_of_the_runs_is_gone_or_named(place, watched, seed):
    random = Random(seed)
    roots = [str(place.path), f"{place.env['HOME']}/Documents"]
    for number, root in enumerate(roots):
        names = ["a/b/c.txt", "a/b/f", "a/c.txt", "b/a", "b/f", "c.txt", "f"]
        files = {f"{root}/{name}": "".join(f"first {number} {name} {n}\n" for n in range(12)) for name in names}
        write(place.path, files)
    first = state_of(roots)
    run, by_hand = watched(), Writer()
    hurries = seed % 3 == 0  # Then the person often writes before the tracer has seen the run let go of a file.
    agent = Author("run", random, roots, lambda *step: run.do(*step, at_once=hurries))
    person = Author("person", random, roots, lambda step, *given: getattr(by_hand, step)(*given))
    steps = []
    for _ in range(random.choice([6, 12, 30])):
        author = random.choice([agent, person])
        steps.append((author.name, author.step()))
        if author is person and person.held:
            by_hand.release(person.held.pop())
        if random.random() < 0.1:
            run.checkpoint(None)
            steps.append("checkpoint")
    print(*(re.sub(rf"{place.path.parent}|(?<=\\n).*\\n", "", str(step)) for step in steps), sep="\n")
    last = state_of(roots)

    stuck = {os.path.join(place.path, name) for name in run.take_back()}
    kept = {os.path.join(place.path, name.rstrip("/")) for name in run.kept}
    now = state_of(roots)
    print(f"stuck: {sorted(stuck)}\nkept: {sorted(kept)}".replace(str(place.path.parent), ""))

    # A file that the run moved is in the store only, if its old place has been taken and is stuck for that.
    assert lines_in(last, "person") - (agent.moved if stuck else set()) <= lines_in(now, "person")
    if not stuck:
        assert person.written - person.removed <= lines_in(now, "person")
        assert lines_in(first, "first") - person.removed <= lines_in(now, "first")
    has_linked = any(step[0] == "person" and step[1] and step[1][0] == "link" for step in steps)
    everything = first.keys() | last.keys() | now.keys() | agent.touched | person.touched
    contested = with_neighbours(person.touched, everything)
    for path in person.touched - with_neighbours(agent.touched, everything):
        assert now.get(path) == last.get(path), path
        is_listed = path in kept | stuck or any(it.startswith(f"{path}/") for it in kept)
        is_seen = path.startswith(roots[0])  # Nothing looks where the run has not been, outside the workspace.
        assert is_listed or not is_seen or first.get(path) == last.get(path), path
    for path in everything - contested - stuck:
        assert now.get(path) == first.get(path), path
    for path, (_, text, _) in now.items():
        # What a person has moved or linked elsewhere is theirs, as is a file that they edited and the run then deleted.
        left = {line for line in text.splitlines() if line.startswith("run")} - person.moved
        assert not left or path in stuck or (path in kept and (path not in last or has_linked)), path
    if not (agent.held or hurries) and not contested & agent.touched:
        assert not stuck
