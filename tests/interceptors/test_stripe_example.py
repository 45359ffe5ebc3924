"""The real stripe SDK, in the example's workflow, against the example's stand-in on loopback."""

import re
import shlex
import subprocess
import sys
from importlib import import_module

import pytest

from support.harness.project import until
from support.harness.two_workers import two_workers  # noqa: F401
from support.paths import ROOT

# ruff: noqa: F811

EXAMPLES = ROOT / "examples"


@pytest.mark.long
def test_the_commands_that_it_prints_refund_the_charge_once(project):
    log = project.beside("output")
    env = {name: value for name, value in project.env.items() if not name.lower().endswith("_proxy")}
    command = [sys.executable, EXAMPLES / "stripe_checkout.py"]
    options = {"cwd": project, "env": {**env, "TMPDIR": str(project.path)}, "stderr": subprocess.STDOUT}
    with log.open("w") as output, subprocess.Popen(command, stdout=output, **options) as example:
        try:
            until(lambda: "takeback rollback" in log.read_text() or example.poll() is not None)
            commands = re.findall(r"(?m)^  takeback (.*)", log.read_text())
            assert len(commands) == 2, log.read_text()
            diff, _ = (project.takeback(*shlex.split(line, comments=True)).stdout for line in commands)
        finally:
            example.kill()
    (charged,) = re.findall(r"Stripe: charged 1250 cents as (\w+)", log.read_text())
    assert f"charge={charged}" in diff and "sk_test" not in diff
    assert re.findall(r"Stripe: refunded (\w+)", log.read_text()) == [charged]


async def test_another_worker_refunds_it_with_its_own_key_and_no_store(two_workers, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)
    stand_in = import_module("stripe_stand_in")
    with stand_in.StandIn() as server:
        env = {"STRIPE_API_KEY": stand_in.KEY, "STRIPE_API_BASE": server.url, "TMPDIR": tmp_path}
        pair = await two_workers("stripe_checkout", start="a", env=env, policy=EXAMPLES / "stripe_policy.toml")
        run = await pair.begin("Checkout", 1250)
        charged = await run.result()
        await pair.move_to(pair.b)
        pair.cli.takeback("rollback", "--yes", "--run", run.id)
        server.shutdown()
    assert {id: charge["refunded"] for id, charge in server.charges.items()} == {charged: True}
    history = await pair.client.get_workflow_handle(run.id).fetch_history()
    assert not [event for event in history.events if stand_in.KEY.encode() in event.SerializeToString()]
