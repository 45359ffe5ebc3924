"""The three-way merge keeps both sides' edits, or gives up."""

from random import Random

import pytest

from takeback.effects.files.merge import merge_text


def lines(text):
    return "".join(f"{letter}\n" for letter in text).encode()


@pytest.mark.parametrize(
    ("ours", "theirs", "merged"),
    [
        ("Xbcde", "abcdY", "XbcdY"),
        ("aXcde", "abcYe", "aXcYe"),
        ("bcde", "abcd", "bcd"),
        ("Xabcde", "abcdeY", "XabcdeY"),
        ("aXcde", "aXcde", "aXcde"),
        ("aXcdY", "aXcde", "aXcdY"),
        ("abcde", "", ""),
        ("aXcde", "aYcde", None),
        ("aXcde", "abYde", None),
        ("abXcde", "abYcde", None),
        ("ae", "abYde", None),
        ("", "abcdeY", None),
    ],
)
def test_edits_apart_are_merged_and_edits_that_touch_are_refused(ours, theirs, merged):
    expected = None if merged is None else lines(merged)
    assert merge_text(lines("abcde"), lines(ours), lines(theirs)) == expected
    assert merge_text(lines("abcde"), lines(theirs), lines(ours)) == expected


def test_line_ends_and_legacy_bytes_are_kept_as_they_are():
    base, ours, theirs = b"a\r\n\xe9\rc\nd", b"A\r\n\xe9\rc\nd", b"a\r\n\xe9\rc\nD"
    assert merge_text(base, ours, theirs) == b"A\r\n\xe9\rc\nD"


def test_a_line_is_never_glued_to_one_with_no_final_newline():
    assert merge_text(b"a\nb\n", b"a\nb", b"a\nb\nc\n") is None


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_what_is_not_bytewise_text_is_refused(encoding):
    assert merge_text(*(lines(side).decode().encode(encoding) for side in ("abcde", "Xbcde", "abcdY"))) is None


@pytest.mark.parametrize("seed", range(5))
def test_random_edits_to_separate_parts_are_all_kept(seed):
    random = Random(seed)
    for _ in range(100):
        base, ours, theirs, both = [], [], [], []
        for number in range(random.randrange(1, 12)):
            old = [f"old {number} {each}" for each in range(random.randrange(3))]
            new = [f"new {number} {each}" for each in range(random.randrange(3))]
            editor = random.choice([ours, theirs])
            for side in (base, ours, theirs, both):
                side.extend([*(new if side is editor or side is both else old), f"between {number}"])
        assert merge_text(lines(base), lines(ours), lines(theirs)) == lines(both)


@pytest.mark.timeout(30)
@pytest.mark.parametrize("count", [4_900, 200_000])
def test_a_long_file_of_repeated_lines_is_merged_in_good_time(count):
    base = ["}" if number % 2 else f"line {number}" for number in range(count)]
    ours, theirs = ["first", *base[1:-1], "last"], [*base[:2000], "middle", *base[2001:]]
    assert merge_text(lines(base), lines(ours), lines(theirs)) == lines(["first", *theirs[1:-1], "last"])
