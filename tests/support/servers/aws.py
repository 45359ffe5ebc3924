"""moto's server on loopback, behind a proxy that can lose a request or its reply."""

import logging
import os
import socket
import threading
import uuid

import boto3
import botocore.session
import pytest
from botocore.config import Config
from werkzeug.serving import make_server

from takeback.effects.cloud.access import shared_loader

KEYS = {"aws_access_key_id": "dummy-key-id", "aws_secret_access_key": "dummy-secret-0123"}
REGION = "us-east-1"
REFUSALS = {"AccessDenied": 403, "ExpiredToken": 400, "NotImplemented": 501, "GatewayTimeout": 504}


class Aws:
    """`faults` maps part of a request's line (see `seen`) to its next faults.

    A fault is "reply" or "request", which is lost; one of `REFUSALS`; or a function.
    """

    def __init__(self):
        os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
        from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.server = make_server("127.0.0.1", 0, self._door, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.seen, self.signers, self.faults = [], [], {}
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def _door(self, environ, start_response):
        operation = environ.get("HTTP_X_TEST_OPERATION") or environ.get("HTTP_X_AMZ_TARGET", "")
        line = f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}?{environ['QUERY_STRING']} {operation}"
        self.seen.append(line)
        self.signers.append(environ.get("HTTP_AUTHORIZATION", "").partition("Credential=")[2].partition("/")[0])
        fault = next((faults.pop(0) for part, faults in self.faults.items() if faults and part in line), None)
        if callable(fault):
            fault = fault()
        if fault in REFUSALS:
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(f"{REFUSALS[fault]} {fault}", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{fault}</Code></Error>".encode()]
        reply = [] if fault == "request" else list(self._moto(environ, start_response))
        if fault:
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionError
        return reply

    def session(self, **options):
        core = botocore.session.Session()
        core.register_component("data_loader", shared_loader())
        core.register("before-call", _name_the_operation)
        return boto3.Session(botocore_session=core, region_name=REGION, **(options or KEYS))

    def client(self, session, service, attempts=1):
        config = Config(retries={"total_max_attempts": attempts}, proxies={})
        return session.client(service, endpoint_url=self.url, config=config)


def _name_the_operation(model, params, **_):
    params["headers"]["X-Test-Operation"] = model.name


def new_name():
    return f"t{uuid.uuid4().hex[:12]}"


def isolate(patch, folder):
    """Nothing of the developer's own AWS settings is read, and nothing but loopback is reached."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        patch.delenv(name)
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    patch.setenv("AWS_CONFIG_FILE", str(folder / "config"))
    patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(folder / "credentials"))


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("aws"))
        made = Aws()
        yield made
        made.server.shutdown()
        made.server.server_close()
