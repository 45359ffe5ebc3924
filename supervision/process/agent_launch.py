"""Keep the plan and the messages of an agent's launch in the run's folder, and set its adapter up from them."""

import os
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.contract.model.message_preview import preview
from takeback.contract.policy.placeholders import REFERENCE
from takeback.contract.policy.settings import AgentSettings, ProviderSettings
from takeback.contract.secrets.names import secrets_in
from takeback.contract.secrets.patterns import values_by_pattern
from takeback.contract.text import printable
from takeback.store.runs.messages import MessageTexts
from takeback.store.runs.stored_run import StoredRun
from takeback.store.secrets.files import secrets_on_disk
from takeback.store.secrets.run_secrets import secrets_in_store
from takeback.store.system.atomic_files import read_hint, read_json, write_json
from takeback.supervision.agents.adapter import Adapter, Start
from takeback.supervision.agents.registry import adapter_for
from takeback.supervision.process.agent_prompt import LOST_MESSAGE, prompt_for
from takeback.supervision.process.quoted_prompts import quote_in

_HOOK = Path(__file__).parent.with_name("hook.py")
_FIRST_PLAN: dict[str, Any] = {
    **dict.fromkeys(("conversation", "message", "cause", "checkpoint")),
    **{"notes": [], "progress": [], "unanswered": False},
}


def save_plan(run: StoredRun, number: int, plan: dict[str, Any]) -> None:
    """Store a launch's plan, which has the shape of the contract's `LaunchPlan`.

    With a `refusal`, the launch fails with that reason.
    """
    plan = {**_FIRST_PLAN, **plan}
    is_preview = plan.get("message_ref") or plan.get("message_in_queue")
    if plan["message"] and not is_preview:
        # Every text lies in one folder, which goes when the run closes.
        plan["message_ref"] = MessageTexts(run.folder).keep(plan["message"])
        plan["message"] = preview(plan["message"], secrets_in(run.spec.environment))
    write_json(run.folder / "launches" / f"{number}.json", plan)


class AgentLaunch:
    def __init__(self, run: StoredRun, number: int) -> None:
        assert run.spec.job
        self._run = run
        self._job = run.spec.job
        self.plan: dict[str, Any] = read_json(run.folder / "launches" / f"{number}.json")
        self.name: str = self.plan["target"]["agent"]
        self.input = run.folder / "launches" / f"{number}.input"
        self.socket = run.folder / f"hook-{number}"
        """Each launch has its own, so that what an older one left behind reaches nobody."""
        self._texts = MessageTexts(run.folder)
        self._sent = self._texts.folder / "sent.json"
        self._sent_by_release_3 = run.folder / "launches" / "messages.json"
        self._last_words = run.folder / "launches" / "last-words.json"
        self._message = self._message_as_typed()

    @property
    def has_lost_message(self) -> bool:
        return bool(self.plan["message"]) and self._message is None

    @cached_property
    def secrets(self) -> set[str]:
        """The secrets that are known when it starts.

        The log outlasts the run's close, so its labels must not hold them.
        """
        in_message = values_by_pattern(self._message or "")
        return {*secrets_in_store(self._run), *secrets_on_disk(self._run.spec.workspace), *in_message}

    def _message_as_typed(self) -> str | None:
        """Return the plan's message.

        None if it has none, or if only a preview is left, which the agent must never get.
        """
        if ref := self.plan.get("message_ref"):
            return self._texts.read(ref)
        return None if self.plan.get("message_in_queue") else self.plan["message"]

    def adapter(self, changed: str = "") -> Adapter:
        job = self._job
        target = self.plan["target"]
        given = self._run.spec.environment
        settings = job.agents[self.name]
        provider = settings.providers.get(target.get("provider"), ProviderSettings())
        same_program = self.name == job.agent or (settings.adapter or "") == job.agents[job.agent].adapter
        if reason := self.unset_variables():
            raise TakebackError("bad_policy", reason)
        variables = {name: _expand(value, given) for name, value in {**settings.env, **provider.env}.items()}
        requests = [job.task, *(read_json(self._sent_by_release_3) or []), *(read_json(self._sent) or [])]
        plan = {**self.plan, "message": LOST_MESSAGE if self.has_lost_message else self._message}
        start = Start(
            settings=settings,
            model=target.get("model"),
            arguments=[*settings.args, *provider.args, *(job.arguments if same_program else ())],
            conversation=self.plan["conversation"],
            prompt=prompt_for(plan, requests, changed, read_hint(self._last_words) or ""),
            environment={**given, **variables},
            cwd=self._run.spec.cwd,
            folder=self._run.folder / "agents" / os.fsencode(self.name).hex(),
            hook=[sys.executable, "-I", "-S", str(_HOOK), str(self.socket)],
        )
        return adapter_for(start)

    def unset_variables(self) -> str | None:
        provider = self.plan["target"].get("provider")
        return unset_variables(self.name, self._job.agents[self.name], provider, self._run.spec.environment)

    def places(self) -> dict[str, str]:
        """Return the variables of its table that name a folder, such as the one with its conversations."""
        given = self._run.spec.environment
        own = self._job.agents[self.name].env
        return {name: place for name, value in own.items() if os.path.isdir(place := _expand(value, given))}

    def note_sent(self) -> None:
        """Keep the message for a later summary, and quote it in the transcript."""
        if self._message:
            write_json(self._sent, [*(read_json(self._sent) or []), self._message])
            quote_in(self._run.output, self.plan.get("message_by"), self._message, self.secrets)

    def note_last_words(self, text: str) -> None:
        if text.strip():
            write_json(self._last_words, text.strip(), durable=False)


def unset_variables(name: str, agent: AgentSettings, provider: str | None, given: Mapping[str, str]) -> str | None:
    """Left empty, a gateway's token would make the agent send the user's own login there."""
    values = {**agent.env, **(agent.providers[provider].env if provider else {})}.values()
    unset = sorted({each for value in values for each in REFERENCE.findall(value) if not given.get(each)})
    table = f"agents.{name}" + (f".providers.{provider}" if provider else "")
    return printable(f"[{table}] cannot be used: it needs {', '.join(unset)}, which is not set.") if unset else None


def _expand(value: str, environment: dict[str, str]) -> str:
    return REFERENCE.sub(lambda found: environment[found[1]], value)
