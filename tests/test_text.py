import pytest

from takeback.contract.text import clean, printable, secrets_in, size_text


@pytest.mark.parametrize(
    "text",
    [
        "deploy --token hunter2hunter2",
        "deploy --db-password=hunter2hunter2",
        "API_KEY='hunter2hunter2 x' deploy",
        "psql postgres://ada:hunter2hunter2@db/shop",
        'curl -H "Authorization: Bearer hunter2hunter2" x',
        "curl -H 'X-Api-Key: hunter2hunter2' x",
        "curl -u ada:hunter2hunter2 x",
        'post {"password": "hunter2hunter2"}',
        "echo ghp_hunter2hunter2hunter2",
    ],
)
def test_secrets_are_redacted(text):
    assert "hunter2" not in clean(text)
    assert clean(clean(text)) == clean(text)


def test_the_values_of_secret_variables_are_redacted_wherever_they_stand():
    secrets = secrets_in({"STRIPE_KEY": "opensesame", "HOME": "/home/ada"})
    assert clean("run opensesame /home/ada", secrets=secrets) == "run [redacted] /home/ada"


def test_ordinary_text_is_left_alone_and_long_text_is_cut():
    assert clean("pytest tests/test_tokens.py -k 日本語") == "pytest tests/test_tokens.py -k 日本語"
    assert clean("secret: it has been changed since") == "secret: it has been changed since"
    assert clean("x" * 10**7, 10) == "x" * 9 + "…"


def test_nothing_that_a_terminal_obeys_gets_through():
    assert printable("a\x1b[2J\n\x9b\u202e\udcff") == "a\\x1b[2J\\n\\x9b\\u202e\\xff"


def test_sizes_are_short():
    assert [size_text(size) for size in (0, 999, 999_999, 1_500_000, 20 * 10**9)] == [
        "0 B",
        "999 B",
        "1 MB",
        "1.5 MB",
        "20 GB",
    ]
