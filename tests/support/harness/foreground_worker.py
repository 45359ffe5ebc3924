"""`takeback worker` in the foreground, as a service manager runs it, and what its port says."""

import json
import socket
import subprocess
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from prometheus_client.parser import text_string_to_metric_families
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from support.harness.plugin_worker import eventually
from support.harness.project import until
from support.system import conda

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(package, name=None):
    cache = Path(platformdirs.user_cache_dir("takeback-tests"))
    cache.mkdir(parents=True, exist_ok=True)
    return str(conda.download(package, cache) / (name or package))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def namespace(temporal_cli, address, searchable=False):
    """A new one, since gauges count a whole namespace, and its workers share its runs' tasks."""
    name = f"space-{uuid.uuid4().hex[:8]}"
    operator = [temporal_cli, "--address", address, "--namespace", name, "operator"]
    subprocess.run([*operator, "namespace", "create"], check=True, capture_output=True)
    for attribute, kind in (("TakebackState", "Keyword"), ("TakebackNeedsPerson", "Bool")) if searchable else ():
        create = [*operator, "search-attribute", "create", "--name", attribute, "--type", kind]
        count = [*operator[:-1], "workflow", "count", "--query", f"{attribute} IS NULL"]  # Once the cache has it.
        for command in (create, count):
            until(lambda command=command: subprocess.run(command, capture_output=True).returncode == 0, pause=0.2)
    return name


async def in_own_namespace(client):
    """A client of a new namespace, for runs that would spoil the lists of other tests."""
    request = RegisterNamespaceRequest(namespace=f"space-{uuid.uuid4().hex[:8]}")
    request.workflow_execution_retention_period.FromSeconds(86400)
    await client.workflow_service.register_namespace(request)
    client = Client(client.service_client, namespace=request.namespace)

    async def is_known():
        with suppress(RPCError):
            return await client.count_workflows("")

    await eventually(is_known)
    return client


def with_own_namespace(project, server):
    project.env["TEMPORAL_ADDRESS"] = server["address"]
    project.env["TEMPORAL_NAMESPACE"] = namespace(project.env["TAKEBACK_TEMPORAL_CLI"], server["address"])
    return project


class Port:
    def __init__(self):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"

    def get(self, path):
        """The status and the body. The status is None while nothing listens."""
        try:
            with _DIRECT.open(f"http://{self.address}{path}", timeout=60) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def checks(self):
        status, body = self.get("/readyz")
        answer = json.loads(body or "{}")
        assert status is None or (status == 200) == answer["ok"]
        return answer.get("checks", {})

    def metrics(self):
        """By a sample's name, less the prefix, and the values of its labels."""
        return {
            " ".join([sample.name.removeprefix("takeback_"), *sample.labels.values()]): sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
        }

    def metrics_with(self, **wanted):
        return until(lambda: (found := self.metrics()).items() >= wanted.items() and found, pause=0.1)


class ForegroundWorker(Port):
    def __init__(self, project, flags):
        super().__init__()
        self._log = project.beside(f"worker-{self.port}.log")
        with self._log.open("w") as log:
            flags = ["--monitor", self.address, "--log-format", "json", *flags]
            self.process = project.spawn("worker", *flags, stdout=log, stderr=subprocess.STDOUT)

    def log(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]


@contextmanager
def served(project, *flags):
    worker = ForegroundWorker(project, flags)
    try:
        until(lambda: worker.process.poll() is not None or worker.get("/readyz")[0] == 200)
        assert worker.process.poll() is None, worker.log()
        yield worker
    finally:
        with suppress(ProcessLookupError):
            worker.process.kill()
        worker.process.wait()
