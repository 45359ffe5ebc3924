import pytest

from takeback.contract.errors import TakebackError
from takeback.contract.policy import PolicyFile, combine
from takeback.contract.settings import Policy
from takeback.control.cli.services import POLICY_TEMPLATE

SAMPLE = '# Café\n[recovery]\nmax_retries = 5\nundo_window = "1h 30m"\n\n[workspace]\nignore = ["données/"]\n'


def read(text, trusted=False):
    return combine([PolicyFile("p.toml", text if isinstance(text, bytes) else text.encode(), trusted)])


def test_the_template_holds_the_defaults():
    assert read(POLICY_TEMPLATE) == Policy() == read("")


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode(),
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("5", '"5"').encode(),
        SAMPLE.encode("cp1252"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\r").encode(),
        SAMPLE.replace(" = ", "\xa0=\xa0").encode(),
        SAMPLE.replace("1h 30m", "90 Minutes").rstrip().encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    policy = read(saved)
    assert (policy.recovery.max_retries, policy.recovery.undo_window, policy.workspace.ignore) == (
        5,
        5400,
        ["données/"],
    )


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[recovery\n", "line 1"),
        ("[recovery]\nmax_retires = 1", "did you mean max_retries"),
        ("max_retries = 1", "belongs under [recovery]"),
        ("[recovery]\nmax_retries = -1", "recovery.max_retries"),
        ("[recovery]\nmax_retries = true", "recovery.max_retries"),
        ("[recovery]\nundo_window = 7", "number and a unit"),
        ('[recovery]\nundo_window = "7 months"', "number and a unit"),
        ('[recovery]\nundo_window = "99999999999d"', "100 years"),
        ('[recovery]\non_failure = "explode"', "'escalate' or 'rollback'"),
        ("[recovery]\non_failure = \u201crollback\u201d", "straight quotes"),
        ('[workspace]\nignore = "build/"', "workspace.ignore"),
        ('[workspace]\nignore = ["!"]', "gitignore pattern"),
        ('[[fallback.chain]]\nkind = "pray"', "fallback.chain.kind"),
        ('[notify]\ncommand = "x"', "not allowed in a workspace's file"),
        ('[agents.mine]\ncommand = "x"', "not allowed in a workspace's file"),
        (b"\x00\x01\x02", "not valid TOML"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(text, named):
    with pytest.raises(TakebackError) as refusal:
        read(text)
    assert refusal.value.reason.startswith("p.toml: ")
    assert named in refusal.value.reason


def test_later_files_win_and_ignore_patterns_add_up():
    first = PolicyFile("a", b'[recovery]\nmax_retries = 7\non_failure = "rollback"\n[workspace]\nignore = ["a"]', True)
    second = PolicyFile("b", b'[recovery]\nmax_retries = 0\n[workspace]\nignore = ["b"]\nmax_size = "1.5 GiB"', False)
    policy = combine([first, second])
    assert (policy.recovery.max_retries, policy.recovery.on_failure) == (0, "rollback")
    assert (policy.workspace.ignore, policy.workspace.max_size) == (["a", "b"], 3 << 29)


def test_a_table_that_has_no_effect_is_said_to_have_none():
    policy = read('[supervision]\nhang_timeout = "15m"\n[mail]\nhost = "x"', trusted=True)
    assert policy.notices == ["p.toml: this release does not act on [mail]."]
