"""Which entries a rebuild is to end with, and which it has to drop on the way."""

from collections import defaultdict

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres.dump.entries import Dump, DumpEntry, same, same_but_for_owner

Entries = dict[str, DumpEntry]
_ALWAYS_THERE = ("DATABASE", "DATABASE OWNER")
PUBLIC = ("SCHEMA  public", "COMMENT  SCHEMA public", "ACL  SCHEMA public")
_OF_A_NEW_DATABASE = (*_ALWAYS_THERE, *PUBLIC)
_GOES_WITH = {"TABLE ATTACH": ("TABLE", "FOREIGN TABLE"), "INDEX ATTACH": ("INDEX", "CONSTRAINT")}


def target_of(live: Dump, expected: Dump, wanted: Dump, force: bool) -> Entries:
    """The entries to end with: what is there, with the delta's changes. Whatever others have done to the rest stays."""
    target = {**wanted.entries, **live.entries}
    for key in {*target, *expected.entries}:
        now, old, new = (each.entries.get(key) for each in (live, expected, wanted))
        stays_as_it_is = same(old, new) or key == "DATABASE" or (key in _ALWAYS_THERE and not new)
        if stays_as_it_is:
            new = now
        elif not (same(now, old) or same(now, new) or force or _is_only_a_place(key, expected)):
            verb = "made" if old is None else "changed" if now else "dropped or renamed"
            entry = old or now
            assert entry
            raise Stuck(f"Someone else has {verb} the {entry.name} since. --force overrides that.")
        if new:
            target[key] = new
        else:
            target.pop(key, None)
    return dict(sorted(target.items(), key=lambda each: each[1].stage))


def _is_only_a_place(key: str, expected: Dump) -> bool:
    """Whether an entry only stands for an empty database or schema.

    Whoever makes the dropped database or its schema public again, to get going, has made nothing to lose.
    """
    return (key == PUBLIC[0] and key not in expected.entries) or (key in _OF_A_NEW_DATABASE and not expected.locale)


def differing(live: Entries, target: Entries) -> set[str]:
    """The keys of the entries that must go, though perhaps only to be made again."""
    doomed = {key for key, each in live.items() if key not in target or not same_but_for_owner(each, target[key])}
    given = {key for key, each in live.items() if key not in doomed and not same(each, target[key])}
    # Privileges are granted by the owner, and are listed as they differ from the owner's.
    doomed |= {key for key, each in live.items() if "REVOKE" in each.drop and not given.isdisjoint(each.needs)}
    for key, each in target.items():
        if each.kind == "TABLE ATTACH" and key not in live:
            # A new partition would take its parent's indexes, keys and triggers before its rows are in.
            doomed |= _goes_with(each, live)
    return doomed - set(_ALWAYS_THERE)


def with_dependents(doomed: set[str], live: Entries, target: Entries, role: str) -> set[str]:
    dependents = defaultdict(list)
    for key, each in live.items():
        for needed in each.needs:
            dependents[needed].append(key)
    found = set()
    waiting = list(doomed)
    while waiting:
        if (key := waiting.pop()) not in found:
            found.add(key)
            waiting += [*dependents[key], *_goes_with(live[key], live)]
    if any(each.subject and (key in found or key not in live) for key, each in target.items()):
        # They would be granted on each object that is made.
        found |= {key for key, each in live.items() if each.kind == "DEFAULT ACL" and each.owner == role}
    for key, each in {**live, **target}.items():
        is_made_anew = key in found or key not in live
        if each.kind == "EXTENSION DATA" and is_made_anew:  # No cascade may follow its DELETE.
            reference = f" REFERENCES {key.removeprefix('EXTENSION DATA ')}("
            found |= {key for key, each in live.items() if each.kind == "FK CONSTRAINT" and reference in each.create}
    return found


def _goes_with(entry: DumpEntry, live: Entries) -> set[str]:
    return {key for key in entry.needs if key in live and live[key].kind in _GOES_WITH.get(entry.kind, ())}
