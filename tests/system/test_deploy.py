"""What is in deploy/ must fit the product, and pass the tools that read it."""

import json
import re
import shlex
import subprocess
import urllib.parse
from pathlib import Path

import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest

from support.harness.foreground_worker import Port, program, served
from support.harness.project import until
from support.paths import ROOT
from takeback import __version__
from takeback.control.cli.main import cli
from takeback.worker.observability.metrics import EventCounters
from takeback.worker.observability.run_counts import RunCounts

DEPLOY = ROOT / "deploy"


def text(name):
    return (DEPLOY / name).read_text()


def load(name):
    return yaml.safe_load(text(name))


def dashboard_queries():
    panels = json.loads(text("monitoring/dashboard.json"))["panels"]
    return [target["expr"].replace("$job", "takeback") for panel in panels for target in panel["targets"]]


def parse(words):
    command = cli.commands[words[0]]
    return command.make_context(words[0], list(words[1:])).params


def test_every_command_line_parses_and_leaves_the_worker_its_grace():
    compose, pod = load("compose/compose.yaml")["services"], load("kubernetes/workers.yaml")["spec"]["template"]["spec"]
    unit = text("systemd/takeback-worker@.service")
    image = parse(json.loads(re.search(r"^CMD (.*)", text("Dockerfile"), re.M)[1]))
    worker, _ = (parse(container["args"]) for container in pod["containers"])
    service = parse(shlex.split(re.search(r"^ExecStart=\S+ ([^$]*)", unit, re.M)[1]))
    parse(compose["console"]["command"])
    assert image["grace"] + 5 <= int(compose["worker-1"]["stop_grace_period"].removesuffix("s"))
    assert worker["grace"] + 5 <= pod["terminationGracePeriodSeconds"]
    assert service["grace"] + 5 <= int(re.search(r"^TimeoutStopSec=(\d+)", unit, re.M)[1])
    assert re.search(r"^KillMode=process$", unit, re.M)
    assert compose["worker-1"]["image"] == f"takeback:{__version__}"
    assert load("kubernetes/kustomization.yaml")["images"][0]["newTag"] == __version__


def test_the_image_gets_every_folder_of_the_package():
    folders = {link.name for link in (ROOT / "src" / "takeback").iterdir() if link.is_symlink()}
    assert folders and folders <= set(re.findall(r"^!(.*)", text("Dockerfile.dockerignore"), re.M))


def test_the_dashboard_the_alerts_and_the_manual_name_the_metrics_that_exist():
    EventCounters(registry := CollectorRegistry())
    existing = {*re.findall(r"TYPE (\w+)", generate_latest(registry).decode()), "takeback_ready"}
    existing = {name for name in existing if not name.endswith("_created")} | {
        each.name for each in RunCounts().gauges()
    }

    def named(source):
        return {re.sub("_(bucket|count|sum)$", "", name) for name in re.findall(r"\btakeback_[a-z_]+", source)}

    assert named(" ".join(dashboard_queries())) == existing
    assert named((ROOT / "docs" / "operations.md").read_text()) == existing
    assert named(text("monitoring/alerts.yaml")) <= existing


@pytest.mark.long
def test_compose_reads_its_file_and_wants_each_secret(tmp_path):
    secrets = dict.fromkeys(("POSTGRES_PASSWORD", "TAKEBACK_CONSOLE_TOKEN", "GRAFANA_PASSWORD"), "dummy")
    command = [program("docker-compose"), "--env-file", "/dev/null", "config", "--format", "json"]

    def config(variables):
        environment = {"HOME": str(tmp_path), **variables}
        return subprocess.run(command, cwd=DEPLOY / "compose", env=environment, capture_output=True, text=True)

    for name in secrets:
        assert name in config({**secrets, name: ""}).stderr
    for service in json.loads(config(secrets).stdout)["services"].values():
        assert all(Path(each["source"]).is_file() for each in service.get("volumes", ()) if each["type"] == "bind")
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))


@pytest.mark.long
def test_kustomize_builds_the_manifests():
    built = subprocess.run([program("kustomize"), "build", DEPLOY / "kubernetes"], check=True, capture_output=True)
    by_kind = {each["kind"]: each for each in yaml.safe_load_all(built.stdout)}
    for container in by_kind["StatefulSet"]["spec"]["template"]["spec"]["containers"]:
        assert container["image"] == f"takeback:{__version__}"
        assert container["envFrom"][0]["configMapRef"]["name"] == by_kind["ConfigMap"]["metadata"]["name"]


@pytest.mark.long
def test_prometheus_scrapes_a_worker_and_answers_every_query(lone_project, shared_server, tmp_path):
    project, prometheus = lone_project, Port()
    project.env |= {"TEMPORAL_ADDRESS": shared_server["address"], "TEMPORAL_NAMESPACE": f"deployed-{prometheus.port}"}
    project.env["PATH"] += f":{Path(project.env['TAKEBACK_TEMPORAL_CLI']).parent}"
    for _ in range(2):
        project.sh(f"sh {DEPLOY / 'set-up-namespace.sh'}")

    def ask(path, **fields):
        status, body = prometheus.get(f"/api/v1/{path}?{urllib.parse.urlencode(fields)}")
        assert status in (None, 200, 503), body
        return json.loads(body)["data"] if status == 200 else {"result": []}

    def values(query):
        return [float(each["value"][1]) for each in ask("query", query=query)["result"]]

    with served(project) as worker:
        config = load("compose/prometheus.yaml")
        config["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / "monitoring" / "alerts.yaml")]
        config["scrape_configs"][0]["static_configs"] = [{"targets": [worker.address]}]
        (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
        command = [program("prometheus"), "--config.file=prometheus.yaml", f"--web.listen-address={prometheus.address}"]
        with subprocess.Popen([*command, "--log.level=error"], cwd=tmp_path) as server:
            try:
                until(lambda: values("takeback_failures_total") == [0], pause=0.2)
                project.run("echo x > one; exit 1", expect=1)
                project.takeback("rollback", "--yes")
                project.run("echo x > two; exit 1", expect=1)
                (project / "two").write_text("mine")
                project.takeback("rollback", "--yes", expect=3)
                until(lambda: values('ALERTS{alertname="TakebackActionsStuck"}'), pause=0.2)
                assert (values("takeback_failures_total"), values("takeback_stuck_actions")) == ([2], [1])
                for query in dashboard_queries():
                    assert until(lambda query=query: values(query), pause=0.2)[0] >= 0, query  # Nor is it NaN.
                assert {rule["health"] for group in ask("rules")["groups"] for rule in group["rules"]} == {"ok"}
            finally:
                server.kill()
