"""Printing a run's status, actions and events, and the commands that make sense next."""

import os
from datetime import datetime

from takeback.contract.event_ids import flag_naming
from takeback.contract.json_type import Json
from takeback.contract.names import FILES_KIND
from takeback.contract.text import count
from takeback.control.output import approvals, state_words
from takeback.control.output.next_pass import signals_in_brief
from takeback.control.output.requests import found_undo_command, request_in_words
from takeback.control.output.screen import Screen, Segment
from takeback.control.output.waits import agent_in_words, taken_over_by, wait_in_words

_LONGEST_FOLDER = 80
_STYLES = {"stuck": "bold red", "owed": "bold yellow", "reverted": "cyan"}
_SUGGESTIONS = {
    "approve": "let the step run",
    "reject": "do not let it run",
    "diff": "see what changed",
    "rollback": "take it all back",
    "undo": "take back the newest action, or some paths",
    "undo --force": "restore the database that was found",
    "redo": "apply again what was last taken back",
    "retry": "run it again",
    "retry --fresh": "go on in a new conversation, with the task and a summary",
    "takeover": "fix it yourself, then hand it back",
    "workspace": "its folder is gone: rebuild that from the store",
    "handle": "mark an open item as dealt with",
    "hand-back": "end the takeover",
    "message": "answer the agent, or give it more to do",
    "resume": "let it go on",
    "cancel": "stop it, and keep its changes",
    "close": "keep things as they are, and end the right to undo",
}


_STEP_LISTS = {
    "undeclared": "Undeclared",
    "unprotected": "Unprotected",
    "wouldBound": "Would bound",
    "wouldHold": "Would hold",
    "wouldUndo": "Would undo",
    "wouldLeave": "Would leave",
}


def agent_word(status: Json) -> str:
    return "workflow" if status.get("inWorkflow") else "agent" if "name" in status["agent"] else "command"


def local_time(at: str) -> str:
    return datetime.fromisoformat(at).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def short_folder(path: str) -> str:
    """Shorten a path, with ~ for the home folder. Its end tells one from another, so a long one loses its front."""
    home = os.path.expanduser("~").rstrip("/")
    path = "~" + path.removeprefix(home) if home and path.startswith(home + "/") else path
    return path if len(path) <= _LONGEST_FOLDER else "…" + path[1 - _LONGEST_FOLDER :]


def conversation_tag(conversations: list[str]) -> str:
    return f"  [conversation {' and '.join(each[:8] for each in conversations)}]" if conversations else ""


def show_action(screen: Screen, action: Json, says_whose: bool = False) -> None:
    outcome = "" if action["outcome"] in ("ok", "running") else f" ({action['outcome']})"
    word = "running" if (action["status"], action["outcome"]) == ("done", "running") else action["status"]
    if word == "reverted" and action.get("empty"):  # A rollback has passed it, and taken nothing back.
        word = "done"
    if kept := approvals.STATUS_WORDS.get(action.get("approval", {}).get("status")):
        word, outcome = kept, ""
    word = "owed" if word == "stuck" and action.get("owed") else word
    status = (f"{word:<9}", _STYLES.get(word, ""))
    whose = conversation_tag(action.get("conversations", [])) if says_whose else ""
    screen.line("  ", (f"{action['id']:<6}", "bold"), " ", status, " ", action["label"], (outcome + whose, "dim"))
    if action["summary"] or not (kept or action["outcome"] == "running"):
        nothing = "no changes in the workspace" if action["kind"] == FILES_KIND else "no recorded changes"
        screen.line(" " * 19, (action["summary"] or nothing, "dim"))
    if hosts := action.get("hosts"):
        screen.line(" " * 19, (f"connected to {', '.join(hosts)}", "dim"))
    if action["problem"]:
        screen.line(" " * 19, (action["problem"], "red"))


def show_request(screen: Screen, request: Json, indent: str = "") -> None:
    screen.line(indent, *request_in_words(request), (f"  {local_time(request['at'])}", "dim"))


def show_status(screen: Screen, status: Json, flag: str) -> None:
    def row(name: str, *value: Segment) -> None:
        screen.line((name.ljust(13 if "name" in agent else 12), "dim"), *value)

    agent = status["agent"]
    row("Run", (status["runId"], "bold"), "  ", status["label"])
    if status["workspace"]:
        row("Workspace", status["workspace"])
    if watch := status.get("watch"):
        row("Watching", "its processes" if watch == "processes" else "the folder, whoever changes it")
    if machine := status.get("machine"):
        row("Machine", machine["name"], " (movable)" * machine["movable"], (", away" * machine["away"], "red"))
    if status["workflowId"] != status["runId"]:
        row("Signals to", status["workflowId"])
    marks = [mark for mark, holds in (("closed", status["closed"]), ("needs a person", status["needsPerson"])) if holds]
    row("State", state_words.of_status(status), taken_over_by(status), *(f", {mark}" for mark in marks))
    if not status["attached"]:
        row(
            agent_word(status).capitalize(),
            f"{agent_in_words(status)}, " if "name" in agent else "",
            agent["status"],
            "" if agent["exitCode"] is None else f" (exit status {agent['exitCode']})",
        )
    if agent.get("conversationId"):
        row("Conversation", agent["conversationId"])
    if status.get("wait"):
        row("Waiting", (wait_in_words(status["wait"]), "yellow"))
    elif question := status.get("question"):
        row("Question", (question["text"], "yellow"))
    for queued in status.get("messages", ()):
        by = f"{queued['by']}: " if queued.get("by") else ""
        row("Queued", (by, "bold"), queued["text"], ("" if status["autoRun"] else " (auto-run is off)", "dim"))
    if status.get("deadline"):
        row("Ends by", local_time(status["deadline"]))
    if agent["leftovers"]:
        row("Left behind", ", ".join(agent["leftovers"]))
    checkpoint = status["checkpoint"]
    row("Checkpoint", checkpoint["label"], "" if checkpoint["id"] == checkpoint["label"] else f" ({checkpoint['id']})")
    if failure := status["failure"]:
        retries = f"retry is {failure['retry']}, {status['attempts']} of {status['maxRetries']} used"
        row("Failure", (failure["message"], "red"), "" if status["closed"] else f" ({retries})")
    for waiting in status.get("approvals", ()):
        until = f", until {local_time(waiting['until'])}" if waiting["until"] else ""
        row("Approve?", (waiting["id"], "bold"), " ", (waiting["label"], "yellow"), (until, "dim"))
        for line in approvals.argument_lines(waiting):
            row("", "  ", *line)
    for failing in status.get("failing", ()):
        row("Failing", (failing["actionId"], "bold"), " ", (failing["message"], "red"), " (still being retried)")
    if stopped := status.get("retriesStopped"):
        advice = "They go on when the run does. If you do a step by hand, take over and hand back with --result."
        row("Note", (f"The retries of {', '.join(stopped)} are stopped. {advice}", "yellow"))
    if status["openItems"] and not status["closed"]:
        row("Open items", ", ".join(item + " (handled)" * (item in status["handled"]) for item in status["openItems"]))
    for owed in status.get("owed", ()):
        row("Owed", (f"{owed['actionId']} {owed['label']}", "yellow"))
    if status["undoUntil"]:
        row("Undo until", local_time(status["undoUntil"]))
    if status["refusals"]:
        last = status["refusals"][-1]
        row("Refused", f"{last['command']} at {local_time(last['at'])}: {last['reason']}")
    if status.get("startsAgain"):
        row("Note", ("Steps were undone, so the workflow starts again when it goes on.", "yellow"))
    if dropped := status.get("dropped", {}).get("signals"):
        row("Will drop", (signals_in_brief(dropped), "yellow"), ". Going on with --replay delivers them again.")
    if dropped := status.get("droppedEarlier"):
        row("Dropped", (signals_in_brief(dropped), "yellow"))
    if unhandled := status.get("unhandled", {}).get("signals"):
        how = "" if status["closed"] else ". Send them again if need be, then take over and hand back, or close."
        row("Not handled", (signals_in_brief(unhandled), "red"), how)
    step_lists = {**status, **status.get("observed", {})}
    for key, title in _STEP_LISTS.items():
        if step_lists.get(key):
            row(title, (", ".join(step_lists[key]), "yellow"))
    for notice in status["notices"]:
        row("Note", (notice, "yellow"))
    if status["actions"]:
        older = status["actionCount"] - len(status["actions"])
        screen.line()
        screen.line("Actions", (f" ({count(older, 'older one')} in `takeback log`)" if older else "", "dim"))
        is_shared = len({each for action in status["actions"] for each in action.get("conversations", ())}) > 1
        for action in status["actions"]:
            show_action(screen, action, is_shared)
    if status.get("requests"):
        screen.line()
        screen.line("Latest requests")
        for request in status["requests"]:
            show_request(screen, request, "  ")
    if status.get("kind") == "attached" and not status["closed"]:
        screen.line(("Edits since the last checkpoint show in `takeback diff`.", "dim"))
    show_next(screen, status, flag, said=frozenset({"status"}))


def show_next(screen: Screen, status: Json, flag: str, said: frozenset[str] = frozenset()) -> None:
    """Suggest the valid commands that make sense now, but for those that have just been `said`."""
    can = set(status["can"]) - set(status.get("onlyWithForce", ()))
    changed = status["anythingInEffect"] or status["attached"]
    can |= {"diff"} if changed and can else set()
    can -= set() if changed else {"rollback", "undo"}
    can -= set() if status["needsPerson"] else {"takeover", "close"}
    can -= {"cancel"} if status["agent"]["status"] in ("stopped", "finished") else set()
    can -= {"cancel"} if status.get("workflowEnded") else set()
    can |= {"retry --fresh"} if status.get("canRetryFresh") else set()
    can |= {"workspace"} if _can_rebuild(status) else set()
    if set(status["openItems"]) <= set(status["handled"]):
        can.discard("handle")
    unhandled = " ".join(item for item in status["openItems"][:5] if item not in status["handled"])
    if status["failure"] or status["state"] == "taken-over":
        can.discard("message")
    spelt = {"handle": f"handle {unhandled}", "message": "message TEXT"}
    if (undo := status.get("foundUndo")) and "undo" in can:
        can.add("undo --force")
        spelt["undo --force"] = found_undo_command(undo, "")
    if undo and status["state"] == "restored":  # They would leave the database again.
        can -= {"rollback", "undo"}
    can -= said
    meanings = {**_SUGGESTIONS, "rollback": _rollback_meaning(status)}
    offered = [name for name in _SUGGESTIONS if name in can]
    commands = {name: spelt.get(name, name) + flag + flag_naming(name.split()[0], status) for name in offered}
    if "approve" in commands and "status" not in said:  # Nobody should be led to approve what they have not seen.
        for waiting in status["approvals"]:
            screen.line("Waiting for approval: ", (waiting["id"], "bold"), " ", (waiting["label"], "yellow"))
            for line in approvals.argument_lines(waiting):
                screen.line("  ", *line)
    if commands:
        width = max(map(len, commands.values()))
        screen.line()
        for name, command in commands.items():
            screen.line("  ", (f"takeback {command:<{width}}", "bold"), "   ", (meanings[name], "dim"))


def _rollback_meaning(status: Json) -> str:
    in_effect = [action for action in status["actions"] if action["status"] != "reverted" and action["summary"]]
    if not all(action["reversible"] for action in in_effect):
        return "take back all that can be"
    if any(action.get("found") for action in in_effect):
        return "take it back, and see how to restore the database too"
    return _SUGGESTIONS["rollback"]


def _can_rebuild(status: Json) -> bool:
    # A path with a backslash may have been escaped, and then says nothing about the folder.
    if not status["workspace"] or "\\" in status["workspace"] or os.path.lexists(status["workspace"]):
        return False
    from takeback.control.workspace.open import is_offered
    from takeback.store.home import Home

    return is_offered(status) and ("machine" not in status or status["machine"]["id"] == Home.locate().id)


def show_how_to_open(screen: Screen, status: Json) -> None:
    if command := status["agent"].get("openCommand"):
        screen.line("Open its conversation, and leave it before you hand back:")
        screen.line("  ", (command, "bold"))


def show_end_of_launch(screen: Screen, status: Json, flag: str) -> None:
    """Print what a command changed, and what the user can do about it."""
    failure = status["failure"]
    state = status["agent"]["status"]
    words = f"The {agent_word(status)} {state if state in ('finished', 'stopped') else 'goes on'}."
    verdict: Segment = (failure["message"], "red") if failure else (words, "green")
    if status.get("wait"):
        verdict = wait_in_words(status["wait"]), "yellow"
    screen.line(("takeback: ", "bold"), verdict, (f" (run {status['runId']})", "dim"))
    changes = [action for action in status["actions"] if action["summary"]]
    if len(changes) > 5:
        screen.line(("  (`takeback log` has the earlier actions)", "dim"))
    for action in changes[-5:]:
        undone = "" if action["status"] == "done" else f" [{action['status']}]"
        screen.line(f"  {action['id']}: {action['summary']}", (undone, _STYLES.get(action["status"], "")))
        if action["problem"]:
            screen.line("      ", (action["problem"], "red"))
    if not changes and status["actionCount"] == len(status["actions"]):
        screen.line("  No files changed in the workspace.")
    if status["state"] == "restored" and status["stuckSinceCheckpoint"]:
        screen.line("  The run has been rolled back only in part. What is stuck stays in effect.")
    elif status["state"] == "restored":
        screen.line(f"  The run has been rolled back to {status['checkpoint']['label']}.")
    if leftovers := status["agent"]["leftovers"]:
        screen.warn(f"Still running: {', '.join(leftovers)}. A revert ends them; what they write now is not recorded.")
    show_next(screen, status, flag)


def show_end_of_retry(screen: Screen, status: Json, flag: str) -> None:
    """Print how the retry of a workflow's step has ended."""
    if failure := status["failure"]:
        screen.line((failure["message"], "red"), f" ({status['attempts']} of {status['maxRetries']} retries used)")
    else:
        screen.line(f"The workflow {'has finished' if status['agent']['status'] == 'finished' else 'goes on'}.")
    show_next(screen, status, flag)


def show_event(screen: Screen, event: Json) -> None:
    payload = event["payload"]
    shown = {key: value for key, value in payload.items() if value not in (None, []) and key[-2:] != "At"}
    who = f"by={shown.pop('by')} " if "by" in shown else ""
    details = " ".join(f"{key}={value}" for key, value in shown.items())
    number = ":".join(event["id"].rsplit(":", 2)[1:])
    style = "red" if event["type"] == "execution.failed" else "bold"
    screen.line(
        (local_time(event["at"]), "dim"),
        f" {number:<12} ",
        (f"{event['type']:<20}", style),
        f"{event['actor']:<7}",
        (who, "bold"),
        details,
    )
