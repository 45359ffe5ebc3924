"""What Temporal says of a namespace, which a worker's credentials may not allow it to ask."""

import time
from dataclasses import dataclass

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.finished_runs import CALL_TIMEOUT

_ASK_AGAIN_AFTER = 60.0
_PASSING = (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED, RPCStatusCode.UNAVAILABLE)


@dataclass(frozen=True)
class NamespaceFacts:
    id: str | None = None
    """Unlike its name, it differs from one server to the next."""
    retention: float = 0
    """Seconds for which a closed history is kept. 0 if that is not known."""


class NamespaceReader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._facts, self._until = NamespaceFacts(), 0.0

    async def facts(self) -> NamespaceFacts:
        if time.monotonic() >= self._until:
            request = DescribeNamespaceRequest(namespace=self._client.namespace)
            try:
                found = await self._client.workflow_service.describe_namespace(request, timeout=CALL_TIMEOUT / 2)
                retention = found.config.workflow_execution_retention_ttl.ToSeconds()
                self._facts = NamespaceFacts(found.namespace_info.id, retention)
            except RPCError as error:
                if error.status in _PASSING:
                    return self._facts
                self._facts = NamespaceFacts(self._facts.id)
            self._until = time.monotonic() + _ASK_AGAIN_AFTER
        return self._facts
