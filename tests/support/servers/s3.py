"""A real S3 server on loopback: SeaweedFS, which honours conditional writes."""

import json
import socket
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import botocore.session
import platformdirs
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from support.harness.project import until
from support.system import conda

BUCKET = "team"
KEYS = {"AWS_ACCESS_KEY_ID": "dummy-key-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret-0123"}
_SERVICES = ("master", "volume", "filer", "s3")


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class S3:
    def __init__(self, folder):
        weed = conda.download("seaweedfs", Path(platformdirs.user_cache_dir("takeback-tests"))) / "weed"
        folder.mkdir(parents=True, exist_ok=True)
        key, secret = KEYS.values()
        user = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))
        flags = [f"-{name}.port{suffix}" for name in _SERVICES for suffix in ("", ".grpc")]
        ports = dict(zip(flags, _free_ports(len(flags)), strict=True))
        command = [weed, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += [*(f"{flag}={port}" for flag, port in ports.items()), f"-s3.config={folder}/users.json"]
        command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-master.peers=none", "-volume.max=30"]
        command += ["-master.volumeSizeLimitMB=256", "-volume.minFreeSpace=10MiB"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        with (folder / "log").open("wb") as log:
            environment = {"HOME": str(folder), "GOGC": "400"}
            self.process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        self.port = ports["-s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        config = Config(retries={"total_max_attempts": 1}, proxies={}, s3={"addressing_style": "path"})
        keys = {name.lower(): value for name, value in KEYS.items()}
        self.client = botocore.session.Session().create_client(
            "s3", "us-east-1", endpoint_url=self.endpoint, config=config, **keys
        )
        try:
            until(lambda: self._is_ready(folder), pause=0.1)
        except BaseException:
            self.close()
            raise

    def _is_ready(self, folder):
        assert self.process.poll() is None, (folder / "log").read_text()[-2000:]
        with suppress(BotoCoreError, ClientError):
            with suppress(ClientError):
                self.client.create_bucket(Bucket=BUCKET)
            self.client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
            return True
        return False

    def names(self, prefix):
        return [each["Key"] for each in self.client.list_objects_v2(Bucket=BUCKET, Prefix=prefix).get("Contents", ())]

    def read(self, name):
        return self.client.get_object(Bucket=BUCKET, Key=name)["Body"].read()

    def close(self):
        self.process.kill()
        self.process.wait()


class Died(BaseException):
    pass


@contextmanager
def dying_before_the_body(client):
    """Its next upload sends the headers, and hangs up when the server asks for the rest."""

    def send(request, **_):
        url = urlsplit(request.url)
        headers = {"Host": url.netloc, **request.headers}
        lines = [f"{name}: {it.decode() if isinstance(it, bytes) else it}" for name, it in headers.items()]
        with socket.create_connection((url.hostname, url.port)) as link:
            link.sendall("\r\n".join([f"PUT {url.path} HTTP/1.1", *lines, "", ""]).encode())
            assert b"100 Continue" in link.recv(4096)
            link.shutdown(socket.SHUT_WR)
            link.recv(4096)
        raise Died

    client.meta.events.register("before-send.s3.PutObject", send)
    try:
        with pytest.raises(Died):
            yield
    finally:
        client.meta.events.unregister("before-send.s3.PutObject", send)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with closing(S3(tmp_path_factory.mktemp("s3"))) as server:
        yield server
