"""Refs in git's reftable format: a stack of binary tables, which are only valid together."""

from takeback.effects.plan import Plan, why_unprotected

REFTABLE = "reftable/"


def plan_reftable(plan: Plan, git_dir: str, names: list[str]) -> None:
    folder, changed = f"{git_dir}/reftable", [f"{git_dir}/{name}" for name in names]
    earlier = (path for path, _ in plan.changeset.before.walk(folder))
    members = sorted({*changed, *earlier, *plan.disk.children(folder)} - {folder})
    now = [plan.disk.entry(path) for path in members]
    before, after = map(list, zip(*map(plan.changeset.sides, members), strict=True))
    why = why_unprotected(*before, *now)
    if why or not (now in (before, after) or plan.force):
        for path in changed:
            plan.leave(path, (why or "refs have moved since, so they all stay") if path == changed[-1] else "")
        return
    for path, entry in zip(members, before, strict=True):
        plan.write(path, entry)
    plan.units.append(members)
    plan.pinned.update(members)
