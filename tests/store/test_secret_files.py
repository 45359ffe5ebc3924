"""The values that are known to be a run's secrets, and what a viewer sees of files."""

import base64
import os
from dataclasses import replace

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from support.generators.secrets import leaked, secret
from support.in_process.gc_runs import GcRun
from takeback import TakebackError
from takeback.contract.policy.settings import AgentSettings, NotifySettings, ProviderSettings
from takeback.control.console import output
from takeback.control.console.redactor import RunRedactor
from takeback.control.console.tokens import ConsoleUser
from takeback.control.console.viewer_redaction import redacting_route
from takeback.effects.files.patch import patches
from takeback.effects.sql.postgres.describe import _without_secrets
from takeback.store.blobs.store import Blobs
from takeback.store.closing import close_in_store
from takeback.store.home import Home
from takeback.store.runs.closed_marker import note_closed
from takeback.store.runs.stored_run import AgentJob, RunSpec, StoredRun
from takeback.store.secrets import files
from takeback.store.secrets.digests import SecretDigests
from takeback.store.secrets.files import is_secret_file, secrets_in_file, secrets_on_disk
from takeback.store.secrets.vault import Vault
from takeback.store.snapshots.chunks import file_entry
from takeback.store.snapshots.trees import Change

VALUE = secret("value")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TAKEBACK_HOME", str(tmp_path / "home"))
    return Home.locate()


def test_files_are_told_by_their_paths():
    secret_ones = (
        ".env .env.local .ENV app/.env.production prod.env .envrc .netrc .npmrc .pypirc .pgpass .git-credentials "
        "id_rsa tls/server.key a.pem a.p12 prod.tfvars terraform.tfstate credentials.json config/secrets.yml "
        "client_secret_12.json /home/ada/.aws/config secrets/db .docker/config.json .kube/config service-account.json "
        "db_password.txt env.backup config/env.production app.env.local"
    )
    others = "README.md environment.yml env.py secrets.py src/credentials/store.go id_rsa.pub keys.c tokenizer.json"
    assert [path for path in secret_ones.split() if not is_secret_file(path)] == []
    assert [path for path in others.split() if is_secret_file(path)] == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "PORT=8080\nNODE_ENV=production\nDB_HOST=db.internal\nANYTHING={}\n"),
        (".env", "QUEUE_CONNECTION=database\nCACHE_STORE=memcached\nDB_CONNECTION={}\n"),
        (".env", "DJANGO_SETTINGS_MODULE=app.settings\nALLOWED_HOSTS=shop.example.com,localhost\nA_STORE={}\n"),
        (".env", "export ANYTHING='{}' # mine\r\n"),
        (".env", 'not a setting\nANYTHING="\n{}\n"\n'),
        (".env", "# OLD={}\nNEW_PASS=\n"),
        (".env", "URL=postgres://ada:{}@db/shop\n"),
        (".env.example", "GREETING=hello-there\nAPI_KEY={}\n"),
        ("secrets.yml", "stripe:\n  live: {}\n"),
        ("credentials.json", '{{"type": "service_account", "nested": [{{"anything": "{}"}}]}}'),
        ("prod.tfvars", 'anything = "{}"\n'),
        (".netrc", "machine a\n  login ada\n  password {}\n"),
        (".pgpass", "db:5432:shop:ada:{}\n"),
        (".npmrc", "//registry.npmjs.org/:_authToken={}\n"),
        ("master.key", "{}\n"),
        ("id_rsa", "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----\n"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_file_gives_its_secrets_and_not_its_plain_values(name, text, encoding):
    assert secrets_in_file(name, text.format(VALUE).encode(encoding)) == {VALUE}


def test_reading_a_workspace_is_bounded_and_opens_only_regular_files(tmp_path):
    workspace = tmp_path / "workspace"
    (workspace / "many").mkdir(parents=True)
    os.mkfifo(workspace / ".env.fifo")
    (tmp_path / "shared").write_text(f"A={secret('linked')}\n")
    (workspace / ".env").symlink_to(tmp_path / "shared")
    (workspace / ".env.broken").symlink_to("nowhere")
    (workspace / "loop").symlink_to(".")
    with (workspace / ".env.huge").open("w") as file:
        file.write(f"A={secret('huge')}\n" + "\n" * files.MOST_BYTES)
        file.truncate(1 << 36)
    (workspace / "secrets.json").write_text("[" * 100_000)
    for number in range(2 * files.MOST_FILES):
        (workspace / "many" / f"{number}.key").write_text(secret(number))
    found = secrets_on_disk(str(workspace))
    assert {secret("linked"), secret("huge")} <= found
    assert len(found) < files.MOST_FILES


def test_what_a_run_was_given_stays_hidden_after_it_has_forgotten_it(home, tmp_path):
    places = ("variable", "url", "agent", "referred", "provider", "argument", "hook4567890123", "task", "vault", "mail")
    variable, url, agent, referred, provider, argument, hook, task, vault, mail = values = list(map(secret, places))
    settings = AgentSettings(
        env={"GATEWAY": agent, "HEADER": "Key ${MINE}", "MY_MODEL": "big-model-4"},
        providers={"other": ProviderSettings(args=["--api-key", argument], env={"LOGIN": provider})},
    )
    spec = RunSpec(
        run_id="run",
        label="label",
        workspace=str(tmp_path / "gone"),
        environment={
            "DB_PASS": variable,
            "DB": f"mysql://a:{url}@db",
            "MINE": referred,
            "M": mail,
            "EDITOR": "nano-7.2",
        },
        notify=NotifySettings(webhook=f"https://chat.test/{hook}"),
        job=AgentJob("mine", f"Log in with password={task}.", [], {"mine": settings}),
        effects={"mail": {"password": "${M}"}},
    )
    run = StoredRun.create(home, spec)
    Vault(run.folder, {}).conceal(vault)
    text = " ".join([*values, base64.b64encode(agent.encode()).decode(), "big-model-4 nano-7.2"])
    expected = "[redacted] " * (len(values) + 1) + "big-model-4 nano-7.2"
    assert RunRedactor.of(run).text(text) == expected

    Vault(run.folder, {}).empty()
    run.replace_spec(spec)
    close_in_store(run)
    run = StoredRun(home, run.key)
    run.replace_spec(replace(run.spec, job=None))
    assert leaked("".join(path.read_text() for path in run.folder.glob("*.json"))) == []
    assert RunRedactor.of(run).text(text) == expected


def test_the_output_of_a_run_that_was_closed_without_digests_is_for_operators_only(home, tmp_path):
    run = StoredRun.create(home, RunSpec("run", "label", str(tmp_path / "gone")))
    run.output.write_text("words\n")
    note_closed(run.folder)
    status = {"agent": {"leftovers": []}}
    assert output.page_for(run, status, False, None, None)["text"] == "words\n"
    with pytest.raises(TakebackError, match="only an operator"):
        output.page_for(run, status, True, None, None)


def viewers_patch(home, name, old, new):
    with Blobs(home) as blobs:
        change = Change(*(file_entry([text.encode()], 0o644, blobs.put) for text in (old, new)))
        blobs.commit()
        (patch,) = patches(blobs, [(f"/secrets/{name}", change)], "/secrets", RunRedactor().text)
    return patch


def test_a_secret_file_shows_its_name_only(home):
    patch = viewers_patch(home, ".env", "A=1\n", "A=2\n")
    assert (patch.path, patch.lines, patch.added, patch.removed) == (".env", [], 0, 0)


def test_a_secret_file_that_was_renamed_shows_none_of_its_lines_also_when_the_run_has_closed(home, tmp_path):
    lines = f"PIN=4711\nexport DB_USER=ada\r\nDB_HOST=db.internal\nANYTHING={VALUE}\n"
    work = GcRun(home, tmp_path / "work", {".env": lines.encode()})
    work.act({".env": None, "local.vars": f"{lines}EXTRA=1\n".encode()})
    text = f"{lines}EXTRA=1\nada pings db.internal with PIN=47112"
    shown = "[redacted]\n[redacted]\r\n[redacted]\nANYTHING=[redacted]\nEXTRA=1\nada pings db.internal with PIN=47112"
    assert RunRedactor.of(work.run).text(text) == shown
    close_in_store(work.run)
    assert RunRedactor([], SecretDigests(work.run.folder)).text(text) == shown


def test_a_hunk_in_the_middle_of_a_secret_is_hidden_and_the_rest_of_the_diff_is_kept(home):
    block = "".join(f"  line{number}\n" for number in range(9))
    old = f"password: |\n{block}port: 1\ntoken: old1\nlast"
    patch = viewers_patch(
        home, "app.yml", old, old.replace("line7", "other").replace(": 1\ntoken: old", ": 2\ntoken: new")
    )
    assert patch.lines[2:] == [
        "@@ -6,8 +6,8 @@",
        *[" [redacted]"] * 3,
        *("-[redacted]", "+[redacted]", " [redacted]"),
        *("-port: 1", "-token: [redacted]", "+port: 2", "+token: [redacted]"),
        *(" last", "\\ No newline at end of file"),
    ]


@pytest.mark.parametrize(
    "token",
    [
        "0123456789abcdef" * 2 + "-us12",
        "sq0csp-" + "aB3" * 14 + "x",
        "M" + "aB3" * 8 + ".aB3aB3." + "aB3" * 9,
        "aB3+" * 16,
    ],
)
def test_tokens_with_no_name_beside_them_are_hidden_from_a_viewer(token):
    for padding in ("", "word " * 203, "word " * 409):
        assert RunRedactor().text(f"{padding}\n{token}\n") == f"{padding}\n[redacted]\n"


def test_a_reply_is_redacted_at_any_depth_and_keeps_the_words_that_the_page_acts_on():
    reply = {"state": "escalated", "later": [{"on": f"it {VALUE}", "apiKey": "x", VALUE: 1}], "label": "escalated"}
    assert RunRedactor([VALUE, "escalated"]).json(reply) == {
        "state": "escalated",
        "later": [{"on": "it [redacted]", "apiKey": "[redacted]", "[redacted]": 1}],
        "label": "[redacted]",
    }


def test_a_row_of_postgresql_is_shown_without_its_secret_columns():
    columns = ["id", "note", "api_token", "key", "value"]
    row = f'(1,"a, ""b""",{VALUE},smtp_password,"{VALUE} x")'
    assert _without_secrets(row, columns) == '(1,"a, ""b""",[redacted],smtp_password,[redacted])'
    assert _without_secrets("(1,,,theme,dark)", columns) == "(1,,,theme,dark)"


def test_a_route_that_knows_nothing_of_viewers_is_redacted_for_them():
    async def redactor_for(run):
        return RunRedactor([VALUE])

    async def with_person(scope, receive, send):
        await app(
            {**scope, "console_user": ConsoleUser("vera", scope["query_string"].decode().partition("=")[2])},
            receive,
            send,
        )

    app = FastAPI()
    app.router.route_class = redacting_route(redactor_for)
    app.get("/new")(lambda: {"anything": [VALUE]})
    client = TestClient(with_person)
    assert client.get("/new?role=viewer").json() == {"anything": ["[redacted]"]}
    assert client.get("/new?role=operator").json() == {"anything": [VALUE]}
