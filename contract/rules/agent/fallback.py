"""The fallback chain: what a run does when its target is limited, or cannot be used."""

from collections.abc import Iterator
from datetime import datetime

from takeback.contract.model.agent_state import AgentTarget, UnavailableTarget, Wait, doubled, is_due, later
from takeback.contract.model.base import RunFailure, Safety
from takeback.contract.model.state import RunState
from takeback.contract.policy.settings import FallbackStep
from takeback.contract.rules.agent import relaunch

_OTHER_LOGINS = ("fallback_agent", "fallback_provider")


def limited(run: RunState, message: str, reset_at: str | None, at: str) -> RunFailure | None:
    """Note that the target has reached a limit, and follow the chain.

    A reset time that has passed says nothing about the next, so it is polled for.
    """
    target = _spend(run, message, True, reset_at if reset_at and not is_due(reset_at, at) else None)
    run.progress(at, "agent", "limit", {**target.public(), "message": message, "resetAt": reset_at})
    return follow_chain(run, at)


def unusable(run: RunState, failure: RunFailure, at: str) -> RunFailure | None:
    """Note that the target cannot be used, and change to another. With none left, return the failure."""
    agent_state, counters = run.care, run.care.tally
    target = _spend(run, failure.message, False, None)
    run.progress(at, "system", "unavailable", {**target.public(), "message": failure.message})
    if any(each.limited for each in counters.spent):
        return follow_chain(run, at)
    named = (each for step in run.supervised.chain if step.kind in _OTHER_LOGINS for each in _offered(run, step))
    # Unless the chain says so, the work never goes to another program, with other permissions.
    alike = (each for each in _firsts(run.supervised.targets) if each.adapter and each.adapter == target.adapter)
    if other := next((each for each in (*named, *alike) if not _is_spent(run, each, at)), None):
        _change_to(run, other, at)
        return None
    agent_state.target = counters.spent[0].target
    agent_state.takes_over = False
    return failure.model_copy(update={"message": " ".join(dict.fromkeys(each.message for each in counters.spent))})


def is_on_trial(run: RunState) -> bool:
    """Whether the chain has chosen the target in place of a limited one, and no model has answered there yet."""
    limited = [each.target for each in run.care.tally.spent if each.limited]
    return run.care.takes_over and bool(limited) and run.care.target not in limited


def passed_over(run: RunState, message: str, at: str) -> RunFailure | None:
    """Give up on a stand-in that does not work, and follow the chain. It must not turn a limit into a failure."""
    target = _spend(run, message, False, None)
    run.care.tally.spent[-1].login_works = True
    run.care.tally.last_crash = None
    run.progress(at, "system", "unavailable", {**target.public(), "message": message})
    return follow_chain(run, at)


def give_up_waiting(run: RunState, at: str) -> RunFailure | None:
    run.care.tally.step += 1
    run.care.tally.step_ends = None
    return follow_chain(run, at)


def follow_chain(run: RunState, at: str) -> RunFailure | None:
    """Take the chain's next step that applies.

    A chain that runs out goes on waiting, because a limit alone fails no run.
    """
    agent_state = run.care
    counters = run.care.tally
    chain = run.supervised.chain
    newest = next(each for each in reversed(counters.spent) if each.limited)
    agent_state.target = newest.target
    told = f"{newest.target} has reached a limit: {newest.message}"
    while True:
        step = chain[counters.step] if counters.step < len(chain) else FallbackStep()
        if step.kind == "fail":
            agent_state.wait = None
            run.agent = "stopped"
            safety: Safety = "safe" if run.may_repeat else "unsafe"
            return RunFailure(message=told, retry=safety, phase=relaunch.phase_of(run), cause="limit")
        if step.kind == "ask_user":
            counters.step = min(counters.step + 1, len(chain) - 1)
            relaunch.wait(run, Wait(reason="ask_user", message=told), at)
            return None
        if step.kind == "wait":
            counters.step_ends = counters.step_ends or (later(at, step.max_wait) if step.max_wait else None)
            if not (counters.step_ends and is_due(counters.step_ends, at)):
                _wait(run, told, at)
                return None
        elif other := next((each for each in _offered(run, step) if not _is_spent(run, each, at)), None):
            _change_to(run, other, at)
            return None
        counters.step += 1
        counters.step_ends = None


def _wait(run: RunState, told: str, at: str) -> None:
    """Wait for whichever limited target comes back first. Those with no reset time are polled in turn."""
    counters, settings = run.care.tally, run.supervised.settings
    poll = later(at, doubled(settings.limit_poll_base, counters.polls, settings.limit_poll_max))
    limits = [each for each in counters.spent if each.limited]
    first = min(limits, key=lambda each: datetime.fromisoformat(each.until or poll))
    counters.polls += first.until is None
    back = "" if first.target == run.care.target else f" {first.target} is tried next."
    wait = Wait(reason="limit", message=told + back, until=first.until or poll, target=first.target)
    if counters.step_ends and not is_due(first.until or poll, counters.step_ends):
        wait = Wait(reason="limit", message=told, until=counters.step_ends, gives_up=True)
    relaunch.wait(run, wait, at)


def _change_to(run: RunState, other: AgentTarget, at: str) -> None:
    agent_state = run.care
    run.progress(at, "system", "fallback", {**other.public(), "from": str(agent_state.target)})
    agent_state.target = other
    agent_state.takes_over = True
    relaunch.go_at_once(run, f"Changing to {other}.", at)


def _spend(run: RunState, message: str, is_limit: bool, until: str | None) -> AgentTarget:
    target, counters = run.care.target, run.care.tally
    assert target
    others = [each for each in counters.spent if each.target != target]
    counters.spent = [*others, UnavailableTarget(target=target, message=message, limited=is_limit, until=until)]
    return target


def _is_spent(run: RunState, target: AgentTarget, at: str) -> bool:
    def covers(spent: UnavailableTarget) -> bool:
        same_login = (spent.target.agent, spent.target.provider) == (target.agent, target.provider)
        if not (spent.limited or spent.login_works):
            return same_login
        return spent.target == target and not (spent.until and is_due(spent.until, at))

    return any(map(covers, run.care.tally.spent))


def _firsts(targets: list[AgentTarget]) -> Iterator[AgentTarget]:
    """Each agent and provider once, with its first model."""
    seen = set()
    for target in targets:
        if (target.agent, target.provider) not in seen:
            seen.add((target.agent, target.provider))
            yield target


def _offered(run: RunState, step: FallbackStep) -> list[AgentTarget]:
    """The target that a step names, or else those that are configured, in order."""
    now, targets = run.care.target, run.supervised.targets
    assert now
    if step.kind == "fallback_model":
        if step.model:
            return [now.model_copy(update={"model": step.model})]
        return [each for each in targets if (each.agent, each.provider) == (now.agent, now.provider)]
    if step.kind == "fallback_provider":
        found = [each for each in _firsts(targets) if each.agent == now.agent and each.provider != now.provider]
        found = [each for each in found if step.provider in (None, each.provider)]
    else:
        found = [each for each in _firsts(targets) if each.agent != now.agent and each.provider == step.provider]
        found = [each for each in found if step.agent in (None, each.agent)]
    return [each.model_copy(update={"model": step.model or each.model}) for each in found]
