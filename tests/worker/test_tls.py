import pytest

from support.harness.foreground_worker import served
from support.servers.tls_proxy import API_KEY, NAME, tls_proxy

pytestmark = pytest.mark.long


@pytest.fixture
def proxy(tmp_path, shared_server):
    with tls_proxy(tmp_path / "tls", shared_server["address"]) as started:
        yield started


def test_a_run_is_rolled_back_through_tls_with_an_api_key(lone_project, proxy):
    project = lone_project
    project.env |= {"TEMPORAL_ADDRESS": proxy.keyed, "TEMPORAL_TLS_SERVER_NAME": NAME}
    trusted = ("--tls-ca-path", proxy.folder / "ca.pem")

    def refused(*flags):
        done = project.takeback("ls", *flags, expect=1)
        assert proxy.keyed in done.stderr and "wrong-key" not in done.stderr
        return done.stderr

    assert "API key" in refused(*trusted)
    assert "API key" in refused(*trusted, "--api-key", "wrong-key")
    assert "certificate was not accepted" in refused("--api-key", API_KEY)
    assert "certificate was not accepted" in refused("--api-key", API_KEY, *trusted, "--tls-server-name", "other.test")
    del project.env["TEMPORAL_TLS_SERVER_NAME"]
    assert "--tls" in refused()

    project.env |= {"TEMPORAL_API_KEY": API_KEY, "TEMPORAL_TLS_SERVER_NAME": NAME}
    project.env["TEMPORAL_TLS_SERVER_CA_CERT_PATH"] = str(trusted[1])
    with served(project) as worker:
        project.run("echo x > made")
        project.takeback("rollback", "--yes")
        assert not (project / "made").exists()
        assert worker.metrics()["runs_open"] >= 1
        assert API_KEY not in str(worker.log())


def test_flags_for_mutual_tls_reach_the_worker_in_the_background(lone_project, proxy):
    project = lone_project
    server = ("--address", proxy.mutual, "--tls-ca-path", "../tls/ca.pem", "--tls-server-name", NAME)

    def client(name):
        return ("--tls-cert-path", f"../tls/{name}.pem", "--tls-key-path", f"../tls/{name}.key")

    assert "client certificate" in project.takeback("ls", *server, expect=1).stderr
    assert "client certificate" in project.takeback("ls", *server, *client("stranger"), expect=1).stderr
    assert "missing.pem" in project.takeback("ls", *server, *client("missing"), expect=1).stderr
    project.run("echo x > made", *server, *client("client"))
    project.takeback("rollback", "--yes", *server, *client("client"))
    assert not (project / "made").exists()
