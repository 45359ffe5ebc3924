"""What a command or a worker would do before its own work. Only the process that they are forked from imports this."""

import gc
from importlib import import_module

from takeback.contract.model.base import build_all

MODULES = (
    "takeback.control.cli.main",
    "takeback.control.client.local",
    "takeback.control.console.daemon",
    "takeback.control.operations.follow",
    "takeback.control.operations.interventions",
    "takeback.control.operations.log",
    "takeback.control.operations.revert",
    "takeback.control.output.diff",
    "takeback.control.preview.store_run",
    "takeback.control.preview.workflow_run",
    "takeback.control.runs.agent_choices",
    "takeback.control.runs.attach",
    "takeback.control.runs.start",
    "takeback.contract.policy.loading",
    "takeback.supervision.process.foreground",
    "takeback.worker.embedded.services",
    "support.harness.forked_cli",
    "support.harness.two_workers",
    "platformdirs",
    "pydantic.dataclasses",
    "rich.console",
    "rich.progress",
)

gc.set_threshold(100_000)
for name in MODULES:
    import_module(name)
build_all()
gc.freeze()  # A collection in a fork would write to every page, and so copy it.
