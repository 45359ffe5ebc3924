"""Plans the revert of git's settings, key by key. What has been set since stays set."""

from takeback.effects.files.git import config
from takeback.effects.files.plan.planner import FilePlan
from takeback.store.snapshots.trees import FILE


def plan_config(plan: FilePlan, path: str) -> None:
    before, after = plan.changeset.sides(path)
    now = plan.disk.entry(path)
    if not (before and after and now) or now in (before, after) or before.mode != after.mode:
        return plan.restore(path)
    if any(side.kind != FILE or side.size > config.LARGEST for side in (before, after, now)):
        return plan.restore(path)
    was, became, is_now = (plan.read(side) or b"" for side in (before, after, now))
    due = config.changed_keys(was, became) & config.changed_keys(was, is_now)
    conflicts = set() if plan.force else due & config.changed_keys(became, is_now)
    # Half of a remote, or of a branch's upstream, is of no use.
    staying = {section for section, _ in conflicts if section[1]}
    text = config.with_keys_of(was, {key for key in due - conflicts if key[0] not in staying}, is_now)
    result = plan.disk.keep(text, now.mode)._replace(metadata=now.metadata)
    if conflicts:
        plan.fall_short(path, result, f"{config.named(conflicts)} has been changed since")
    elif due:
        plan.write(path, result)
        plan.merged.add(path)
