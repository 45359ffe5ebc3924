"""Policies and agents' settings that a cloned repository could hold, read under a cap on memory and CPU."""

import json
import os
import subprocess
from random import Random

import pytest
from pathspec import GitIgnoreSpec

from support.harness.project import environment_for
from support.system.limited_process import capped
from takeback.contract.bounded_parsing import parse_json, parse_toml
from takeback.contract.policy.ignore_patterns import compile_patterns
from takeback.store.policy_files import load_one


def ignoring(patterns):
    return f"[workspace]\nignore = {json.dumps(patterns, ensure_ascii=False)}"


def fifo(path):
    os.mkfifo(path)


def zeros(path):
    path.symlink_to("/dev/zero")


def huge(path):
    with path.open("wb") as file:
        file.truncate(5 << 30)


def place(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if callable(content):
        content(path)
    else:
        path.write_text(content)


NO_PLAIN_FILES = [(fifo, "a FIFO"), (zeros, "a device"), (huge, "larger than 1 MB")]
TOML = [
    ("a." * 16_000 + "a = 1", "more than 16 parts (at line 1)"),
    ("\n\n[" + '"a" . ' * 100_000 + "a]", "more than 16 parts (at line 3)"),
    ("x = '''\n''''\ny = {" + "'a'." * 100_000 + "a = 1}", "more than 16 parts (at line 3)"),
    ("".join(f"k{number}{'.a' * 15} = 1\n" for number in range(20_000)), "more than 50,000 items"),
    ("a = " + "[" * 20_000, "nested too deeply"),
    ("a = " + "{a.a.a.a = " * 100 + "1" + "}" * 100, "nested too deeply"),
    ("[recovery]\nmax_retries = 0x" + "f" * 900_000, "longer than 1,000 characters"),
    ('a = "' + '\\"' * 400_000, "not valid TOML"),
]
POLICIES = [
    *NO_PLAIN_FILES,
    *TOML,
    ('[recovery]\nundo_window = "' + "1s " * 32 + '!"', "needs a number and a unit"),
    ('[recovery]\nundo_window = "' + "9" * 90 + 'd"', "at most 100 years"),
    ('[recovery]\non_failure = "' + "x" * 900_000 + '"', "more than 131,072 characters"),
    ('[[fallback.chain]]\nkind = "wait"\n' * 101, "at most 100 items"),
    ('[[fallback.chain]]\nkind = "fallback_model"\nmodel = "' + "m" * 501 + '"', "at most 500 characters"),
    (ignoring(["a"] * 1001), "at most 1,000 patterns"),
    (ignoring([f"*[a-m]*?*[!z]*a*?*Z{number}*" for number in range(100)]), "at most 1,000 wildcards"),
    (ignoring(["a" * 1001]), "at most 1,000 characters"),
    (ignoring(["a" * 1000] * 101), "100,000 characters in all"),
    (ignoring([f"{number}" + "[ -\uffff]" * 150 for number in range(100)]), "beyond ASCII"),
    ('{"maxRestarts": ' + "9" * 900_000 + "}", "longer than 1,000 characters"),
    ('{"a": [' + "{}," * 300_000 + "{}]}", "more than 50,000 items"),
    ('{"a":' * 900 + "1" + "}" * 900, "nested too deeply"),
]
OUR_HOOK = {"hooks": [{"command": "supervision/attached/hook.py"}]}
JSON = [
    ('{"a": ' + "/* " * 300_000, "not valid JSON"),
    ('{"a": "' + '\\"' * 400_000, "not valid JSON"),
    ('{"a":' * 900 + "1" + "}" * 900, "nested too deeply"),
    ('{"a":' * 20_000, "nested too deeply"),
    ('{"a": [' + "[]," * 300_000 + "1]}", "more than 50,000 items"),
    (json.dumps({"hooks": {"Stop": [OUR_HOOK] * 5000}}), "more than 20 hooks"),
]
SETTINGS = [
    *(("codex", ".codex/config.toml", *case) for case in NO_PLAIN_FILES + TOML),
    *(("gemini", ".gemini/settings.json", *case) for case in NO_PLAIN_FILES + JSON),
    *(("claude", ".claude/settings.local.json", *case) for case in NO_PLAIN_FILES),
    *(("opencode", ".opencode/plugins/takeback.js", *case) for case in NO_PLAIN_FILES),
]


def test_a_policy_beyond_a_limit_is_refused_with_its_name_and_the_limit(tmp_path):
    for number, (content, _) in enumerate(POLICIES):
        place(tmp_path / str(number) / "takeback.toml", content)
    code = f"""
        from takeback.store.policy_files import load_policy
        for number in range({len(POLICIES)}):
            report(refusal(load_policy, str(number), None))
    """
    reasons = capped(code, tmp_path, environment_for(tmp_path, "unused"))
    for number, (reason, (_, named)) in enumerate(zip(reasons, POLICIES, strict=True)):
        assert reason.startswith(f"{number}/takeback.toml: ") and named in reason and len(reason) < 400


def test_init_refuses_settings_beyond_a_limit_and_writes_nothing(tmp_path):
    for number, (_, name, content, _) in enumerate(SETTINGS):
        place(tmp_path / "projects" / str(number) / name, content)
    before = set(tmp_path.glob("projects/**/*"))
    code = f"""
        from takeback.control.interactive.install.installer import Installer
        from takeback.store.home import Home
        for number, agent in enumerate({[case[0] for case in SETTINGS]}):
            report(refusal(Installer(Home.locate(), f"projects/{{number}}", agent, False).run))
    """
    reasons = capped(code, tmp_path, environment_for(tmp_path, "unused"))
    for reason, (_, name, _, named) in zip(reasons, SETTINGS, strict=True):
        assert name in reason and named in reason and reason.endswith("Nothing was changed.")
    assert set(tmp_path.glob("projects/**/*")) == before


def test_patterns_with_many_wildcards_match_at_little_cost(tmp_path):
    place(tmp_path / "p.toml", ignoring(["*a" * 100 + "*b", "**/a/" * 50 + "b", "x/" + "*" * 500 + "b"]))
    code = """
        from takeback.store.policy_files import load_one
        from takeback.store.snapshots.scope import SnapshotScope
        scope = SnapshotScope("/w", load_one("p.toml").workspace, "/home")
        for path in (b"a" * 250, b"a/" * 190, b"x/" + b"c" * 250):
            report([scope.leaves_out(b"/w/" + path + last, False) for last in (b"c", b"b")])
    """
    assert capped(code, tmp_path) == [[False, True]] * 3


def test_patterns_as_many_as_a_long_gitignore_has_are_within_the_limits(tmp_path):
    patterns = [each for number in range(200) for each in (f"*.x{number}", f"**/[Bb]in{number}/", f"\\*out{number}")]
    place(tmp_path / "p.toml", ignoring(patterns))
    assert load_one(tmp_path / "p.toml").workspace.ignore == patterns


def test_patterns_mean_what_they_do_to_pathspec():
    random = Random(0)
    pieces = ["a", "b", "ab", "*", "*", "?", "/", "/", "**", "/**/", "/**/", "[ab]", "[]*]", "\\*", ".", "[!/b]"]

    def joined(choices, most):
        return "".join(random.choices(choices, k=random.randint(1, most)))

    verdicts = set()
    for _ in range(1000):
        patterns = [random.choice(["", "", "!"]) + joined(pieces, 7) for _ in range(2)]
        ours = compile_patterns(patterns)
        theirs = GitIgnoreSpec.from_lines(patterns, backend="simple")
        for _ in range(20):
            path = "/".join(joined("aab*.", 3) for _ in range(random.randint(1, 6))) + random.choice(["", "/"])
            assert ours.check_file(path) == theirs.check_file(path), (patterns, path)
            verdicts.add(ours.check_file(path).include)
    assert verdicts == {True, False, None}


@pytest.mark.parametrize("quoted", ['"{}"', "'{}'", '"""\n"{}""""', "'''{}\n''''", "1 # {}", '"\\"{}"'])
def test_what_stands_in_a_string_or_a_comment_counts_for_no_limit(quoted):
    assert parse_toml("a = " + quoted.format("a.[=," * 20_000 + "." * 20 + "b" * 2000) + "\nb.c = 2")["b"] == {"c": 2}
    assert parse_json(json.dumps(['",[{' * 100, 1]), most_items=5)[1] == 1


def test_a_policy_may_come_from_a_pipe_and_may_be_blank(tmp_path):
    with subprocess.Popen(["echo", "recovery.max_retries = 7"], stdout=subprocess.PIPE) as writer:
        assert load_one(f"/dev/fd/{writer.stdout.fileno()}").recovery.max_retries == 7
    assert load_one(os.devnull).recovery.max_retries == 2
    fifo(tmp_path / "p.toml")
    [reason] = capped("from takeback.store.policy_files import load_one; report(refusal(load_one, 'p.toml'))", tmp_path)
    assert "nothing was written" in reason
