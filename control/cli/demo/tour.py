"""The demo's tour. Each part runs the real commands, as a person would, and checks each claim."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.extras import MissingExtra
from takeback.control.cli.demo import project
from takeback.control.output.screen import Screen
from takeback.store.system.polling import wait_until

_MAIL_TIMEOUT = 60


class Tour:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="takeback-demo-")))
        self._project = self._folder / "tea-shop"
        self._steps: list[dict[str, object]] = []
        # Nothing of the person's own set-up: not their cluster, their policy or a run that we may be inside.
        foreign = ("TEMPORAL_", "AWS_", names.LAUNCH_VARIABLE, names.RUN_VARIABLE)
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        self._environment[names.HOME_VARIABLE] = str(self._folder / "home")
        self._environment["XDG_CONFIG_HOME"] = str(self._folder / "config")
        self._environment["TEMPORAL_CONFIG_FILE"] = os.devnull

    def run(self, keep: bool) -> None:
        try:
            project.create(self._project)
            self._takeback("up", quiet=True)
            self._roll_back()
            self._retry()
            self._take_over()
            self._across_systems()
            self._heading("That was takeback")
            self._screen.line("Try it on a project of your own: ", ("takeback run -- COMMAND", "bold"))
            self._screen.result({"ok": True, "steps": self._steps, "folder": str(self._folder) if keep else None})
        finally:
            self._finish(keep)

    def _roll_back(self) -> None:
        self._heading("1. An agent damages a project, and fails")
        original = project.fingerprint(self._project)
        self._screen.line(f"The project's fingerprint (every path, byte, mode and link) is {original}.")
        self._agent("tidy")
        self._takeback("diff")
        self._check(project.fingerprint(self._project) != original, "The project is damaged.")
        self._heading("2. Roll it back")
        self._takeback("rollback", "--yes")
        restored = project.fingerprint(self._project)
        self._check(restored == original, f"The fingerprint is {restored} again: the project is identical.")

    def _retry(self) -> None:
        self._heading("3. A failure that passes: retry")
        self._agent("update-prices", "--retry-safe")
        self._screen.line()
        self._screen.line("The supplier comes back online.")
        (self._folder / "supplier-is-up").touch()
        self._takeback("retry")
        self._check((self._project / "shop/supplier.txt").exists(), "The second attempt did the job.")

    def _take_over(self) -> None:
        self._heading("4. A failure that needs you: take over, and hand back")
        self._agent("release")
        self._takeback("retry", expect=1)
        self._takeback("takeover")
        self._screen.line()
        self._screen.line("You write CHANGELOG.md yourself.")
        (self._project / "CHANGELOG.md").write_text("1.1: new prices.\n")
        self._takeback("handle", "failure")
        self._takeback("hand-back")
        self._takeback("undo")
        mine_stays = (self._project / "CHANGELOG.md").exists() and not (self._project / "VERSION").exists()
        self._check(mine_stays, "Undo took the agent's VERSION file, and kept your CHANGELOG.md.")

    def _across_systems(self) -> None:
        self._heading("5. One rollback across files, a database, an API, mail and cloud")
        try:
            from takeback.control.cli.demo import services
        except MissingExtra as error:
            self._steps.append({"leftOut": error.reason})
            return self._screen.line(f"This part is left out. {error.reason}")

        def files() -> str:
            return project.fingerprint(self._project, but=services.DATABASE)

        with services.DemoServices(self._project) as outside:
            outside.open()
            self._environment |= outside.environment
            (self._folder / "club.py").write_text(services.AGENT)
            before = files(), outside.dump()
            self._takeback("run", "--id", "club", "--policy", "../policy.toml", "--", "../agent", "launch-club")
            wait_until(lambda: outside.inbox, _MAIL_TIMEOUT, 0.05)
            self._takeback("diff")
            done = (outside.charges, outside.inbox, outside.buckets()) == (
                {"ch_1": "paid"},
                ["Your receipt"],
                ["tea-club"],
            )
            changed = files() != before[0] and outside.dump() != before[1]
            self._check(done and changed, "Ada is charged, her receipt has arrived, and the bucket exists.")
            self._takeback("rollback", "--yes", expect=3)
            self._check((files(), outside.dump()) == before, "The files and the database's dump are identical again.")
            self._check(
                (outside.charges, outside.buckets()) == ({"ch_1": "refunded"}, []), "Ada has her refund; no bucket."
            )
            self._takeback("close")
            self._check(
                outside.inbox == ["Your receipt"], "The queued mail never left. The sent one was named as stuck."
            )

    def _agent(self, task: str, *flags: str) -> None:
        self._takeback("run", "--id", task, *flags, "--", "../agent", task, expect=1)

    def _takeback(self, *arguments: str, expect: int = 0, quiet: bool = False) -> None:
        command = f"takeback {shlex.join(arguments)}"
        if not quiet:
            self._screen.line()
            self._screen.line((f"$ {command}", "bold cyan"))
        done = subprocess.run(
            [sys.executable, "-P", "-m", "takeback.control.cli", *arguments],
            cwd=self._project,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL if quiet or self._screen.as_json else None,
            stderr=None if quiet else subprocess.STDOUT,
        )
        self._steps.append({"command": command, "exitStatus": done.returncode})
        if done.returncode != expect:
            raise TakebackError("demo_failed", f"`{command}` exited with status {done.returncode}, not {expect}.")

    def _heading(self, text: str) -> None:
        self._screen.line()
        self._screen.line((f"== {text} ==", "bold"))

    def _check(self, holds: bool, claim: str) -> None:
        if not holds:
            raise TakebackError("demo_failed", f"This turned out to be false: {claim}")
        self._steps.append({"checked": claim})
        self._screen.line()
        self._screen.line(("Checked: ", "bold green"), claim)

    def _finish(self, keep: bool) -> None:
        if keep:
            home = f"{names.HOME_VARIABLE}={self._environment[names.HOME_VARIABLE]}"
            self._screen.line(f"Look around with `cd {self._project}; export {home}`, then `takeback down`.")
            return
        self._takeback("down", quiet=True)
        shutil.rmtree(self._folder, ignore_errors=True)
