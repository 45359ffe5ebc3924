"""The promises. Each check sets what a run says beside what the world shows, and yields what does not fit."""

import re
from collections import Counter, defaultdict
from datetime import datetime

from chaos.plan import FILE_DEEDS, kind_of

_DEED = re.compile(r"\b(?:edit|create|delete|commit|toggle|insert|post|mail|book|charge|announce|pay|fail)\d\b")


def seconds(moment):
    return datetime.fromisoformat(moment).timestamp() if moment else float("inf")


def _said(sight, what, deed=None):
    return [line for line in sight.testimony if line["what"] == what and deed in (None, line["deed"])]


def actions_for(deed, actions, sight):
    """Those that name it. A command's files have no action of their own, so those that may have been open then."""
    is_file, begun = kind_of(deed) in FILE_DEEDS, _said(sight, "begin", deed)
    own = [action for action in actions if (action["kind"] == "files") == is_file]
    if not is_file:
        return [action for action in own if deed in _DEED.findall(f"{action['label']} {action['summary']}")]
    if not begun:
        return []
    over = min((line["at"] for line in _said(sight, "done", deed)), default=float("inf"))
    ends = sorted({seconds(action["endedAt"]) for action in own})
    # An action's end is stamped after its snapshot, so what is done in between belongs to the next.
    last = ([end for end in ends if end >= over][:2] or [float("inf")])[-1]

    def may_hold_it(action):
        names = _DEED.findall(action["label"])
        return deed in names if names else begun[0]["at"] <= seconds(action["endedAt"]) <= last

    return [action for action in own if may_hold_it(action) and (action["summary"] or not action["endedAt"])]


def nothing_is_repeated(sight, permits):
    """`permits` counts the retries that a person has forced, by deed."""
    for deed, times in sight.marks.items():
        if times > 1 + permits.get(deed, 0):
            yield f"{deed} stands {times} times"
    for deed, times in sight.refunds.items():
        if times > 1:
            yield f"{deed} was refunded under {times} keys"


def nothing_starts_twice(sight, most_launches):
    if (starts := len(_said(sight, "start"))) > most_launches:
        yield f"the program started {starts} times, where {most_launches} were due"
    latest = None
    for line in sight.testimony if _said(sight, "start") else ():
        latest = line["pid"] if line["what"] == "start" else latest
        if line["pid"] != latest:
            yield f"process {line['pid']} acted after {latest} had started in its place"
            return


def reverted_is_true(actions, sight):
    """And whatever stands in the world has an action, or no rollback would know of it."""
    for deed, times in sight.marks.items():
        own = actions_for(deed, actions, sight)
        if times and not own:
            yield f"{deed} stands, and the run has no action for it"
        elif times and all(action["status"] == "reverted" for action in own):
            yield f"{deed} stands, and the run says that it is reverted"


def nothing_is_lost(actions, sight, is_closed, by_hand=()):
    """`by_hand` has the deeds that a person has declared done."""
    for deed, times in sight.marks.items():
        own, kind = actions_for(deed, actions, sight), kind_of(deed)
        done = [action["status"] == "done" and (kind in FILE_DEEDS or action["outcome"] == "ok") for action in own]
        stands = (all(done) and bool(_said(sight, "done", deed))) if kind in FILE_DEEDS else any(done)
        if own and stands and not times and deed not in by_hand and (is_closed or kind != "mail"):
            yield f"{deed} is gone, and the run says that it is done"


def nothing_is_paid_unapproved(sight, approvals):
    """Each payment has a key of its own, and takes an approval of its own. A retry keeps both."""
    if (payments := len({line["deed"] for line in _said(sight, "key")})) > approvals:
        yield f"{payments} payments were begun, with {approvals} approvals"


def each_step_is_decided_once(events, decisions):
    """`decisions` are the approvals and rejections whose senders were told that they count."""
    payloads = [event["payload"] for event in events]
    if any("Its journal cannot be read whole" in (each.get("message") or "") for each in payloads):
        return  # A journal that was rebuilt after a reset has none of the abandoned branch's events.
    asked = sum(each.get("kind") == "approval" and each["phase"] == "requested" for each in payloads)
    if len(decisions) > asked:
        yield f"{len(decisions)} decisions were accepted, on {asked} steps that asked"


def the_tree_is_back(sight, original):
    for path in sorted(sight.tree.keys() | original.keys()):
        if sight.tree.get(path) != original.get(path):
            yield f"after a whole rollback {path} is {sight.tree.get(path)}, and was {original.get(path)}"
    if sight.damage:
        yield f"after a whole rollback: {sight.damage}"


def a_persons_work_is_kept(sight, theirs):
    for path, entry in theirs.items():
        if sight.tree.get(path) != entry:
            yield f"the person's {path} was changed or deleted"


def takeovers(events, is_workflow):
    """From when a run says that its agent is held, to the request that lets go, or the failure that a reset brings."""
    since, ends = None, ["execution.resumed", "execution.cancelled", *["execution.failed"] * is_workflow]
    for event in events:
        payload = event["payload"]
        if payload.get("kind") == "hold" and payload.get("gated"):
            since = seconds(event["at"])
        elif since and event["type"] in ends:
            yield since, seconds(event["at"])
            since = None
    if since:
        yield since, float("inf")


def _reads_in_flight(events, moment):
    """A takeover does not wait for a step that is declared read-only, which `fail` is."""
    steps = [event["payload"] for event in events if event["payload"].get("kind") == "action"]
    open_then = (step for step in steps if seconds(step["startedAt"]) <= moment < seconds(step["endedAt"]))
    return {step["label"] for step in open_then if kind_of(step["label"]) == "fail"}


def no_act_in_a_takeover(events, sight, is_workflow):
    """A step whose attempt has timed out may still end, and the run says so. None may begin."""
    for since, until in takeovers(events, is_workflow):
        reads = _reads_in_flight(events, since) if is_workflow else ()
        acts = [line for line in sight.testimony if since < line["at"] < until and line["deed"] not in reads]
        if acts := [line for line in acts if line["what"] == "begin" or not is_workflow]:
            yield f"the agent acted {acts[0]['at'] - since:.2f} s into a takeover: {acts[0]}"


def there_is_a_way_on(status):
    if not status["closed"] and not status["can"]:
        yield "the run is open, and takes no command"


def what_stays(actions):
    """What a rollback has left in effect, though it can be taken back."""
    for action in actions:
        names = _DEED.findall(f"{action['label']} {action['summary']}")
        is_final = not action["reversible"] or "mail" in map(kind_of, names)
        only_reads = action["status"] == "done" and list(map(kind_of, names)) == ["fail"]
        only_reads = only_reads or (action.get("empty") and action.get("approval"))  # It was never let through.
        if action["status"] != "reverted" and not (action["status"] == "stuck" and is_final) and not only_reads:
            yield f"{action['id']} ({action['label']}) stays {action['status']}: {action['problem']}"


def each_request_acts_once(events, accepted, was_reset=False):
    """A request's reason is its id. `accepted` has the event that each reply named. A reset may cut a request off."""
    asked = Counter(event["payload"].get("reason") for event in events if not event.get("correlationId"))
    for id, times in asked.items():
        if times > 1 and str(id).startswith("request-"):
            yield f"{id} took effect {times} times"
    answers = Counter(event.get("correlationId") for event in events)
    for id, event_id in accepted.items():
        if answers[event_id] > 1 or not (answers[event_id] or was_reset):
            yield f"{id} was accepted, and has {answers[event_id]} confirmations"


def spans_missing(events, spans):
    return sorted({event["id"] for event in events} - {span[0] for span in spans})


def each_event_has_one_span(events, spans, was_reset=False):
    """What a reset has abandoned had its spans too."""
    types, by_event = {event["id"]: event["type"] for event in events}, defaultdict(list)
    for event_id, name, _, span_id in sorted(spans):
        by_event[event_id].append((name, span_id))
    for event_id in spans_missing(events, spans):
        yield f"{event_id} has no span"
    for event_id, found in () if was_reset else by_event.items():
        if [name for name, _ in found] != [types.get(event_id)]:
            yield f"{event_id} is {types.get(event_id, 'no event')}, and has the spans {found}"
    if len({span[3] for span in spans}) < len(by_event):
        yield "two events share a span"
    if len({span[2] for span in spans}) > 1:
        yield "the run has more than one trace"
