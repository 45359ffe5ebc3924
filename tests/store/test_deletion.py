"""A command or an agent deletes the folder that the store is in."""

import shlex

import psutil
import pytest

from support.coding_agents.model import Shell
from support.harness.project import until
from takeback.contract import names


def services_of(project):
    def is_of_the_home(process):
        return (process.info["environ"] or {}).get(names.SERVICE_VARIABLE) and str(project.home) in str(
            process.info["cwd"]
        )

    return list(filter(is_of_the_home, psutil.process_iter(["environ", "cwd"])))


@pytest.mark.parametrize("who", ["command", "agent"])
def test_the_run_says_that_the_store_is_gone_and_the_services_exit(lone_agent_project, who):
    agent_project = lone_agent_project
    delete = f"until rm -rf {shlex.quote(str(agent_project.home))}; do :; done"
    agent_project.takeback("up")
    assert len(services_of(agent_project)) >= 3

    if who == "command":
        done = agent_project.run(delete, expect=125)
    else:
        agent_project.model("claude", Shell(delete), Shell("touch unjournaled"), "done")
        done = agent_project.run_agent("claude", expect=125)

    assert "is gone" in done.stderr and "end is recorded" not in done.stderr and "Traceback" not in done.stderr
    until(lambda: not services_of(agent_project))
    assert not (agent_project / "unjournaled").exists() and not (agent_project.home / "store" / "format.json").exists()
