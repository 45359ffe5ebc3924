"""What a supervised run does about each way in which a launch can end badly. All of it is bounded by the policy."""

import re
from collections.abc import Callable

from takeback.contract import names
from takeback.contract.model.agent_state import Wait, doubled, later
from takeback.contract.model.base import RunFailure
from takeback.contract.model.reports import LaunchTrouble
from takeback.contract.model.state import RunState
from takeback.contract.rules.agent import fallback, relaunch
from takeback.contract.text import count

LONGEST_BACKOFF = 3600
_VARYING = re.compile(r"[\w-]*\d[\w-]*")

Response = Callable[[RunState, LaunchTrouble, RunFailure, str], RunFailure | None]
"""It starts a wait, or returns the failure for a person."""


def respond(run: RunState, trouble: LaunchTrouble, failure: RunFailure, at: str) -> RunFailure | None:
    agent_state = run.care
    failure = failure.model_copy(update={"cause": trouble.kind})
    if agent_state.resumes:
        failure = failure.model_copy(update={"retry": "safe"})
    if agent_state.prompted:
        agent_state.cause = _CAUSES.get(trouble.kind, agent_state.cause)
    if trouble.kind not in ("crash", "hang"):
        agent_state.tally.last_crash = None
    left = _RESPONSES[trouble.kind](run, trouble, failure, at)
    stand_in_is_broken = trouble.kind in ("crash", "hang", "startup") and fallback.is_on_trial(run)
    if left and left.retry == "safe" and stand_in_is_broken:
        return fallback.passed_over(run, left.message, at)
    return left


def _limit(run: RunState, trouble: LaunchTrouble, failure: RunFailure, at: str) -> RunFailure | None:
    return fallback.limited(run, failure.message, trouble.reset_at, at)


def _unusable(run: RunState, trouble: LaunchTrouble, failure: RunFailure, at: str) -> RunFailure | None:
    return fallback.unusable(run, failure, at)


def _context(run: RunState, trouble: LaunchTrouble, failure: RunFailure, at: str) -> RunFailure | None:
    agent_state, counters = run.care, run.care.tally
    agent_state.conversation = agent_state.earlier = None
    if counters.context_resets >= run.supervised.settings.max_context_resets:
        return _also(
            failure, f"It has had {count(counters.context_resets, 'fresh conversation')} (max_context_resets)."
        )
    counters.context_resets += 1
    agent_state.checkpoint = f"context reset {counters.context_resets}"
    run.progress(at, "system", "context_reset", {"resets": counters.context_resets, "message": failure.message})
    relaunch.go_at_once(run, "Starting a fresh conversation.", at)
    return None


def _crash(run: RunState, trouble: LaunchTrouble, failure: RunFailure, at: str) -> RunFailure | None:
    counters = run.care.tally
    if trouble.kind == "hang":
        run.progress(at, "system", "hang", {"message": failure.message, "evidence": trouble.evidence})
    crash = f"{run.exit_code} {_VARYING.sub('#', failure.message)}"
    counters.identical_crashes = counters.identical_crashes + 1 if crash == counters.last_crash else 1
    counters.last_crash = crash
    if failure.retry == "safe" and counters.identical_crashes >= run.supervised.settings.max_identical_crashes:
        return _also(failure, f"That was {count(counters.identical_crashes, 'time')} in a row (max_identical_crashes).")
    return _restart(run, trouble, failure, at)


def _lost(run: RunState, trouble: LaunchTrouble, failure: RunFailure, at: str) -> RunFailure | None:
    run.progress(at, "system", "worker_lost", {"message": failure.message})
    if run.supervised.settings.on_worker_lost == "escalate":
        return failure
    run.care.checkpoint = "worker lost"
    return _restart(run, trouble, failure, at)


def _restart(run: RunState, trouble: LaunchTrouble, failure: RunFailure, at: str) -> RunFailure | None:
    counters, settings = run.care.tally, run.supervised.settings
    if failure.retry != "safe":
        return failure
    if counters.restarts >= settings.max_restarts:
        return _also(failure, f"It has had {count(counters.restarts, 'restart')} (max_restarts).")
    pause = doubled(settings.restart_backoff, counters.restarts, max(LONGEST_BACKOFF, settings.restart_backoff))
    counters.restarts += 1
    payload = {"cause": trouble.kind, "message": failure.message, "restarts": counters.restarts, "backoff": pause}
    run.progress(at, "system", "restart", payload)
    relaunch.wait(run, Wait(reason="restart", message=failure.message, until=later(at, pause)), at)
    return None


def _question(run: RunState, trouble: LaunchTrouble, failure: RunFailure, at: str) -> RunFailure | None:
    run.care.asked = True
    relaunch.wait(run, Wait(reason="question", message=failure.message), at)
    return None


def _gone(run: RunState, trouble: LaunchTrouble, failure: RunFailure, at: str) -> RunFailure | None:
    """Respond to a conversation that the agent no longer has.

    One with work in it is replaced only on a person's word, or if it cannot follow to another provider.
    """
    agent_state, lost = run.care, run.care.to_resume
    if lost is None or agent_state.target is None:
        return failure
    is_worth_another_try = lost.replied and not lost.gone and lost.provider == agent_state.target.provider
    if is_worth_another_try:
        lost.gone = True
        return _also(failure, "If it is still gone at a retry, a new one gets the task and a summary of progress.")
    agent_state.conversation = agent_state.earlier = None
    run.progress(at, "system", "replacement", {"conversationId": lost.id, "message": failure.message})
    relaunch.go_at_once(run, "Starting a fresh conversation.", at)
    return None


def _also(failure: RunFailure, words: str) -> RunFailure:
    return failure.model_copy(update={"message": f"{failure.message[:450]} {words}"})


_RESPONSES: dict[names.TroubleKind, Response] = {
    "limit": _limit,
    "login": _unusable,
    "missing": _unusable,
    "context": _context,
    "crash": _crash,
    "hang": _crash,
    "lost": _lost,
    "question": _question,
    "gone": _gone,
    "untraceable": lambda run, trouble, failure, at: failure,
    "startup": lambda run, trouble, failure, at: failure,
}
_CAUSES: dict[names.TroubleKind, str] = {
    "limit": "a usage limit was reached",
    "login": "the login stopped working",
    "context": "the context window was full",
    "crash": "the process crashed",
    "hang": "the process hung, and was stopped",
    "lost": "the process was lost",
    "untraceable": "a program such as sudo or a debugger did not work while takeback traced it, and now can",
    "question": "a question was waiting for an answer",
}
"""Why the last launch ended, as the agent is told."""
