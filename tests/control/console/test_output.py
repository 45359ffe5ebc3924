"""Pages of a run's output."""

import random

import pytest

from takeback.control.console import output
from takeback.control.console.redactor import RunRedactor

SECRET = "correct-horse-battery"


def page(path, start=None, before=None, secrets=(SECRET,), **options):
    return output.page_of(path, RunRedactor(secrets), start, before, output.size_of(path), **options)


@pytest.mark.parametrize("seed", range(20))
def test_pages_in_either_direction_join_up_and_no_cut_shows_a_secret(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "PAGE", 64)
    chance, path = random.Random(seed), tmp_path / "output"
    pieces = {" word ": " word ", "é😀": "é😀", "\r\n": "\n", "\x1b[1;31m": "", f" {SECRET} ": " [redacted] "}
    chosen = chance.choices(list(pieces), weights=(5, 5, 1, 3, 3), k=200)
    path.write_bytes("".join(chosen).encode())
    expected = "".join(pieces[piece] for piece in chosen)

    forwards = [page(path, 0, None)]
    while forwards[-1]["to"] < forwards[-1]["size"]:
        forwards.append(page(path, forwards[-1]["to"], None))
    backwards = [page(path, None, None)]
    while backwards[0]["from"]:
        backwards.insert(0, page(path, None, backwards[0]["from"]))
    for pages in (forwards, backwards):
        assert "".join(page["text"] for page in pages) == expected
        assert max(page["to"] - page["from"] for page in pages) <= 64


def test_a_progress_bar_is_its_last_drawing_and_other_controls_are_spelled_out(tmp_path):
    (tmp_path / "output").write_bytes(b"1%\r50%\r100%\r\n\x07\xe2\x80\xaebell\n")
    assert page(tmp_path / "output")["text"] == "100%\n\\x07\\u202ebell\n"
    assert page(tmp_path / "none", 5)["size"] == 0


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        (f"use {SECRET} now", "use [redacted] now"),
        ("say open sesame 42 now", "say [redacted] now"),
        ("at postgres://ada:hunter2@db now", "at postgres://ada:[redacted]@db now"),
        (f"push ghp_{'a1' * 18} now", "push [redacted] now"),
        ("use correct-\x1b[1mhorse\x1b[0m-battery now", "use [redacted] now"),
    ],
)
def test_a_secret_that_is_written_in_two_parts_is_hidden_wherever_it_is_split(line, shown, tmp_path):
    path = tmp_path / "output"
    options = {"secrets": [SECRET, "open sesame 42"], "holds_back": True}
    for split in range(len(line)):
        path.write_text(line[:split])
        first = page(path, 0, **options)
        path.write_text(f"{line}\n")
        assert first["text"] + page(path, first["to"], **options)["text"] == f"{shown}\n"


def test_no_choice_of_offsets_shows_part_of_a_key(tmp_path):
    path = tmp_path / "output"
    path.write_text("a\n-----BEGIN EC PRIVATE KEY-----\nzzzzzzzz\nzzzz\n-----END EC PRIVATE KEY-----\nb\n")
    for offset in range(output.size_of(path)):
        assert "z" not in page(path, start=offset)["text"] + page(path, before=offset)["text"]
    assert page(path)["text"].splitlines()[2:4] == ["[redacted]", "[redacted]"]


def test_the_cursors_moves_are_kept_on_request_and_split_no_secret(tmp_path):
    path = tmp_path / "output"
    path.write_text("a\x1e\r\nb\x1b[2A\x1b[1G\x1b[Kcorrect-\x1b[01m\x1b[Khorse-battery\x1b[B\x1b[J-\b\x1b[1")
    shown = page(path, cursor=True)
    assert shown["text"] == "a\\x1e\nb\x1e\x1e\r\x1c[redacted]\x1f\x1d-\b"
    assert shown["to"] == output.size_of(path) - len("\x1b[1")
