"""A Temporal server that stands for a team's cluster: no home knows it as its own."""

import asyncio
import os
import subprocess
import uuid
from contextlib import suppress

from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest, UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from support.harness.plugin_worker import eventually
from takeback.worker.embedded.ports import free_port

_SETTINGS = (
    "history.transferProcessorMaxPollRPS=1000",
    "history.timerProcessorMaxPollRPS=1000",
    "history.visibilityProcessorMaxPollRPS=1000",
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    "system.forceSearchAttributesCacheRefreshOnRead=false",
    'system.namespaceCacheRefreshInterval="0.5s"',
)
_RETENTION_DAYS = 30


class TemporalCluster:
    """Its namespace `default` has takeback's search attributes, and keeps closed workflows for 30 days."""

    def __init__(self, temporal_cli, folder):
        port = free_port(None)
        self.address, self._is_ready = f"127.0.0.1:{port}", False
        command = [temporal_cli, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
        self.metrics_port = free_port(None, taken=[port])
        command += ["--metrics-port", str(self.metrics_port)]
        command += ["--search-attribute", "TakebackState=Keyword", "--search-attribute", "TakebackNeedsPerson=Bool"]
        command += [word for setting in _SETTINGS for word in ("--dynamic-config-value", setting)]
        env = {"HOME": str(folder), "PATH": os.environ["PATH"], "GOGC": "400", "GOMAXPROCS": "1"}
        with (folder / "temporal.log").open("w") as log:
            self._process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    async def namespace(self, retention=None):
        """The name of one that is ready: `default`, or a new one with this retention and no search attributes."""
        if not self._is_ready:
            self._is_ready = await eventually(self._set_up)
        if retention is None:
            return "default"
        request = RegisterNamespaceRequest(namespace=f"space-{uuid.uuid4().hex[:8]}")
        request.workflow_execution_retention_period.FromTimedelta(retention)
        client = await Client.connect(self.address, namespace=request.namespace)
        await client.workflow_service.register_namespace(request)

        async def is_known():
            with suppress(RPCError):
                return await client.count_workflows()

        await eventually(is_known)
        return request.namespace

    async def _set_up(self):
        assert self._process.poll() is None, "Temporal's server has ended"
        with suppress(RuntimeError, RPCError, TimeoutError):
            client = await asyncio.wait_for(Client.connect(self.address), 10)
            await client.count_workflows("TakebackNeedsPerson = true")
            update = UpdateNamespaceRequest(namespace="default")
            update.config.workflow_execution_retention_ttl.FromSeconds(_RETENTION_DAYS * 86400)
            await client.workflow_service.update_namespace(update)
            return True
        return False

    def close(self):
        self._process.kill()
        self._process.wait()
