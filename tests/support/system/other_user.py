"""A second, unprivileged user of the machine, who tries everything on the ports that a test names.

It is this file, run as a program. It changes user only after its imports, since it may not be able to read them.
"""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ListWorkflowExecutionsRequest, QueryWorkflowRequest
from temporalio.client import Client
from temporalio.common import RawValue

NOBODY = 65534
PATIENCE = timedelta(seconds=2)
"""For a port that drops what it gets. That a port which answers does so in time is shown by the owner's own try."""
_WAYS_TO_CHANGE_USER = ([], ["unshare", "--map-auto", "--map-root-user"], ["sudo", "--non-interactive"])


def as_other_user(**orders):
    """All that came back, by port."""
    for way in _WAYS_TO_CHANGE_USER:
        with suppress(FileNotFoundError):
            change = [*way, sys.executable, "-c", f"import os; os.setuid({NOBODY})"]
            if subprocess.run(change, capture_output=True).returncode == 0:
                return _run([*way, sys.executable, "-P", __file__], {**orders, "user": NOBODY})
    raise AssertionError("This test needs a second user: run it as root, or with newuidmap, or with sudo.")


def as_owner(**orders):
    return _run([sys.executable, "-P", __file__], {**orders, "user": None})


def _run(command, orders):
    done = subprocess.run([*command, json.dumps(orders)], capture_output=True, text=True, cwd="/")
    assert done.returncode == 0, done.stderr
    return dict(zip(orders["ports"], json.loads(done.stdout.splitlines()[-1]), strict=True))


async def _over_http(port, run):
    paths = ("/api/v1/namespaces/default/workflows", f"/api/v1/namespaces/default/workflows/{run}/history", "/api/runs")

    async def get(path, source):
        reader, writer = await asyncio.open_connection("127.0.0.1", port, local_addr=(source, 0))
        writer.write(f"GET {path} HTTP/1.0\r\nHost: 127.0.0.1:{port}\r\n\r\n".encode())
        return (await reader.read()).decode("latin-1")

    return await _each(get(path, source) for path in paths for source in ("127.0.0.1", "127.0.0.2"))


async def _over_grpc(port, run, signals, disrupts):
    client = await asyncio.wait_for(Client.connect(f"127.0.0.1:{port}"), PATIENCE.total_seconds())
    handle, service = client.get_workflow_handle(run), client.workflow_service
    query = QueryWorkflowRequest(namespace="default", execution=WorkflowExecution(workflow_id=run))
    query.query.query_type = "recovery.status"
    history = await handle.fetch_history()
    listing = service.list_workflow_executions(ListWorkflowExecutionsRequest(namespace="default"))
    found = [str(history.events), *map(str, await _each([listing, service.query_workflow(query)]))]
    # What the owner once sent is sent again, under the name of a request that they never made.
    sent = [event.workflow_execution_update_accepted_event_attributes.accepted_request for event in history.events]
    copies = [("recovery.close", RawValue(payload)) for request in sent for payload in request.input.args.payloads]
    for name, *arguments in [*signals, *copies] if signals else []:
        await handle.signal(name, args=arguments)
        found += map(str, await _each([handle.execute_update(name, args=arguments)]))
    if disrupts:
        await _each([handle.cancel(), handle.terminate()])
    return found


async def _each(attempts):
    limited = (asyncio.wait_for(each, PATIENCE.total_seconds()) for each in attempts)
    return [each for each in await asyncio.gather(*limited, return_exceptions=True) if not isinstance(each, Exception)]


async def _try_port(port, run, signals=(), disrupts=False):
    results = await asyncio.gather(
        _over_http(port, run), _over_grpc(port, run, signals, disrupts), return_exceptions=True
    )
    return "".join(text for each in results if isinstance(each, list) for text in each)


async def _main(user, ports, **orders):
    await asyncio.gather(Client.connect("127.0.0.1:0", lazy=True), asyncio.to_thread("a".encode, "idna"))
    if user:
        os.setuid(user)
    print("\n" + json.dumps(await asyncio.gather(*(_try_port(port, **orders) for port in ports))), flush=True)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(_main(**json.loads(sys.argv[1])))
