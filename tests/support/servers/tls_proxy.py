"""nginx in front of a Temporal server, as a cluster's gateway: one port wants an API key, and one a certificate."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import trustme

from support.harness.foreground_worker import free_port, program
from support.harness.project import until

API_KEY = "a-dummy-key-for-the-proxy"
NAME = "temporal.test"

_CONFIG = """
{user}
daemon off;
master_process off;
pid {folder}/nginx.pid;
events {{}}
http {{
    access_log off;
    {temporary}
    client_max_body_size 0;
    grpc_read_timeout 120s;
    ssl_certificate {folder}/server.pem;
    ssl_certificate_key {folder}/server.pem;
    http2 on;
    server {{
        listen {keyed} ssl;
        location / {{
            if ($http_authorization != "Bearer {key}") {{
                add_header grpc-status 16 always;
                add_header grpc-message "bad key" always;
                return 204;
            }}
            grpc_pass grpc://{upstream};
        }}
    }}
    server {{
        listen {mutual} ssl;
        ssl_client_certificate {folder}/ca.pem;
        ssl_verify_client on;
        location / {{
            grpc_pass grpc://{upstream};
        }}
    }}
}}
"""


def _listens(address):
    host, port = address.split(":")
    with suppress(OSError), socket.create_connection((host, int(port))):
        return True


@contextmanager
def tls_proxy(folder, upstream):
    """`folder` gets ca.pem, client.pem and client.key, and the same for a `stranger`."""
    folder.mkdir()
    ours, theirs = trustme.CA(), trustme.CA()
    ours.issue_cert(NAME).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    for authority, authority_file, name in ((ours, "ca", "client"), (theirs, "stranger-ca", "stranger")):
        authority.cert_pem.write_to_path(folder / f"{authority_file}.pem")
        issued = authority.issue_cert("worker.test")
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    ports = {name: f"127.0.0.1:{free_port()}" for name in ("keyed", "mutual")}
    kinds = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    temporary = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    config = folder / "nginx.conf"
    user = "user root;" if os.geteuid() == 0 else ""  # Else it looks for a group that not every system has.
    fields = {"folder": folder, "upstream": upstream, "key": API_KEY, "temporary": temporary, "user": user}
    config.write_text(_CONFIG.format(**fields, **ports))
    process = subprocess.Popen([program("nginx"), "-c", os.fspath(config), "-e", "stderr"])
    try:
        until(lambda: process.poll() is not None or all(map(_listens, ports.values())))
        assert process.poll() is None
        yield SimpleNamespace(folder=folder, **ports)
    finally:
        process.kill()
        process.wait()
