"""What the framework examples share: a folder that stands in for the outside world, and a Temporal to talk to."""

import json
import logging
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from temporalio import workflow
from temporalio.client import Client, Plugin
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError

WORLD = Path(tempfile.mkdtemp(prefix="takeback-example-"))
RUN = f"example-{uuid.uuid4().hex[:6]}"
_tried: set[str] = set()

# The failures here are meant, so one line for each is enough.
logging.getLogger("temporalio.activity").setLevel(logging.ERROR)
workflow.logger.workflow_info_on_message = False


def create(name: str) -> str:
    (WORLD / name).touch()
    return name


def delete(name: str | None) -> None:
    if name:  # A step that failed has no result.
        (WORLD / name).unlink(missing_ok=True)


def fail(message: str) -> None:
    raise ApplicationError(message, non_retryable=True)


def fail_once(message: str) -> None:
    if message not in _tried:
        _tried.add(message)
        fail(message)


async def connect(*plugins: Plugin) -> Client:
    """To the cluster that TEMPORAL_ADDRESS or a profile names, else to takeback's embedded server."""
    config = ClientConfig.load_client_connect_config()
    if not config.get("target_host"):
        print("TEMPORAL_ADDRESS is not set, so `takeback up` starts a local server. `takeback down` stops it.")
        up = subprocess.check_output([sys.executable, "-m", "takeback.control.cli", "up", "--json"])
        config["target_host"] = json.loads(up)["address"]
    return await Client.connect(**config, plugins=plugins)


def print_tour(flaky: str, broken: str, by_hand: str) -> None:
    print(
        f"""The outside world is the folder {WORLD}. Leave this running, and in another terminal:

  takeback status --run {RUN}    # {flaky}
  takeback retry --run {RUN}    # that works, but {broken}
  takeback takeover --run {RUN}
  touch {WORLD / by_hand}    # do it yourself
  takeback hand-back --all --result '"{by_hand}"' --run {RUN}
  takeback rollback --yes --run {RUN}
""",
        flush=True,
    )
