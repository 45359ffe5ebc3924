"""The demo's outside services: a database, a payment API, a mail server and S3, all on loopback."""

import json
import logging
import socket
import sqlite3
import threading
from contextlib import ExitStack, closing
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from takeback.contract.extras import needing

with needing("demo"):
    import boto3
    import httpx  # noqa: F401 - for the agent
    from aiosmtpd.controller import Controller
    from moto.server import ThreadedMotoServer

LOOPBACK = "127.0.0.1"
DATABASE = "shop.db"

AGENT = """\
import os, pathlib, sqlite3
from email.message import EmailMessage

import boto3, httpx
from takeback.effects import cloud, http, mail, sql

def email(to, subject):
    message = EmailMessage()
    message["To"], message["Subject"] = to, subject
    message.set_content("From the tea shop.")
    return message

pathlib.Path("README.md").write_text("# Tea club\\n")
database = sql.track(sqlite3.connect("shop.db"))
with database:
    database.execute("ALTER TABLE customers ADD COLUMN member INTEGER NOT NULL DEFAULT 0")
with database:
    database.execute("UPDATE customers SET member = 1, balance = balance - 20 WHERE name = 'Ada'")
payments = http.track(httpx.Client(base_url=os.environ["PAYMENTS"]))
payments.post("/charges", json={"customer": "Ada", "amount": 2000})
mail.send(email("everyone@example.com", "Join the tea club"), hold="1h")
mail.send(email("ada@example.com", "Your receipt"), hold=0)
cloud.track(boto3.Session()).client("s3").create_bucket(Bucket="tea-club")
print("agent: the tea club is launched")
"""

_POLICY = """\
[http]
allow_hosts = ["{payments}"]

[[http.rules]]
method = "POST"
url = "/charges"
undo = {{ method = "POST", url = "/refunds", json = {{ charge = "{{response.id}}" }} }}

[mail]
host = "{host}"
port = {mail_port}
sender = "shop@example.com"
"""


class DemoServices(ExitStack):
    def __init__(self, project: Path) -> None:
        super().__init__()
        self._database = project / DATABASE
        self.policy = project.parent / "policy.toml"
        self.inbox: list[str] = []
        self.charges: dict[str, str] = {}
        self.refunds = 0
        self.environment: dict[str, str] = {}

    def open(self) -> None:
        with closing(sqlite3.connect(self._database)) as database, database:
            database.execute("CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, balance INTEGER)")
            database.execute("INSERT INTO customers VALUES (1, 'Ada', 50), (2, 'Grace', 30)")
        payments = f"{LOOPBACK}:{self._serve_payments()}"
        self.policy.write_text(_POLICY.format(payments=payments, host=LOOPBACK, mail_port=self._serve_mail()))
        self.environment = {
            "PAYMENTS": f"http://{payments}",
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{self._serve_s3()}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "not-a-real-key"),
            **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), str(self.policy.with_name("none"))),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), LOOPBACK),
        }

    def dump(self) -> list[str]:
        with closing(sqlite3.connect(self._database)) as database:
            return list(database.iterdump())

    def buckets(self) -> list[str]:
        from botocore.config import Config

        keys = dict.fromkeys(("aws_access_key_id", "aws_secret_access_key"), self.environment["AWS_ACCESS_KEY_ID"])
        where = {"endpoint_url": self.environment["AWS_ENDPOINT_URL"], "region_name": "us-east-1"}
        s3 = boto3.client("s3", config=Config(proxies={}), **where, **keys)
        return [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]

    async def handle_DATA(self, server: object, session: object, envelope: Any) -> str:
        self.inbox.append(message_from_bytes(envelope.content)["Subject"])
        return "250 OK"

    def _serve_mail(self) -> int:
        with socket.create_server((LOOPBACK, 0)) as probe:
            port: int = probe.getsockname()[1]
        controller = Controller(self, hostname=LOOPBACK, port=port, server_hostname="localhost", ready_timeout=60)
        controller.start()
        self.callback(controller.stop)
        return port

    def _serve_s3(self) -> int:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = ThreadedMotoServer(LOOPBACK, 0, verbose=False)
        server.start()
        self.callback(server.stop)
        return server.get_host_and_port()[1]

    def _serve_payments(self) -> int:
        outside = self
        charges = self.charges

        class Payments(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                fields = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                id = fields.get("charge", f"ch_{len(charges) + 1}")
                charges[id] = "refunded" if self.path == "/refunds" else "paid"
                outside.refunds += self.path == "/refunds"
                self.send_response(201)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps({"id": id}).encode())

            def log_message(self, *_: object, **__: object) -> None:
                return None

        server = self.enter_context(ThreadingHTTPServer((LOOPBACK, 0), Payments))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
        return server.server_port
