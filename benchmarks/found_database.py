"""What a found database of 100 MB that does not change adds to a tool call, as the agent waits for it."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import agents
import hooks
import psycopg
from measure import Figure, seconds
from startup import TAKEBACK, Project, project_with_server

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.servers.postgres import PASSWORD, running_postgres
from support.servers.postgres_versions import put_on_path

CALLS, BUDGET = 30, 0.02
TABLES, ROWS = 20, 40_000
FILL = "create table t{} as select n as id, repeat(md5(n::text), 3) as body from generate_series(1, {}) n"


def hooked(project: Project) -> Callable[[int], float]:
    project.env["CLAUDE_CONFIG_DIR"] = str(project.path.parent / "settings")
    project.call(TAKEBACK, "init", "--agent", "claude")
    agent = hooks.Agent(project)
    agent.hook("UserPromptSubmit", prompt="Begin.")

    def call(number: int) -> float:
        fields = {"tool_name": "Bash", "tool_input": {"command": "make"}, "tool_use_id": f"call{time.time_ns()}"}
        before = agent.hook("PreToolUse", **fields)
        (project.path / "file.py").write_text(f"number = {number}\n")
        return before + agent.hook("PostToolUse", **fields)

    return call


def compare(what: str, calls: list[Callable[[int], float]], meanwhile: Callable[[], object]) -> None:
    """The two sides take turns, so that they share the machine's moods."""
    times: list[list[float]] = [[], []]
    for number in range(CALLS):
        for call, taken in zip(calls, times, strict=True):
            meanwhile()
            time.sleep(0.1)
            taken.append(call(number))
    bare, found = map(median, times)
    Figure(f"{what}: what it adds to a call of {bare * 1000:.0f} ms, beside 20 ms", found - bare, BUDGET, 1.0).show()


def run(scratch: Path) -> None:
    put_on_path()
    with (
        running_postgres(tcp=True) as server,
        project_with_server(scratch / "bare") as bare,
        project_with_server(scratch / "found") as found,
    ):
        database, other = server.new_database(), server.new_database()
        (server.data / "pg_hba.conf").write_text("local all test trust\nhost all all 127.0.0.1/32 scram-sha-256\n")
        database.sql(f"alter role app password '{PASSWORD}'; select pg_reload_conf()", server.url())
        url = server.tcp_url(database.name)
        for number in range(TABLES):
            database.sql(FILL.format(number, ROWS), url)
        database.sql("vacuum analyze", url)
        other.sql("create table log (at timestamp)", other.superuser_url)
        (found.path / ".env").write_text(f"DATABASE_URL={url}\n")
        for project in (bare, found):
            (project.path / "file.py").write_text("number = 0\n")
            project.call(TAKEBACK, "run", "--", "true")
            project.call(TAKEBACK, "close")

        def start(project: Project) -> float:
            return seconds(lambda: project.call(TAKEBACK, "run", "--", "true"))

        Figure("`takeback run -- true` that first finds 100 MB, beside none", start(found), start(bare), None).show()
        Figure("the next one", start(found), start(bare), None).show()

        def write_elsewhere() -> None:
            other.sql("insert into log values (now())", other.superuser_url)

        with agents.running_agent(bare) as one, agents.running_agent(found) as two:
            calls = [
                lambda _, agent=agent, project=project: agent.do("edit", str(project.path / "file.py"))
                for agent, project in ((one, bare), (two, found))
            ]
            compare("a found database, supervised", calls, lambda: None)
        calls = [hooked(bare), hooked(found)]
        compare("a found database, by hooks", calls, lambda: None)
        with psycopg.connect(url, autocommit=True) as app:
            compare("the same, with writes to another database", calls, write_elsewhere)
            compare("the same, with reads of this one", calls, lambda: app.execute("select 1"))
            compare("the same, with both", calls, lambda: (app.execute("select 1"), write_elsewhere()))
        assert database.name.encode() in found.call(TAKEBACK, "track", "--json")
        assert b'"sql"' not in found.call(TAKEBACK, "log", "--json")
