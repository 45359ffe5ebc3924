"""`takeback init --agent`: what it writes in users' settings, and what it leaves alone."""

import json
import random
import subprocess
import tomllib

import pytest
from click.testing import CliRunner

from takeback.control.cli.main import cli
from takeback.control.interactive.install.json_edit import JsonText
from takeback.supervision.agents.jsonc import settings_in

FILES = {
    "claude": ".claude/settings.local.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "opencode": ".opencode/plugins/takeback.js",
}
THEIRS = {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "lint é"}]}]}}
COMMENTED = """// Mine
{
\t"theme": "a // b", /* why */
\t"mcpServers": {"other": {"command": "x"},}, // last but one
\t"hooks": { // none yet
\t},
}
"""
JSON_FORMS = {
    "indented": json.dumps(THEIRS, indent=4, ensure_ascii=False) + "\n",
    "one line": json.dumps(THEIRS),
    "bom and crlf": "\ufeff" + json.dumps(THEIRS, indent=2).replace("\n", "\r\n"),
    "comments": COMMENTED,
    "comment last": '{\n  "a": 1 // one\n}\n',
    "empty": "",
    "empty object": "{}\n",
    "empty hooks": '{"hooks": {"Stop": [], "AfterTool": []}}',
}
TOML = '# Mine\nmodel = "m"  # why\n\n[mcp_servers.other]\ncommand = "x"\n'


class Folder:
    def __init__(self, path):
        self.path, self.user = path / "it's a [project]", path / "user"

    def git(self, *words):
        return subprocess.run(["git", *words], cwd=self.path, check=True, capture_output=True, text=True).stdout

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    def read(self, name):
        return (self.path / name).read_bytes().decode()

    def init(self, agent, *flags, expect=0):
        result = CliRunner().invoke(cli, ["init", "--json", "--agent", agent, *flags])
        assert result.exit_code == expect, result.output
        return json.loads(result.stdout)

    @property
    def contents(self):
        return {path: path.is_file() and path.read_bytes() for top in (self.path, self.user) for path in top.rglob("*")}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    made = Folder(tmp_path)
    made.path.mkdir()
    made.user.mkdir()
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(made.user))
    monkeypatch.setenv("TAKEBACK_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(made.path)
    made.git("init")
    return made


@pytest.mark.parametrize("agent", FILES)
def test_it_stays_out_of_git_is_idempotent_and_leaves_no_trace(folder, agent):
    before = folder.contents
    assert str(folder.path / FILES[agent]) in folder.init(agent)["changed"]
    assert folder.git("status", "--porcelain") == ""
    installed = folder.contents
    assert folder.init(agent)["changed"] == [] and folder.contents == installed
    folder.init(agent, "--remove")
    assert folder.contents == before
    assert folder.init(agent, "--remove")["changed"] == []


@pytest.mark.parametrize("form", JSON_FORMS)
@pytest.mark.parametrize("agent", ["claude", "gemini"])
def test_json_settings_keep_every_byte(folder, agent, form):
    folder.write(FILES[agent], JSON_FORMS[form])
    folder.init(agent)
    text = folder.read(FILES[agent])
    letters = iter(text)
    assert all(letter in letters for letter in JSON_FORMS[form])
    assert text.count("\r\n") in (0, text.count("\n"))
    assert "hook.py" in settings_in(text, "")["hooks"]["SessionEnd"][-1]["hooks"][0]["command"]
    folder.init(agent, "--remove")
    assert folder.read(FILES[agent]) == JSON_FORMS[form]


@pytest.mark.parametrize("text", [TOML, TOML.rstrip(), "\ufeff" + TOML.replace("\n", "\r\n"), TOML + "\n# End\n", ""])
def test_codex_settings_keep_every_byte(folder, text):
    folder.write(".codex/config.toml", text)
    folder.init("codex")
    installed = folder.read(".codex/config.toml")
    assert installed.startswith(text) and "takeback" in tomllib.loads(installed.lstrip("\ufeff"))["mcp_servers"]
    assert folder.init("codex")["changed"] == []
    folder.init("codex", "--remove")
    assert folder.read(".codex/config.toml") == text


def test_what_the_user_adds_later_stays(folder):
    folder.init("codex")
    settings = json.loads(folder.read(FILES["codex"]))
    settings["hooks"]["Stop"][0]["hooks"].append({"command": "bell"})
    folder.write(FILES["codex"], json.dumps(settings))
    folder.write(".codex/config.toml", folder.read(".codex/config.toml") + "\n# Theirs\n[tui]\nx = 1\n")
    folder.init("codex", "--remove")
    assert json.loads(folder.read(FILES["codex"])) == {"hooks": {"Stop": [{"hooks": [{"command": "bell"}]}]}}
    assert folder.read(".codex/config.toml").strip() == "# Theirs\n[tui]\nx = 1"


def test_another_installations_entries_are_replaced(folder, monkeypatch):
    (folder.user / ".claude.json").write_text('{"userID": "u", "projects": {}}')
    folder.init("claude")
    monkeypatch.setattr("sys.executable", "/new/python")
    folder.init("claude")
    hooks = json.loads(folder.read(FILES["claude"]))["hooks"]
    assert all(len(groups) == 1 and groups[0]["hooks"][0]["command"].startswith("/new/") for groups in hooks.values())
    servers = json.loads((folder.user / ".claude.json").read_text())["projects"][str(folder.path)]["mcpServers"]
    assert servers["takeback"]["command"] == "/new/python"
    folder.init("claude", "--remove")
    assert (folder.user / ".claude.json").read_text() == '{"userID": "u", "projects": {}}'


@pytest.mark.parametrize(
    ("agent", "name", "text", "why"),
    [
        ("claude", FILES["claude"], '{"a": ', "not valid JSON"),
        ("claude", FILES["claude"], '{"hooks": []}', "`hooks` that is not an object"),
        ("claude", "../user/.claude.json", "[]", "not a JSON object"),
        ("gemini", FILES["gemini"], '{"hooks": {"AfterTool": {}}}', "not a list"),
        ("gemini", FILES["gemini"], "{}".encode("utf-16"), "not UTF-8"),
        ("codex", ".codex/config.toml", "[a", "not valid TOML"),
        ("codex", ".codex/config.toml", "mcp_servers = {}", "cannot take"),
        ("opencode", FILES["opencode"], "mine", "not takeback's"),
    ],
)
def test_a_broken_file_is_refused_and_nothing_is_written(folder, agent, name, text, why):
    folder.write(name, text)
    before = folder.contents
    assert why in folder.init(agent, expect=1)["reason"]
    assert folder.contents == before


def test_a_tracked_file_is_never_changed(folder):
    folder.write(FILES["gemini"], "{}")
    folder.write("shared.json", "{}")
    folder.write(".codex/config.toml", TOML)
    folder.git("add", ".")
    (folder.path / ".claude").mkdir()
    (folder.path / FILES["claude"]).symlink_to("../shared.json")
    for agent in ("gemini", "claude"):
        assert "tracked by git" in folder.init(agent, expect=1)["reason"]
    assert "codex mcp add" in folder.init("codex")["warnings"][0]
    assert folder.git("diff") == ""


def test_codex_takes_hooks_from_its_other_file_if_one_is_tracked(folder):
    folder.write(FILES["codex"], json.dumps(THEIRS))
    folder.git("add", ".")
    before = folder.contents
    folder.init("codex")
    assert "hook.py" in tomllib.loads(folder.read(".codex/config.toml"))["hooks"]["Stop"][0]["hooks"][0]["command"]
    folder.init("codex", "--remove")
    assert folder.contents == before


def test_what_would_not_work_is_said(folder, monkeypatch):
    assert folder.init("cursor", expect=1)["code"] == "unknown_agent"
    assert CliRunner().invoke(cli, ["init", "--remove"]).exit_code == 2
    folder.write(".claude/settings.json", '{"disableAllHooks": true}')
    assert "switches hooks off" in folder.init("claude")["warnings"][0]
    folder.write(FILES["codex"], "\ufeff{}")
    assert "byte order mark" in folder.init("codex")["warnings"][0]
    monkeypatch.chdir(folder.user)
    assert "home folder" in folder.init("claude", expect=1)["reason"]


@pytest.mark.parametrize("seed", range(3))
def test_adding_and_removing_gives_any_document_back(seed):
    choose = random.Random(seed)

    def value(depth):
        if depth and choose.random() < 0.7:
            items = [value(depth - 1) for _ in range(choose.randrange(3))]
            return choose.choice([items, {f'k"{number}//': item for number, item in enumerate(items)}])
        return choose.choice([1.5, None, True, "}", ",]", "/* \\", "é"])

    for _ in range(100):
        document = {"a": value(3), "list": [value(2)] * choose.randrange(2)}
        text = json.dumps(document, indent=choose.choice([None, 0, 2, "\t"]))
        edited, new = JsonText(text, ""), value(2)
        edited.add(("list",), None, new)
        edited.add((), "b", new)
        assert json.loads(edited.text) == {**document, "list": [*document["list"], new], "b": new}
        edited.remove(("list", len(document["list"])))
        edited.remove(("b",))
        assert edited.text == text
