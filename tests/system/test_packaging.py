"""The package as users install it: from a wheel, and from a git URL."""

import shutil
import site
import subprocess
import sys
import zipfile

import pytest

from support.checks.trees import tree, write
from support.harness.project import Project
from support.paths import ROOT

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
