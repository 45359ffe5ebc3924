"""The package as users install it: bare, from a wheel, and from a git URL."""

import base64
import json
import re
import shutil
import site
import subprocess
import sys
import zipfile

import pytest

from support.checks.trees import tree, write
from support.harness.bare_install import PROJECT, files_for, installed_for, make_environment
from support.harness.project import Project
from support.paths import ROOT, TESTS
from support.servers.otlp_collector import over_http
from takeback.control import cli_extra
from takeback.worker.embedded.ports import free_port

FOLDERS = sorted(link.name for link in (ROOT / "src/takeback").iterdir() if link.is_symlink())


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def source(tmp_path):
    """The working tree, without what a build or a test left in it."""
    leavings = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "tests")
    return shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=leavings)


def install_and_use(requirement, project):
    """Its dependencies are borrowed from this environment, but not the editable takeback."""
    environment = project.beside("environment")
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    run(sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "--no-deps", requirement)
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    installed = Project(project.path, {**project.env, "PATH": f"{environment / 'bin'}:{project.env['PATH']}"})
    assert installed.sh("python -c 'import takeback.workflows as w; print(w.__file__)'").startswith(str(packages))
    write(
        project,
        {f"{name}.py": "raise SystemExit('the user has one too')" for name in ("workflows", "activities", "click")},
    )
    before = tree(project)
    installed.sh("takeback run -- rm workflows.py && test ! -e workflows.py && takeback rollback --yes")
    assert tree(project) == before


@pytest.mark.long
def test_the_wheel_holds_every_folder_under_one_name_and_works(source, lone_project):
    run(sys.executable, "-m", "build", "--outdir", source / "dist", source)
    (wheel,) = (source / "dist").glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    modules = {f"takeback/{path.relative_to(source)}" for folder in FOLDERS for path in (source / folder).rglob("*.py")}
    modules |= {str(path.relative_to(source / "src")) for path in (source / "src/takeback/testing").glob("*.py")}
    page = (path for path in (source / "control/console/page").rglob("*") if path.is_file())
    modules |= {f"takeback/{path.relative_to(source)}" for path in page}
    assert "takeback/control/console/page/index.html" in modules
    assert packed == {*modules, "takeback/__init__.py", "takeback/py.typed"}
    assert {path.parent.name for path in source.glob("*/__init__.py")} == set(FOLDERS)
    install_and_use(wheel, lone_project)


@pytest.mark.long
def test_it_installs_from_a_git_url(source, lone_project):
    Project(source, lone_project.env).sh("git init -q . && git add -A && git commit -qm source")
    install_and_use(f"git+{source.as_uri()}", lone_project)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """The Python of a bare install. It has click too, as many programs do."""
    return make_environment(tmp_path_factory.mktemp("bare"), "click")


def start_in(project, *command, env=None, **options):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.Popen(command, cwd=project, env={**project.env, **(env or {})}, **options)


def run_in(project, *command, env=None, input=""):
    with start_in(project, *command, env=env) as process:
        stdout, stderr = process.communicate(input)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


@pytest.fixture
def trip(project):
    """The guide's first program, with a run and a task queue of its own."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guide-temporal-workflows.md").read_text(), re.S)
    code = next(block for block in blocks if "trip-1" in block)
    run_id = f"trip-{project.path.parent.name}"
    (project / "trip.py").write_text(code.replace("trip-1", run_id).replace('"trips"', repr(run_id)))
    return run_id


def test_a_bare_install_is_at_most_twice_the_size_of_temporalio():
    def size(requirements):
        return sum(path.stat().st_blocks for path in files_for(requirements).values())

    own_share = 0.3  # With its bytecode. `make bench` measures a real install.
    assert size(PROJECT["dependencies"]) / size(["temporalio"]) + own_share <= 2


def test_the_command_looks_for_what_its_extra_brings():
    def modules(extra):
        return {path.parts[0] for path in files_for([*PROJECT["dependencies"], f"takeback[{extra}]"])}

    assert set(cli_extra.MODULES) <= modules("cli") - modules("mail")
    assert all("py-rattler" in installed_for([f"takeback[{extra}]"]) for extra in ("all", "mcp", "demo"))


def test_the_guides_program_works_in_a_bare_install(bare, project, shared_server, trip):
    with start_in(project, bare, "-u", "trip.py", env={"TEMPORAL_ADDRESS": shared_server["address"]}) as program:
        try:
            assert program.stdout.readline() == "booked Ritz\n", program.stderr.read()
            project.takeback("rollback", "--yes", "--run", trip)
            assert program.stdout.readline() == "released Ritz\n"
        finally:
            program.kill()


def test_what_needs_no_extra_works_in_a_bare_install(bare, project, shared_server):
    (project / "policy.toml").write_text(f'[mail]\nhost = "127.0.0.1"\nport = {free_port(None)}\n')
    program = TESTS / "support/harness/bare_program.py"
    with over_http() as collector:
        done = run_in(project, bare, "-P", program, shared_server["address"], str(free_port(None)), env=collector.env)
    assert done.returncode == 0, done.stderr
    assert collector.spans


@pytest.mark.parametrize(
    "extra, settings",
    [
        ("encryption", {"TAKEBACK_ENCRYPTION_KEY": base64.b64encode(bytes(32)).decode()}),
        ("grpc", {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}),
    ],
)
def test_a_setting_that_needs_an_extra_stops_the_worker_before_any_step(
    bare, project, shared_server, trip, extra, settings
):
    done = run_in(project, bare, "trip.py", env={"TEMPORAL_ADDRESS": shared_server["address"], **settings})
    assert done.returncode == 1 and not done.stdout
    assert f"takeback[{extra}]" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "command",
    [
        ["-c", "from takeback.control.cli.main import main; main()", "--help"],
        ["-P", "-m", "takeback.control.cli", "mcp"],
        ["-P", "-m", "takeback.control.cli", "status", "--json"],
    ],
)
def test_the_command_says_what_to_install(bare, project, command):
    done = run_in(project, bare, *command)
    assert done.returncode == 1 and "takeback[cli]" in done.stderr and len(done.stderr.splitlines()) == 1
    assert json.loads(done.stdout)["code"] == "missing_extra" if "--json" in command else not done.stdout


def test_an_installed_hook_warns_and_lets_the_agent_go_on(bare, project):
    hook = ROOT / "supervision/attached/hook.py"
    done = run_in(project, bare, "-I", "-S", hook, project.home, project, "claude", "SessionStart", input="{}")
    assert done.returncode == 0
    assert re.search(r"NOT protecting.*takeback\[cli\]", json.loads(done.stdout)["systemMessage"])
