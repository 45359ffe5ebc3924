"""The README's and the guides' commands and programs run as written, and print what those pages show."""

import re
import subprocess
import sys
from contextlib import contextmanager

from support.coding_agents.model import Shell, Write
from support.harness.project import TIMEOUT, until
from support.harness.real_conversation import say
from support.paths import ROOT

AGENTS_GUIDE = ROOT / "docs/guide-coding-agents.md"
WORKFLOWS_GUIDE = ROOT / "docs/guide-temporal-workflows.md"
VARYING = re.compile(r"\w+-[0-9a-f]{6}\b|\b[0-9a-f]{8}\b|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|refs/heads/\w+")
"""Run ids, commits, times, and the name of git's default branch."""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def transcript(page):
    """Each command of the page's console blocks, with the lines that it is shown to print."""
    for block in blocks(page, "console"):
        for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *shown = entry.splitlines()
            yield command, shown


def type_in(project, command, shown):
    """A page may leave lines out, but those that it shows come in that order."""
    options = {"cwd": project.path, "env": project.env, "stdin": subprocess.DEVNULL, "text": True, "timeout": TIMEOUT}
    done = subprocess.run(["sh", "-ec", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    assert done.returncode == (3 if any(line.startswith("Stuck") for line in shown) else 0), done.stdout
    printed = iter(VARYING.sub("*", done.stdout).splitlines())
    for line in shown:
        assert VARYING.sub("*", line) in printed, f"$ {command}\n{done.stdout}"


@contextmanager
def running(project, program):
    command = [sys.executable, "-u", program]
    with subprocess.Popen(command, cwd=project, env=project.env, stdout=subprocess.PIPE) as user:
        try:
            yield lambda: user.stdout.readline().decode().strip()
        finally:
            user.kill()


def test_the_readme(project):
    for command, shown in transcript(ROOT / "README.md"):
        type_in(project, command, shown)
    assert project.sh("cat .env prices.py") == "API_KEY=abc\nTEA = 4"


def test_the_guide_to_coding_agents(agent_project):
    test = Write("test_prices.py", "from prices import TEA\n\nassert TEA == 4\n")
    agent_project.model(
        "claude",
        *(test, Shell("git clean -fdx -e test_prices.py"), "I added a test and removed the clutter."),
        *(Shell("echo '# Shop' > README.md"), "done"),
        *(Shell("echo 'TEA = 5' > prices.py"), "done"),
        *(Shell("git commit -qam 'Raise prices' && rm -r data"), "done"),
    )
    for command, shown in transcript(AGENTS_GUIDE):
        type_in(agent_project, command, shown)
        if command.startswith("takeback init"):
            say(agent_project, "claude", "Raise the price of tea", resume=False)
            say(agent_project, "claude", "Commit, and clean up")
    assert agent_project.sh("cat .env data/orders.csv prices.py") == "API_KEY=abc\nid,total\nTEA = 5"
    assert agent_project.sh("git log --format=%s") == "Add prices"
    assert agent_project.beside("shop-before/.env").exists() and not agent_project.beside("dev.db").exists()


def test_the_guide_to_workflows(lone_project):
    project = lone_project
    trip, holiday = blocks(WORKFLOWS_GUIDE, "python")
    assert len([line for line in trip.splitlines() if line.strip()]) <= 28
    (project / "trip.py").write_text(trip)
    (project / "holiday.py").write_text(holiday)
    project.env["TEMPORAL_ADDRESS"] = project.json("up")["address"]
    commands = list(transcript(WORKFLOWS_GUIDE))

    with running(project, "trip.py") as next_line:
        assert next_line() == "booked Ritz"
        project.status_when(lambda status: status["workflowEnded"], "--run", "trip-1")
        for command, shown in commands[:2]:
            type_in(project, command, shown)
        assert next_line() == "released Ritz"

    with running(project, "holiday.py") as next_line:
        assert next_line() == "booked Savoy"
        until(lambda: "holiday-1" in project.takeback("ls", "--needs-person").stdout)
        for command, shown in commands[2:]:
            type_in(project, command, shown)
        assert [next_line(), next_line()] == ["mailed Savoy", "released Savoy"]
