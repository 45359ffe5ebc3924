"""A project in which real agents talk to scripted models, and to nothing else."""

import importlib
import os

from support.coding_agents import programs
from support.coding_agents.model import Model
from support.harness.project import BIN, Project, until
from takeback.store.home import Home
from takeback.store.runs.stored_run import runs_around
from takeback.store.system.process_id import pid_of

_KEPT = ("HOME", "LANG", "TMPDIR", "PYTHON", "TAKEBACK_", "GIT_", "GOGC", "GOMAXPROCS")
"""So no key, endpoint or proxy of the developer's reaches an agent."""


class AgentProject(Project):
    def __init__(self, path, env):
        super().__init__(path, {name: value for name, value in env.items() if name.startswith(_KEPT)})
        self.env["PATH"] = os.pathsep.join([str(BIN), "/usr/bin", "/bin"])
        self.models = []

    def model(self, agent, *replies):
        """Install an agent, and set it up as its user would, against a model that gives these replies."""
        model = self.spare_model(agent, *replies)
        settings = self.beside(f"{agent}-settings")
        settings.mkdir(exist_ok=True)
        self.env |= model.dialect.set_up(model.url, settings, self.path)
        self.env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), model.url)
        self.env |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
        self.env["PATH"] = os.pathsep.join([programs.folder_of(agent), self.env["PATH"], programs.node_folder()])
        return model

    def spare_model(self, agent, *replies):
        dialect = importlib.import_module(f"support.coding_agents.{agent}").Dialect(self.path)
        self.models.append(Model(dialect).says(*replies or ["done"]))
        return self.models[-1]

    def policy(self, text, name="policy.toml"):
        """The flags for it."""
        self.beside(name).write_text(text)
        return "--policy", str(self.beside(name))

    def wrap(self, agent, script):
        """Put a shell script in the program's place. `real` in it is the program itself."""
        wrapper = self.beside("wrappers") / agent
        wrapper.parent.mkdir(exist_ok=True)
        wrapper.write_text(f'#!/bin/sh\nreal() {{ {programs.folder_of(agent)}/{agent} "$@"; }}\n{script}\n')
        wrapper.chmod(0o755)
        self.env["PATH"] = os.pathsep.join([str(wrapper.parent), self.env["PATH"]])

    @property
    def stored(self):
        return next(runs_around(Home(self.home), str(self.path)))

    @property
    def supervisor(self):
        return pid_of(self.stored.log.state().supervisor)

    def waiting_for(self, reason):
        return self.status_when(lambda status: status["wait"] and status["wait"]["reason"] == reason)

    def labels(self):
        return [action["label"] for action in self.json("log")["actions"]]

    def run_agent(self, agent, *flags, prompt="Do the task.", after=(), **options):
        return self.takeback("run", *flags, "--agent", agent, prompt, *(("--", *after) if after else ()), **options)

    def start_agent(self, agent, *flags, **options):
        """The same, detached. Returns the run's id."""
        return self.run_agent(agent, "--detach", *flags, **options).stdout.strip()

    def agent_is(self, *statuses):
        return self.status_when(lambda status: status["agent"]["status"] in statuses and not status["pending"])

    def turn(self, model, number):
        """Wait for the model to be asked that often, and return that request."""
        until(lambda: len(model.turns) >= number)
        return model.turns[number - 1]

    def turn_with(self, model, text):
        """Wait for a request with this text. Counting would not do: an agent may ask again as it is stopped."""
        return until(lambda: next((turn for turn in model.turns if text in turn.text), None))

    def progress(self, kind):
        return [event["payload"] for event in self.events() if event["payload"].get("kind") == kind]

    def close(self):
        """A run that was left going would start its agent again and again."""
        self.takeback("cancel", expect=None)
        for model in self.models:
            model.close()
        assert not [stray for model in self.models for stray in model.strays]
