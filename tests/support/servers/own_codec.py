"""A team's own payload codec, and the codec server through which its operators' commands apply it."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.protobuf import json_format
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.converter import PayloadCodec

_ENCODING = b"binary/scrambled"
_INVERTED = bytes(range(255, -1, -1))


class Scrambling(PayloadCodec):
    """No cipher, but a search of a history for clear text finds nothing that went through it."""

    async def encode(self, payloads):
        scrambled = (each.SerializeToString().translate(_INVERTED) for each in payloads)
        return [Payload(metadata={"encoding": _ENCODING}, data=data) for data in scrambled]

    async def decode(self, payloads):
        return [
            Payload.FromString(each.data.translate(_INVERTED)) if each.metadata.get("encoding") == _ENCODING else each
            for each in payloads
        ]


class CodecServer(ThreadingHTTPServer):
    def __init__(self, codec):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.codec, self.url = codec, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        asked = json_format.Parse(self.rfile.read(int(self.headers["Content-Length"])), Payloads())
        convert = self.server.codec.encode if self.path == "/encode" else self.server.codec.decode
        body = json_format.MessageToJson(Payloads(payloads=asyncio.run(convert(list(asked.payloads))))).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)
