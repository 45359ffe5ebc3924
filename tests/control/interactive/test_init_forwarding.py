"""`takeback init` has agents pass on the variables that takeback needs, by name alone."""

import json
import os
import sys
import tomllib

import pytest
from click.testing import CliRunner

from takeback.control.cli.main import cli
from takeback.control.interactive.install.forwarded_variables import drop_unset
from takeback.supervision.attached import hook

SECRETS = {
    "TEMPORAL_API_KEY": "value-of-the-api-key",
    "TEMPORAL_TLS_CLIENT_CERT_DATA": "value-of-the-certificate",
    "TEMPORAL_GRPC_META_X_TOKEN": "value-of-a-header",
    "TAKEBACK_ENCRYPTION_KEY": "value-of-the-encryption-key",
    "TAKEBACK_STORE_KEY": "value-of-the-store-key",
    "AWS_SECRET_ACCESS_KEY": "value-of-the-bucket-key",
    "OTEL_EXPORTER_OTLP_HEADERS": "value-of-the-collector-key",
    "SHOP_TOKEN": "value-of-the-shop-token",
    "SMTP_PASSWORD": "value-of-the-mail-password",
}
OWN_POLICY = '[http.credentials]\nSHOP_TOKEN = "shop.test"\n[mail]\npassword = "${SMTP_PASSWORD}"\n'
SERVER = {"command": sys.executable, "args": ["-P", "-m", "takeback.control.cli", "mcp"]}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "user/takeback").mkdir(parents=True)
    (tmp_path / "user/takeback/takeback.toml").write_text(OWN_POLICY)
    places = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "CODEX_HOME", "GEMINI_CLI_HOME"), str(tmp_path / "user"))
    for name, value in {**SECRETS, **places, "TAKEBACK_HOME": str(tmp_path / "home"), "OTHER_TOKEN": "x"}.items():
        monkeypatch.setenv(name, value)
    for name in (".gemini", ".codex"):
        (tmp_path / "project" / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def init(agent, *flags):
    result = CliRunner().invoke(cli, ["init", "--json", "--agent", agent, *flags])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["changed"]


def gemini_settings_of_0_3(**variables):
    command = f"{sys.executable} -I -S {hook.__file__} /home /project gemini BeforeTool"
    hooks = {"BeforeTool": [{"hooks": [{"name": "takeback", "type": "command", "command": command}]}]}
    return json.dumps({"theme": "mine", "hooks": hooks, "mcpServers": {"takeback": {**SERVER, "env": variables}}})


def test_geminis_settings_are_upgraded_with_references_and_keep_the_users_values(folder, monkeypatch):
    path = folder / ".gemini/settings.json"
    path.write_text(gemini_settings_of_0_3(TEMPORAL_ADDRESS="mine:7233", DATABASE_URL="$DATABASE_URL"))
    assert init("gemini") and "value-of" not in path.read_text() and "OTHER_TOKEN" not in path.read_text()
    settings = json.loads(path.read_text())
    server = settings["mcpServers"]["takeback"]["env"]
    hooks = [each["env"] for groups in settings["hooks"].values() for group in groups for each in group["hooks"]]
    assert len(hooks) == 5
    for variables in (server, *hooks):
        assert [variables[name] for name in SECRETS] == [f"${{{name}}}" for name in SECRETS]
    assert (server["TEMPORAL_ADDRESS"], server["DATABASE_URL"]) == ("mine:7233", "$DATABASE_URL")
    monkeypatch.delenv("TEMPORAL_GRPC_META_X_TOKEN")
    assert init("gemini") == []
    assert init("gemini", "--remove") and json.loads(path.read_text()) == {"theme": "mine"}


def test_geminis_settings_of_0_3_are_removed(folder):
    path = folder / ".gemini/settings.json"
    path.write_text(gemini_settings_of_0_3())
    assert init("gemini", "--remove") and json.loads(path.read_text()) == {"theme": "mine"}


def test_codexs_list_is_extended_and_keeps_what_the_user_has_added(folder):
    path = folder / ".codex/config.toml"
    keys = {**SERVER, "env_vars": ["TEMPORAL_API_KEY", "DATABASE_URL"], "startup_timeout_sec": 90}
    table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    path.write_text(f'model = "m"\n\n[mcp_servers.takeback]\n{table}[mcp_servers.takeback.env]\n"A.B" = "c"\n')
    assert init("codex") and "value-of" not in path.read_text()
    server = tomllib.loads(path.read_text())["mcp_servers"]["takeback"]
    assert {*SECRETS, "DATABASE_URL"} <= set(server["env_vars"])
    assert (server["startup_timeout_sec"], server["env"]["A.B"]) == (90, "c")
    path.write_text(path.read_text().replace("= 90", "= 90  # Mine"))
    assert init("codex") == []
    assert init("codex", "--remove") and tomllib.loads(path.read_text()) == {"model": "m"}


def test_a_reference_to_an_unset_variable_leaves_it_unset(folder, monkeypatch):
    for name in ("AWS_PROFILE", "SHOP_TOKEN", "PAGER"):
        monkeypatch.setenv(name, "")
    drop_unset()
    assert os.environ.keys() & {"AWS_PROFILE", "SHOP_TOKEN", "PAGER", "SMTP_PASSWORD"} == {"PAGER", "SMTP_PASSWORD"}
