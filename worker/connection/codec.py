"""Temporal's remote codec protocol, for clusters whose payloads are encrypted by a codec server."""

import asyncio
import urllib.request
from collections.abc import Sequence

from google.protobuf import json_format
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.converter import PayloadCodec

from takeback.contract.errors import TakebackError


class RemoteCodec(PayloadCodec):
    def __init__(self, endpoint: str, namespace: str, authorization: str | None) -> None:
        self._endpoint = endpoint.replace("{namespace}", namespace).rstrip("/")
        self._headers = {"Content-Type": "application/json", "X-Namespace": namespace}
        if authorization:
            self._headers["Authorization"] = authorization

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await asyncio.to_thread(self._post, "encode", payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await asyncio.to_thread(self._post, "decode", payloads)

    def _post(self, verb: str, payloads: Sequence[Payload]) -> list[Payload]:
        body = json_format.MessageToJson(Payloads(payloads=payloads)).encode()
        try:
            request = urllib.request.Request(f"{self._endpoint}/{verb}", body, self._headers)
            with urllib.request.urlopen(request, timeout=20) as response:
                return list(json_format.Parse(response.read(), Payloads()).payloads)
        except (OSError, ValueError, json_format.ParseError) as error:
            raise TakebackError("codec_failed", f"The codec server at {self._endpoint} failed: {error}") from None
