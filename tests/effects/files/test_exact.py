"""Whatever a command does to files, a rollback gives the same tree, and a redo the command's."""

import os
import re
import shutil
import socket
import subprocess
import sys

import pytest

from support.checks.trees import tree, write
from takeback.effects.files.disk import Disk
from takeback.effects.files.reversal import make_plan
from takeback.effects.files.writer import PlanWriter

pytest_plugins = ["support.in_process.file_run"]

FILES = {"a.txt": "one\n", "b.txt": "two\n", "src/main.py": "x = 1\n", "src/deep/er/c": "three\n", "docs/d": "four\n"}
ODD_NAMES = ["日本語.txt", "🎉", "line\nbreak", "-rf", "[a]*?", "\x1b[31mred", os.fsdecode(b"caf\xe9"), " ", "n" * 255]
ODD_CONTENTS = {
    "utf16": "héllo\nwörld\n".encode("utf-16"),
    "legacy": "日本語\n".encode("shift_jis"),
    "mixed": b"a\r\nb\nc\rd\n",
    "unfinished": b"no newline",
    "binary": bytes(range(256)) * 9,
}


def round_trip(project, script, **options):
    before = tree(project)
    project.run(script, **options)
    after = tree(project)
    assert after != before
    project.takeback("rollback", "--yes", **options)
    assert tree(project) == before
    project.takeback("redo", **options)
    assert tree(project) == after


def test_shell_changes_come_back_with_no_repository_and_no_git(lone_project):
    project, tools = lone_project, lone_project.beside("tools")
    tools.mkdir()
    for name in ("sh", "mv", "rm", "mkdir"):
        (tools / name).symlink_to(shutil.which(name))
    project.env["PATH"] = str(tools)
    write(project, FILES)
    script = "echo more >> a.txt; mv src/main.py m.py; rm -r src b.txt docs; mkdir b.txt; : > b.txt/in; echo f > docs"
    round_trip(project, f"! command -v git && {script}")


@pytest.mark.parametrize(
    "script",
    [
        "mv a.txt t; mv b.txt a.txt; mv t b.txt",
        "mv src t; mv docs src; mv t docs",
        "mkdir -p new/er; mv src new/er/",
        "mv src/deep t; rm -r src; mv t src",
        "rm -r src; echo file > src",
        "rm a.txt; mkdir -p a.txt/b/c; echo x > a.txt/b/c/d",
        "rm -r ./*",
        ": > a.txt; : > empty; mkdir -p hollow/inside",
        "chmod 600 a.txt; chmod 755 b.txt; chmod 700 docs",
        "chmod 4755 a.txt; chmod 1777 docs; chmod 750 .",
        "echo x > src/deep/new; chmod -R a-w .",
        "mkdir -p p/q; echo x > p/q/r; chmod -R a-w p",
        "ln -s nowhere dangling; ln -s loop loop; ln -s . here",
        "rm -r src; ln -s docs src",
        "ln a.txt twin; echo more >> twin",
        "rm a.txt; mkfifo a.txt pipe",
    ],
)
def test_any_change_is_undone_and_redone(file_run, script):
    write(file_run, FILES)
    file_run.round_trip(script)


def test_a_workspace_that_the_command_deleted_comes_back(file_run):
    write(file_run, FILES)
    before = tree(file_run)
    file_run.undo_cleanly(file_run.act(lambda: shutil.rmtree(file_run)))
    assert tree(file_run) == before


def test_untracked_and_ignored_files_come_back_and_untouched_ones_stay(project):
    write(project, {".gitignore": ".env\nnode_modules/\n*.log\n", ".env": "KEY=1\n", "node_modules/m/i.js": "js"})
    write(project, {"kept.log": "ignored", "notes": "untracked", "scratch": "untracked too"})
    project.sh("git init -q .")
    untouched = [(project / name).stat().st_ino for name in ("kept.log", "notes")]
    round_trip(project, "echo notes > .gitignore; rm -r .env node_modules scratch")
    assert [(project / name).stat().st_ino for name in ("kept.log", "notes")] == untouched


def test_what_the_policy_ignores_is_neither_restored_nor_deleted(file_run):
    file_run.configure(ignore=["*.log", "build/"])
    write(file_run, {"old.log": "old", "a": "a"})
    file_run.undo_cleanly(file_run.act("echo new > old.log; mkdir -p out/build; echo x > out/build/x; : > out/y; rm a"))
    assert tree(file_run).keys() == {"", "a", "old.log", "out", "out/build", "out/build/x"}
    assert (file_run / "old.log").read_text() == "new\n"


def test_only_the_edited_file_is_written_and_make_and_python_see_it(project):
    write(project, {f"f{number}": str(number) for number in range(198)})
    write(project, {"module.py": "x = 1\n", "Makefile": "../built: module.py\n\tcp module.py ../built\n"})
    project.env.pop("MAKEFLAGS", None)
    value = f"env -u PYTHONDONTWRITEBYTECODE {sys.executable} -c 'import module; print(module.x)'"

    def others():
        files = [path for path in project.path.iterdir() if path.is_file() and path.name != "module.py"]
        return {path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in files}

    before = others()
    assert project.run(f"echo 'x = 2' > module.py; make -s; {value}").stdout == "2\n"
    project.takeback("undo")
    assert len(before) == 199 and others() == before
    assert project.sh(f"make -s; cat ../built; {value}") == "x = 1\n1"


def test_bytecode_is_stale_even_when_the_undo_comes_within_the_same_second(file_run):
    write(file_run, {"module.py": "x = 1\n"})
    changeset = file_run.act("echo 'x = 2' > module.py")
    os.utime(file_run / "module.py")
    cached_for = int((file_run / "module.py").stat().st_mtime)
    file_run.undo_cleanly(changeset)
    assert int((file_run / "module.py").stat().st_mtime) != cached_for


def test_a_plan_chooses_the_time_of_each_file_that_it_writes(file_run):
    write(file_run, {"edited": "old", "opened": "old", "other": "old"})
    action = file_run.act("echo new | tee edited other; chmod 777 opened")
    plan = make_plan(action, Disk(file_run.blobs, file_run.scope), False)
    plan.mtimes = {str(file_run / "edited"): 10**9 + 1, str(file_run / "opened"): 10**9 + 2}
    PlanWriter(plan).run()
    assert [os.stat(file_run / name).st_mtime_ns for name in ("edited", "opened")] == [10**9 + 1, 10**9 + 2]
    assert os.stat(file_run / "other").st_mtime >= os.stat(file_run.home).st_mtime


def test_odd_names_round_trip_and_never_reach_the_terminal_raw(project):
    write(project, {f"{folder}/{name}": "old\n" for name in ODD_NAMES for folder in ("edited", "deleted")})
    before = tree(project)
    ran = project.run('for f in edited/*; do echo new > "$f"; done; mv deleted "$(printf "\\033]0;t\\007")"')
    after = tree(project)
    assert project.json("diff")
    assert len(project.json("rollback", "--dry-run")["actions"][0]["paths"]) == 3 * len(ODD_NAMES)
    shown = [ran, project.takeback("diff"), project.takeback("rollback", "--dry-run")]
    shown.append(project.takeback("undo", os.fsdecode(b"edited/caf\xe9")))
    assert (project / os.fsdecode(b"edited/caf\xe9")).read_text() == "old\n"
    shown += [project.takeback("redo")]
    assert tree(project) == after
    shown += [project.takeback("rollback", "--yes"), project.takeback("log")]
    assert tree(project) == before
    for done in shown:
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f\udc80-\udcff]", done.stdout + done.stderr)


@pytest.mark.parametrize("name", ODD_NAMES, ids=lambda name: ascii(name)[:20])
def test_an_odd_name_works_for_a_folder_and_a_link_target(file_run, name):
    write(file_run, {f"{name}/{name}": "old"})
    (file_run / "link").symlink_to(name)
    file_run.round_trip("find . -mindepth 1 -delete")


def test_any_encoding_comes_back_as_identical_bytes(project):
    write(project, ODD_CONTENTS)
    round_trip(project, 'for f in *; do echo text >> "$f"; done')


def test_empty_things_and_modes_are_exact_after_undo_and_redo(project):
    write(project, {"empty": "", "secret": "s", "tool": "t", "closed/file": "f", "plain": "p"})
    project.sh("mkdir hollow; chmod 600 secret; chmod 755 tool; chmod 555 closed")
    script = "chmod +x plain; rm -r empty hollow secret tool; chmod u+w closed; rm -r closed; mkdir -m 500 new; : > e"
    round_trip(project, script, umask=0o077)


@pytest.mark.parametrize("umask", [0, 0o077, 0o277, 0o777], ids=oct)
def test_modes_do_not_depend_on_the_umask(file_run, umask):
    write(file_run, FILES)
    file_run.sh("chmod 666 a.txt; chmod 400 b.txt; mkfifo -m 640 pipe; chmod 555 src src/deep; chmod 777 docs")
    before, changeset = tree(file_run), file_run.act("chmod -R u+w .; rm -r ./*")
    earlier = os.umask(umask)
    try:
        file_run.undo_cleanly(changeset)
    finally:
        os.umask(earlier)
    assert tree(file_run) == before


def test_links_stay_links_and_nothing_outside_is_written(project):
    outside = project.beside("outside")
    write(outside, {"file": "outside\n", "shared": "shared\n", "folder/main.py": "outside too\n"})
    write(project, FILES)
    project.sh("ln -s nowhere dangling; ln -s ../outside/file link; mkfifo pipe")
    before = tree(outside)
    round_trip(
        project,
        "rm -r a.txt b.txt src dangling link pipe; ln -s ../outside/file a.txt; ln -s ../outside/folder src; "
        "ln ../outside/shared b.txt; echo plain > link; mkfifo other-pipe",
    )
    assert tree(outside) == before


def test_a_folder_that_turns_back_into_a_link_passes_no_mode_to_its_target(file_run):
    outside = file_run.beside("outside")
    write(outside, {"sub/file": "outside"})
    file_run.sh("ln -s ../outside link")
    before = tree(outside)
    file_run.round_trip("rm link; mkdir -p link/sub; echo x > link/sub/file; chmod 500 link/sub")
    assert tree(outside) == before


def test_a_mode_is_not_restored_through_a_hard_link(file_run):
    write(file_run, {"a": "same"})
    changeset = file_run.act("chmod 700 a; ln a ../outside")
    file_run.undo_cleanly(changeset)
    assert file_run.beside("outside").stat().st_mode & 0o777 == 0o700 != (file_run / "a").stat().st_mode & 0o777


@pytest.mark.parametrize("force", [False, True])
def test_nothing_is_written_through_a_link_that_a_person_put_in_a_folders_place(file_run, force):
    write(file_run, FILES)
    changeset = file_run.act("echo agent > src/main.py; rm src/deep/er/c; echo new > src/new")
    file_run.sh("mv src ../outside; ln -s ../outside src")
    before = tree(file_run.beside("outside"))
    assert bool(file_run.undo(changeset, force).stuck) != force
    assert tree(file_run.beside("outside")) == before


def test_a_socket_is_removed_and_comes_back_without_hanging(file_run, monkeypatch):
    monkeypatch.chdir(file_run)
    with socket.socket(socket.AF_UNIX) as listener:
        file_run.round_trip(lambda: listener.bind("socket"))


def test_an_edit_that_keeps_size_and_mtime_is_seen(project):
    write(project, {"a": "one\n"})
    project.sh("cp -p a ../stamp")
    mtime = (project / "a").stat().st_mtime_ns
    project.run("echo two > a; touch -r ../stamp a")
    assert (project / "a").stat().st_mtime_ns == mtime
    project.takeback("undo")
    assert (project / "a").read_text() == "one\n"


def test_edits_within_one_tick_of_the_clock_are_each_seen(file_run):
    seen = set()
    for number in range(30):
        (file_run / "a").write_text(f"{number:02}")
        os.utime(file_run / "a", ns=(1, 1))
        seen.add(file_run.capture().snapshot.get(str(file_run / "a")))
    assert len(seen) == 30


def test_a_rename_that_changes_only_case_never_costs_the_file(file_run, monkeypatch):
    write(file_run, {"README": "text"})
    changeset = file_run.act(lambda: subprocess.run(["mv", "README", "readme"], cwd=file_run, check=True))
    for name in ("lstat", "open"):  # As on a file system that ignores case.
        real = getattr(os, name)

        def folding(path, *rest, real=real, **options):
            return real(file_run / "readme" if path == str(file_run / "README") else path, *rest, **options)

        monkeypatch.setattr(os, name, folding)
    assert file_run.stuck(file_run.undo(changeset)) == {"README", "readme"}
    assert (file_run / "readme").read_text() == "text"
