"""A codec server for Temporal's own command, which needs one where a key protects the embedded server."""

from fastapi import APIRouter, Request
from google.protobuf import json_format
from starlette.responses import Response
from temporalio.api.common.v1 import Payloads
from temporalio.converter import WorkflowSerializationContext

from takeback.contract.errors import TakebackError
from takeback.control.console.api import AnOperator
from takeback.worker.connection.encryption import Encryption
from takeback.worker.embedded.services import Services


def codec_routes(services: Services) -> APIRouter:
    """Make the routes that encode and decode payloads.

    The run is in the path, because a payload counts only for the workflow that it was encrypted for.
    """
    routes = APIRouter(prefix="/api/codec", include_in_schema=False)

    @routes.post("/{workflow_id:path}/{verb}")
    async def convert(_: AnOperator, workflow_id: str, verb: str, request: Request) -> Response:
        target = services.target
        if target.server_key is None or verb not in ("encode", "decode"):
            raise TakebackError("unknown_route", "Not Found.")
        try:
            payloads = json_format.Parse(await request.body(), Payloads()).payloads
        except (json_format.ParseError, ValueError):
            raise TakebackError("malformed", "The request is malformed: it must hold Temporal's payloads.") from None
        codec = Encryption(target.keys()).with_context(WorkflowSerializationContext(target.namespace, workflow_id))
        converted = await (codec.encode(payloads) if verb == "encode" else codec.decode(payloads))
        return Response(json_format.MessageToJson(Payloads(payloads=converted)), media_type="application/json")

    return routes
