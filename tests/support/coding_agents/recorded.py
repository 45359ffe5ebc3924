"""Launches of Gemini CLI and opencode, recorded against a scripted model, without their times and statistics.

A record is the launch's name, then `out`, `err`, `exit` or a hook's event, then what came from there.
"""

import json
from pathlib import Path

from support.paths import TESTS
from takeback.contract.policy.settings import AgentSettings
from takeback.supervision.agents.adapter import Start
from takeback.supervision.agents.events import CallBegan, CallEnded
from takeback.supervision.agents.registry import adapter_for


def adapter(agent, *arguments, model=None, models=(), conversation=None, folder=Path("/nowhere"), **environment):
    settings = AgentSettings(agent, models=list(models))
    start = Start(settings, model, list(arguments), conversation, "-go", environment, "/project", folder, ["the hook"])
    return adapter_for(start)


class Replay:
    def __init__(self, agent, launch, until=lambda source, data: False, **options):
        self.adapter, self.news, self.status = adapter(agent, **options), [], None
        lines = (TESTS / "data" / f"{agent}-launches.jsonl").read_text().splitlines()
        records = [record[1:] for record in map(json.loads, lines) if record[0] == launch]
        assert records
        for source, data in records:
            if until(source, data):
                break
            if source == "exit":
                self.status = data
            elif source == "out":
                self.news += self.adapter.read(json.dumps(data))
            elif source == "err":
                self.news += self.adapter.read_error(data) or []
            else:
                self.news += self.adapter.hook(source, data)

    @property
    def verdict(self):
        return self.adapter.verdict(self.status)

    def of(self, kind):
        return [item for item in self.news if isinstance(item, kind)]

    @property
    def calls(self):
        """Each call's label as it begins, and with whether it went well as it first ends."""
        running, story = {}, []
        for item in self.news:
            if isinstance(item, CallBegan):
                running[item.call.id] = item.call.label
                story.append(item.call.label)
            elif isinstance(item, CallEnded) and item.id in running:
                story.append((running.pop(item.id), item.ok))
        return story
