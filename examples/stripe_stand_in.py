"""Stands in for Stripe's API on loopback: charges, refunds and idempotency keys. It drops its very first reply."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

KEY = "sk_test_only_for_the_stand_in"

Reply = tuple[int, dict[str, object]]


class StandIn(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.charges: dict[str, dict[str, object]] = {}
        self.replies: dict[str, Reply] = {}
        """By idempotency key."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def carry_out(self, path: str, form: dict[str, str]) -> Reply:
        if path == "/v1/charges":
            id = f"ch_3Nq8ZkLkdIwHu7ix0snN{len(self.charges) + 1:04}"
            charge = {"id": id, "object": "charge", "amount": int(form["amount"]), "created": int(time.time())}
            self.charges[id] = {**charge, "refunded": False}
            print(f"Stripe: charged {form['amount']} cents as {id}", flush=True)
            return 200, dict(self.charges[id])
        found = self.charges.get(form.get("charge", ""))
        if path != "/v1/refunds" or found is None or found["refunded"]:
            return _error(400, "There is no such charge to refund.")
        found["refunded"] = True
        print(f"Stripe: refunded {found['id']}", flush=True)
        return 200, {"id": f"re_{len(self.replies)}", "object": "refund", "charge": found["id"]}


def _error(status: int, message: str) -> Reply:
    return status, {"error": {"type": "invalid_request_error", "message": message}}


class _Handler(BaseHTTPRequestHandler):
    server: StandIn

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if self.headers["Authorization"] != f"Bearer {KEY}":
            return self._answer(_error(401, "Invalid API key."))
        key, replies = self.headers["Idempotency-Key"], self.server.replies
        if key in replies:
            return self._answer(replies[key], is_replayed=True)
        replies[key] = self.server.carry_out(self.path, form)
        if len(replies) == 1:
            return print("Stripe: that reply is lost on its way, so the SDK will ask again", flush=True)
        return self._answer(replies[key])

    def _answer(self, reply: Reply, is_replayed: bool = False) -> None:
        body = json.dumps(reply[1]).encode()
        self.send_response(reply[0])
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if is_replayed:
            self.send_header("Idempotent-Replayed", "true")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        return None
