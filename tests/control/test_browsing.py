"""Browsing a workspace never leaves it, never hangs, and is bounded."""

import json
import os
import socket

import pytest

from support.checks.trees import write
from support.system.privileges import ordinary_permissions
from takeback.contract.errors import TakebackError
from takeback.control.workspace import browse
from takeback.control.workspace.browse import look


@pytest.fixture
def root(tmp_path):
    write(tmp_path, {"outside/file": "secret", "root/sub/file": "inside é", "root/a": b"\0\1"})
    (tmp_path / "root/link").symlink_to("../outside")
    (tmp_path / "root/sub/link").symlink_to(tmp_path / "outside/file")
    os.mkfifo(tmp_path / "root/pipe")
    return tmp_path.resolve() / "root"


def refusal(root, path):
    with pytest.raises(TakebackError) as refused:
        look(str(root), path)
    return refused.value.code


def test_folders_come_first_and_files_show_their_text(root):
    entries = [
        {"name": "sub", "kind": "folder", "size": 0},
        {"name": "a", "kind": "file", "size": 2},
        {"name": "link", "kind": "link", "size": 0, "target": "../outside"},
        {"name": "pipe", "kind": "other", "size": 0},
    ]
    assert look(str(root), "") == {"path": "", "kind": "folder", "entries": entries, "truncated": False}
    text = {"path": "sub/file", "kind": "file", "size": 9, "text": "inside é", "truncated": False}
    assert look(str(root), "./sub//file") == text
    assert look(str(root), "a")["text"] is None


@pytest.mark.parametrize(
    "path", ["..", "../outside/file", "sub/../../outside", "/", "{root}/a", "a\0", "link", "link/file", "sub/link"]
)
def test_no_path_leads_out(root, path):
    assert refusal(root, path.format(root=root)) == "outside_workspace"


@pytest.mark.parametrize(
    "path", ["no", "a/b", "x" * 5000, "x/" * 5000, "\ud800", r"\x2e\x2e", r"..\x2foutside", "%2e%2e"]
)
def test_odd_paths_name_nothing(root, path):
    assert refusal(root, path) == "unknown_path"


@pytest.mark.parametrize(("swapped", "by"), [("sub", "link"), ("sub/file", "link"), ("sub/file", "pipe")])
def test_what_is_swapped_in_between_the_look_and_the_opening_is_refused(root, monkeypatch, swapped, by):
    path, real = root / swapped, os.open

    def swap_and_open(name, *arguments, **options):
        if name == path.name.encode():
            path.rename(root / "was")
            target = root.parent / swapped.replace("sub", "outside")
            path.symlink_to(target) if by == "link" else os.mkfifo(path)
        return real(name, *arguments, **options)

    monkeypatch.setattr(os, "open", swap_and_open)
    assert refusal(root, "sub/file") == {"link": "outside_workspace", "pipe": "not_a_file"}[by]


def test_a_workspace_that_is_or_lies_behind_a_link_is_missing(root):
    assert refusal(root / "link", "file") == refusal(root / "gone", "") == "workspace_missing"
    (root.parent / "outside/folder").mkdir()
    assert refusal(root / "link/folder", "") == "workspace_missing"


def test_what_cannot_be_read_is_refused_and_no_descriptor_is_left_open(root, monkeypatch):
    write(root, {"home/token": "secret"})
    monkeypatch.setenv("TAKEBACK_HOME", str(root / "home"))
    monkeypatch.chdir(root)
    with socket.socket(socket.AF_UNIX) as own:
        own.bind("socket")
    (root / "a").chmod(0)
    before = len(os.listdir("/proc/self/fd"))
    with ordinary_permissions():
        codes = [refusal(root, path) for path in ("pipe", "socket", "home/token", "a")]
    assert codes == ["not_a_file", "not_a_file", "outside_workspace", "io_error"]
    assert look(str(root), "sub") and len(os.listdir("/proc/self/fd")) <= before


def test_huge_files_and_folders_are_cut_short(root):
    with (root / "huge").open("wb") as file:
        file.write(b"x" + "é".encode() * browse.MOST_BYTES)
        file.truncate(1 << 36)
    shown = look(str(root), "huge")
    assert (shown["size"], shown["truncated"]) == (1 << 36, True)
    assert shown["text"] == "x" + "é" * (browse.MOST_BYTES // 2 - 1)
    (root / "huge").unlink()
    write(root, {f"many/{number:04}": "" for number in range(browse.MOST_ENTRIES + 1)})
    listed = look(str(root), "many")
    assert (len(listed["entries"]), listed["entries"][0]["name"], listed["truncated"]) == (1000, "0000", True)


def test_every_name_comes_back_through_strict_json_and_leads_to_its_own_file(root):
    names = [
        b"\xff",
        rb"\xff",
        rb"\x5cxff",
        b"\\\xff",
        b"\\",
        "é".encode(),
        rb"\xc3\xa9",
        b"\xc3",
        b"<b>\n",
        b"\xed\xa0\x80",
    ]
    write(root, {os.fsdecode(b"odd\xfe/" + name): name.hex() for name in names})
    folder = next(each["name"] for each in look(str(root), "")["entries"] if each["name"].startswith("odd"))
    listed = json.loads(json.dumps(look(str(root), folder), ensure_ascii=False).encode())
    texts = [look(str(root), f"{listed['path']}/{each['name']}")["text"] for each in listed["entries"]]
    assert sorted(texts) == sorted(name.hex() for name in names)
