"""The `[agents]` tables of a policy. What is wrong in one makes that agent unusable, and nothing else."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from takeback.contract.names import BUILT_IN_AGENTS
from takeback.contract.policy.placeholders import PLACEHOLDERS, used_in
from takeback.contract.policy.settings import AgentSettings, ProviderSettings
from takeback.contract.policy.tables import AgentTable, Spelling
from takeback.contract.text import printable

_DESCRIBING = ("resume", "open", "model_args", "exit_codes")
_TEMPLATES = ("command", "resume", "open", "model_args")
_BUILT_IN = ", ".join(BUILT_IN_AGENTS)

_Fault = tuple[str, str]
"""A key, and what is wrong with it."""


@dataclass
class MergedAgentKeys:
    """One agent's keys, gathered from all files."""

    name: str
    keys: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    _sources: dict[str, tuple[str, Spelling]] = field(default_factory=dict)
    """The last file to set each key. Under the empty key, the last to have the table."""

    def add(self, table: object, file: str, spelling: Spelling) -> None:
        try:
            given = AgentTable.model_validate(table).given()
        except ValidationError as error:
            self.error = self.error or printable(f"{file}: {spelling.explain(error, ('agents', self.name))}.")
        else:
            self.keys = _merged(self.keys, given)
            self._sources |= dict.fromkeys(["", *given], (file, spelling))

    def settle(self) -> AgentSettings | str:
        """Return the agent's settings, or why there are none."""
        if self.error:
            return self.error
        providers = {name: ProviderSettings(**keys) for name, keys in self.keys.get("providers", {}).items()}
        adapter = self.keys.get("adapter", self.name if self.name in BUILT_IN_AGENTS else None)
        agent = replace(AgentSettings(**self.keys), adapter=adapter, providers=providers)
        for key, fault in _faults(self.name, agent):
            file, spelling = self._sources.get(key, self._sources[""])
            return printable(f"{file}: {spelling.of(('agents', self.name, key))} {fault}.")
        return agent


def _merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    inner = {key: _merged(earlier.get(key, {}), value) for key, value in later.items() if isinstance(value, dict)}
    return earlier | later | inner


def _faults(name: str, agent: AgentSettings) -> Iterator[_Fault]:
    if not re.fullmatch(r"\w[\w.-]{0,59}", name):
        yield "", 'needs a name of at most 60 letters, digits, "_", "-" and "."'
    if agent.adapter is None:
        yield from _faults_of_described(agent)
        return
    if agent.adapter not in BUILT_IN_AGENTS:
        yield "adapter", f"must be one of {_BUILT_IN}"
    for key in _DESCRIBING:
        if getattr(agent, key):
            yield key, f"is only for an agent that you describe, and this one has the {agent.adapter} adapter"
    if used_in(agent.command):
        yield "command", f"can have no placeholder: the {agent.adapter} adapter needs only the program"


def _faults_of_described(agent: AgentSettings) -> Iterator[_Fault]:
    if not agent.command:
        yield "", f"needs a command, or an adapter ({_BUILT_IN})"
    for key in _TEMPLATES:
        for wrong, right in _misspelt(getattr(agent, key)):
            yield key, f"has {{{wrong}}}, which is not a placeholder (did you mean {{{right}}})"
    for key in ("command", "resume"):
        if agent.resume and "conversation" not in used_in(getattr(agent, key)):
            yield key, "needs {conversation}, so that the same conversation is started and then continued"
    for key in _TEMPLATES:
        if not agent.resume and "conversation" in used_in(getattr(agent, key)):
            yield key, "has {conversation}, but an agent has one only if resume is set"
    if used_in(agent.open) & {"prompt", "prompt_file"}:
        yield "open", "is for a person, so it gets no prompt"
    if agent.model_args and "model" not in used_in(agent.model_args):
        yield "model_args", "needs {model}"
    has_models = agent.models or any(provider.models for provider in agent.providers.values())
    if has_models and "model" not in used_in([*agent.command, *agent.model_args]):
        yield "model_args", 'is needed to choose among its models, such as ["--model", "{model}"]'
    if used_in(agent.args):
        yield "args", "can have no placeholder: put it in command"
    codes = [code for listed in agent.exit_codes.values() for code in set(listed)]
    for code in codes:
        if codes.count(code) > 1:
            yield "exit_codes", f"gives {code} two meanings"


def _misspelt(words: list[str]) -> Iterator[tuple[str, str]]:
    """Find misspelt placeholders.

    Only near misses count, because braces also belong to JSON, awk and a shell's variables.
    """
    for word in words:
        for name in re.findall(r"(?<!\$)\{( ?[\w-]{1,30} ?)\}", word):
            close = difflib.get_close_matches(name.strip().lower(), PLACEHOLDERS, 1, cutoff=0.8)
            if close and name not in PLACEHOLDERS:
                yield name, close[0]
