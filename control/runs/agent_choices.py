"""Working out which agents, providers and models a run may use, from its policy and `--agent`."""

import difflib
from collections.abc import Iterator
from dataclasses import asdict

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.names import BUILT_IN_AGENTS
from takeback.contract.policy.settings import AgentSettings, Policy
from takeback.contract.text import printable
from takeback.store.runs.stored_run import AgentJob


def agents_for(policy: Policy, first: str) -> dict[str, AgentSettings]:
    """Return the settings of every agent that the run may use.

    A mistake in the fallback chain is an error now, and not when the chain is first needed.
    """
    named = [step.agent for step in policy.chain if step.kind == "fallback_agent" and step.agent]
    agents = {name: _settings_of(policy, name) for name in (first, *policy.agents, *named)}
    for step in policy.chain:
        if (step.model or "").startswith("-"):  # A workspace's file must not slip a flag into a command line.
            raise TakebackError("bad_policy", printable(f"The chain's model {step.model} starts with a dash."))
        if step.kind not in ("fallback_agent", "fallback_provider") or not step.provider:
            continue
        agent = step.agent if step.kind == "fallback_agent" else None
        if not any(step.provider in each.providers for name, each in agents.items() if agent in (None, name)):
            table = f"[agents.{agent or first}.providers.{step.provider}]"
            raise TakebackError("bad_policy", printable(f"The chain names a provider that has no table {table}."))
    return agents


def unusable_fallbacks(job: AgentJob, policy: Policy, environment: dict[str, str]) -> list[str]:
    """Return a warning for each fallback that lacks a variable, to show before it is needed."""
    from takeback.supervision.process.agent_launch import unset_variables

    if not any(step.kind in ("fallback_agent", "fallback_provider") for step in policy.chain):
        return []
    ways = ((name, each, provider) for name, each in job.agents.items() for provider in (None, *each.providers))
    return [reason for way in ways if (reason := unset_variables(*way, environment))]


def targets_of(agents: dict[str, AgentSettings], model: str | None) -> list[Json]:
    """Return each combination of agent, provider and model, in the order in which they are tried.

    `model` is the first agent's.
    """

    def each_way(name: str, settings: AgentSettings, asked: str | None) -> Iterator[Json]:
        own: list[str | None] = list(dict.fromkeys(filter(None, (asked, *settings.models)))) or [None]
        ways = [(None, own), *((provider, each.models or own[:1]) for provider, each in settings.providers.items())]
        kind = {"agent": name, "adapter": settings.adapter, "resumes": bool(settings.adapter or settings.resume)}
        return ({**kind, "provider": provider, "model": one} for provider, models in ways for one in models)

    return [
        target
        for index, (name, settings) in enumerate(agents.items())
        for target in each_way(name, settings, None if index else model)
    ]


def supervised(policy: Policy, targets: list[Json]) -> Json:
    """Return the `supervised` part of a run's setup."""
    chain = list(map(asdict, policy.chain)) if targets else []
    return {"settings": asdict(policy.supervision), "chain": chain, "targets": targets}


def _settings_of(policy: Policy, name: str) -> AgentSettings:
    if name in policy.unusable_agents:
        raise TakebackError("bad_policy", policy.unusable_agents[name])
    if name in policy.agents:
        return policy.agents[name]
    if name in BUILT_IN_AGENTS:
        return AgentSettings(adapter=name)
    known = list(dict.fromkeys((*BUILT_IN_AGENTS, *policy.agents)))
    close = difflib.get_close_matches(name.lower(), known, 1, 0.5)
    hint = f"Did you mean {close[0]}?" if close else f"Use {', '.join(known)}, or describe it under [agents.{name}]."
    raise TakebackError("unknown_agent", printable(f"There is no agent called {name}. {hint}"))
