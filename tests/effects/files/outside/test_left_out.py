"""What is no concern of a run's outside its workspace: caches, agents' state, and its own scratch files."""

import os
import sys
import zipfile

import pytest

from support.checks.trees import tree, write
from support.in_process import outside_run
from support.system.build_tools import folder_of
from takeback.effects.files.outside.places import Places
from takeback.store.snapshots.scope import CACHE_FOLDERS

outside = outside_run.outside

LEFT_OUT = [
    *("/dev/sda", "/h/.cache/pip/x", "/h/.npm/_logs/x", "/cargo/registry/x", "/cargo/.package-cache-mutate"),
    *("/h/go/pkg/mod/x", "/h/.claude/projects/x", "/h/.claude.json", "/h/.claude.json.tmp.1", "/h/.codex/config.toml"),
    *("/h/.codex/skills/.system/x", "/tmp/claude-0/x", "/tmp/pytest-of-me/x", "/store/x"),
    *(f"/h/lib{os.fsdecode(folder)}/x" for folder in CACHE_FOLDERS),
]
FOLLOWED = [
    *("/dev/shm/x", "/h/.cachet", "/cargo/bin/x", "/h/go/bin/x", "/h/.npmrc", "/h/.claude", "/h/.claude/CLAUDE.md"),
    *("/h/.claude/settings.json", "/h/.claude/commands/x.md", "/tmp/x", "/tmp/pytest-of-you/x", "/h/x"),
]


def test_places_follow_the_runs_variables_unless_those_take_in_the_whole_home():
    places = Places({"HOME": "/h", "CARGO_HOME": "/cargo", "XDG_CACHE_HOME": "/h"}, "/tmp/pytest-of-you/w", "/store")
    assert [path for path in LEFT_OUT if not places.is_left_out(path)] == []
    assert [path for path in FOLLOWED if places.is_left_out(path)] == []


def test_scratch_files_are_left_out_in_later_launches_too_and_what_was_there_is_not(outside):
    write(outside.temporary, {"edited": "old\n", "deleted": "old\n", "folder/kept": "old\n", "moved": "old\n"})
    before = tree(outside.temporary)
    scratch = (
        "cd $TMPDIR; mkdir -p s/t; echo 1 > s/t/u; echo 1 > draft; mv draft log; echo 1 > folder/new; mkdir ~/.npm"
    )
    assert outside.act(scratch).effect is None
    assert outside.act("cd $TMPDIR; echo 2 >> log; rm -r s folder/new; rm -f log").effect is None
    outside.by_hand("echo mine > $TMPDIR/log")
    before |= {"log": tree(outside.temporary)["log"]}
    outside.act("cd $TMPDIR; sed -i s/old/new/ edited; rm deleted log; mv moved away")
    outside.act("echo again > $TMPDIR/deleted")
    assert outside.rollback() == []
    assert tree(outside.temporary) == before


def test_an_agents_state_stays_and_the_folders_made_for_it_are_no_change(outside):
    write(outside.home, {".claude/history": "1\n", ".claude/CLAUDE.md": "rules\n"})
    action = outside.act("cd; echo 2 | tee .claude/history .claude/CLAUDE.md; mkdir -p .local/state/claude/locks")
    assert outside.changed(action) == {".claude/CLAUDE.md"}


def _pip(outside):
    with zipfile.ZipFile(outside.workspace / "tool-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tool/__init__.py", "")
        wheel.writestr("tool-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tool\nVersion: 1\n")
        wheel.writestr("tool-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tool-1.dist-info/RECORD", "")
    outside.env["PATH"] = os.defpath  # It asks any rustc for its version, and rustup then writes its settings.
    return f"{sys.executable} -m pip install -q --no-index --disable-pip-version-check --prefix ~/global *.whl"


def _npm(outside):
    write(
        outside.workspace, {"package.json": '{"name": "tool", "version": "1.0.0", "bin": "t.js"}', "t.js": "#!/bin/sh"}
    )
    outside.env |= {"PATH": f"{folder_of('node')}:{outside.env['PATH']}", "npm_config_update_notifier": "false"}
    return "npm install -g --offline --install-links --no-audit --prefix ~/global ."


def _cc(outside):
    write(outside.workspace, {"tool.c": "int main(void) { return 0; }\n"})
    outside.env["PATH"] += f":{folder_of('cc')}"
    return "mkdir ~/global; cc -o ~/global/tool tool.c"


def _cargo(outside):
    manifest = '[package]\nname = "tool"\nversion = "1.0.0"\nedition = "2021"\n'
    write(outside.workspace, {"Cargo.toml": manifest, "src/main.rs": "fn main() {}\n"})
    outside.env["PATH"] = f"{folder_of('cargo')}:{outside.env['PATH']}:{folder_of('cc')}"
    return "cargo install -q --offline --debug --path . --root ~/global"


@pytest.mark.parametrize("tool", [_cc, *(pytest.param(it, marks=pytest.mark.long) for it in (_pip, _npm, _cargo))])
def test_a_global_installation_is_rolled_back_with_nothing_stuck(outside, tool):
    command = tool(outside)
    before = tree(outside.workspace)
    assert {path.partition("/")[0] for path in outside.changed(outside.act(command))} - {".."} == {"global"}
    assert outside.rollback() == []
    assert not (outside.home / "global").exists() and tree(outside.workspace) == before
