"""Only PostgreSQL itself is taken for a local database. Each test has a network of its own."""

import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import psycopg
import pytest

from support.servers.private_network import PORT, PrivateNetwork, container, in_own_network, new_network
from support.system.superuser import as_ordinary_user
from takeback.effects.sql.discovery import container_runtimes, discover, listeners, sockets_macos, why_not_to_contact
from takeback.effects.sql.engines import engine_of

SERVERS_USER = 65534

pytestmark = pytest.mark.server


@pytest.fixture
def machine(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("engine")
    monkeypatch.setattr(container_runtimes, "SOCKETS", ())
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/docker.sock")
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    (folder / "podman").write_text("#!/bin/sh\nexit 125\n")
    (folder / "podman").chmod(0o755)
    made = PrivateNetwork(folder / "docker.sock")
    made.podman = folder / "podman"
    return made


def look(machine, host, port=PORT):
    listeners._accepted.clear()
    [found] = discover(machine.folder, {"DATABASE_URL": f"postgres://app@/postgres?host={host}&port={port}"})
    return found


def why(machine, host, port=PORT):
    return look(machine, host, port).why_unprotected


@in_own_network
def test_a_server_is_found_at_each_of_its_addresses_until_a_tunnel_takes_its_port(machine):
    waiting = look(machine, "localhost")
    assert waiting.why_unprotected == why_not_to_contact(waiting.url) == f"No server is seen on port {PORT}."
    stop = machine.postgres("*")
    assert why_not_to_contact(waiting.url) is None
    (machine.folder / "link").symlink_to(machine.folder)
    hosts = ["localhost", "127.0.0.1", "::1", "0.0.0.0", "127.0.0.9", machine.folder, machine.folder / "link"]
    for user in (nullcontext, as_ordinary_user):
        for host in hosts:
            with user():
                found = look(machine, host)
            assert found.why_unprotected is None, (user, host)
            assert found.name == engine_of(found.url).name_of(found.url)
            psycopg.connect(found.url).close()
    urls = {f"A{at}_DB_URL": f"postgres://app@/postgres?host={host}&port={PORT}" for at, host in enumerate(hosts)}
    assert len(discover(machine.folder, urls)) == 1

    assert why_not_to_contact(waiting.url) is None
    stop()
    machine.tunnel("ssh", "127.0.0.1")
    assert "is ssh, not PostgreSQL" in why_not_to_contact(waiting.url)
    assert look(machine, "localhost").url == ""


@in_own_network
def test_a_proxy_beside_a_server_is_not_taken_for_it(machine):
    """Even as the server's own user, and on its port."""
    stop = machine.postgres("127.0.0.1")
    machine.tunnel("ssh", "::1")
    machine.tunnel("pgbouncer", "0.0.0.0", 6432, SERVERS_USER)
    with as_ordinary_user():
        assert why(machine, "127.0.0.1") is None
    machine.tunnel("pgbouncer", machine.folder, 6432, SERVERS_USER)
    for user, said in ((nullcontext, "not PostgreSQL"), (as_ordinary_user, "may be a tunnel")):
        with user():
            assert why(machine, machine.folder) is None
            for place in (("localhost", PORT), ("::1", PORT), ("127.0.0.1", 6432), (machine.folder, 6432)):
                assert said in why(machine, *place), place
    stop()
    unix_only = machine.tunnels.pop()
    assert not unix_only.was_contacted()
    unix_only.stop()
    machine.postgres("")
    machine.tunnel("pgbouncer", "127.0.0.1", PORT, SERVERS_USER)
    with as_ordinary_user():
        assert "may be a tunnel" in why(machine, "127.0.0.1")


@in_own_network
def test_a_tunnel_does_notice_a_connection(machine):
    machine.tunnel("socat", "127.0.0.1")
    with socket.create_connection(("127.0.0.1", PORT)):
        assert machine.tunnels.pop().was_contacted()


@in_own_network
def test_a_container_counts_if_postgres_has_the_published_port(machine):
    asked = machine.docker(
        [
            container("no-proxy", 7000),
            container("docker", 7001),
            container("desktop", 7002, ["/run/rosetta/rosetta /bin/postgres postgres -p 5433"], ["0.0.0.0"], 5433),
            container("colima", 7003, inner=6000, variables=["PGPORT=6000"]),
            container("sql-proxy", 7004, ["/cloud-sql-proxy project:db"]),
            container("pooled", 7005, ["postgres", "/usr/bin/pgbouncer x.ini"]),
            container("other-port", 7006, inner=6432),
            container("beside-ssh", 7007, ips=["127.0.0.1"]),
            container("behind-kubectl", 7008),
            container("starting", 7009, ["bash docker-entrypoint.sh postgres", "initdb"]),
        ]
    )
    for port in (7001, 7004):
        machine.tunnel("docker-proxy", "0.0.0.0", port)
    machine.tunnel("com.docker.backend", "::", 7002)
    machine.tunnel("ssh", "127.0.0.1", 7003, arguments=["/Users/me/.colima/_lima/colima/ssh.sock", "[mux]"])
    machine.tunnel("ssh", "::1", 7007)
    machine.tunnel("kubectl", "127.0.0.1", 7008)
    assert [port for port in range(7000, 7010) if not why(machine, "localhost", port)] == [7000, 7001, 7002, 7003]
    assert "the container sql-proxy, where PostgreSQL is not seen" in why(machine, "localhost", 7004)
    assert [port for port in range(7004, 7010) if look(machine, "localhost", port).url] == [7009]
    with as_ordinary_user():
        assert [port for port in (7001, 7004, 7007, 7008) if not why(machine, "localhost", port)] == [7001]
    url = look(machine, "localhost", 7001).url
    asked.clear()
    assert why_not_to_contact(url) is None and not asked


@in_own_network
def test_a_compose_service_is_reached_by_its_published_port_in_its_own_project_only(machine):
    def service(name, port, folder):
        labels = {"com.docker.compose.service": name, "com.docker.compose.project.working_dir": str(folder)}
        return container(f"shop-{name}-1", port, Labels=labels)

    machine.docker([service("db", 7000, "/else"), service("db", 7001, machine.folder), service("other", 7002, "/else")])
    found = look(machine, "db", 5432)
    assert (found.name, found.why_unprotected) == ("postgresql://127.0.0.1:7001/postgres", None)
    assert "nor a running Compose service" in why(machine, "other", 5432)


@in_own_network
def test_a_remote_engine_is_not_asked(machine, monkeypatch):
    machine.tunnel("dockerd", "127.0.0.1", 2375)
    machine.tunnel("docker-proxy", "0.0.0.0")
    monkeypatch.setenv("DOCKER_HOST", "tcp://127.0.0.1:2375")
    assert "no container is known to be behind it" in why(machine, "localhost")


@in_own_network
def test_a_user_who_may_not_ask_docker_still_sees_through_its_proxy(machine):
    def start_container():
        new_network("172.17.0.2")
        machine.postgres("*")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(start_container).result()
    for port, ip, inner in ((7000, "172.17.0.2", PORT), (7001, "172.17.0.3", PORT), (7002, "172.17.0.2", 6432)):
        arguments = f"-proto tcp -host-ip 0.0.0.0 -host-port {port} -container-ip {ip} -container-port {inner}"
        machine.tunnel("docker-proxy", "0.0.0.0", port, arguments=arguments.split())
    machine.tunnel("socat", "0.0.0.0", 7003, SERVERS_USER)
    with as_ordinary_user():
        assert [port for port in range(7000, 7004) if not why(machine, "127.0.0.1", port)] == [7000]


@in_own_network
def test_podman_is_asked_by_its_command(machine):
    ports = [{"host_ip": "", "container_port": 5432, "host_port": PORT, "range": 1, "protocol": "tcp"}]
    listed = json.dumps([{"Id": "a", "Names": ["idle"], "Ports": None}, {"Id": "b", "Names": ["db"], "Ports": ports}])
    machine.podman.write_text(f"""#!/bin/sh
        case "$*" in
        "--remote=false ps --format=json") echo '{listed}' ;;
        "--remote=false top b args") printf 'COMMAND\\npostgres \\n' ;;
        "--remote=false container inspect b") echo '[{{"Config": {{"Env": null}}}}]' ;;
        esac""")
    machine.tunnel("rootlessport", "::")
    assert why(machine, "localhost") is None


@in_own_network
def test_psutil_tells_the_same_as_on_macos(machine, monkeypatch):
    """psutil reads the main thread's network, so here it is pointed to that of this one."""
    machine.postgres("127.0.0.1")
    machine.tunnel("ssh", "::1")
    machine.tunnel("ssh", machine.folder, 6432)
    view = machine.folder / "proc"
    view.mkdir()
    for name in os.listdir("/proc"):
        (view / name).symlink_to("/proc/thread-self/net" if name == "net" else f"/proc/{name}")
    monkeypatch.setattr(sys.modules["psutil"], "PROCFS_PATH", str(view))
    monkeypatch.setattr(listeners, "system", sockets_macos)
    assert why(machine, "127.0.0.1") is None and why(machine, machine.folder) is None
    assert "is ssh" in why(machine, "localhost") and "is ssh" in why(machine, machine.folder, 6432)
