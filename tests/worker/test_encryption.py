import base64
import gzip
import json
import os
import re
import subprocess

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.exceptions import ApplicationError

from support.harness.foreground_worker import in_own_namespace, namespace, with_own_namespace
from support.harness.plugin_worker import PluginWorker, chain, eventually, replay
from support.harness.project import until
from takeback import RecoveryPlugin, TakebackError
from takeback.contract import names
from takeback.control.client.operator import Operator
from takeback.worker.connection.encryption import Encryption, encrypted
from takeback.worker.connection.keys import FILE_VARIABLE, KEY_VARIABLE, Keys

OLD, NEW = (base64.b64encode(bytes([byte]) * 32).decode() for byte in (251, 2))
AS_STORED = ("--output", "json", "--no-json-shorthand-payloads")


def keys(text):
    return Keys.configured({KEY_VARIABLE: text})


async def test_a_payload_needs_its_key_and_must_be_as_it_was_written():
    plain = Payload(metadata={"encoding": b"json/plain"}, data=b'"secret"')
    first, second = await Encryption(keys(OLD)).encode([plain, plain])
    assert first.data != second.data and b"secret" not in first.SerializeToString()
    assert await Encryption(keys(f"{NEW},{OLD}")).decode([first, plain]) == [plain, plain]
    assert await Encryption(keys(f"plain,{OLD}")).encode([plain]) == [plain]
    second.data = second.data[:-1] + bytes([second.data[-1] ^ 1])
    short = Payload(metadata=first.metadata, data=b"x")
    for text, payload, code in (
        (NEW, first, "wrong_key"),
        ("", first, "missing_key"),
        (OLD, second, "damaged_payload"),
        (OLD, short, "damaged_payload"),
    ):
        with pytest.raises(TakebackError) as refused:
            await Encryption(keys(text)).decode([payload])
        assert refused.value.code == code


def test_keys_are_read_as_people_write_them_and_never_quoted(tmp_path):
    file = tmp_path / "keys"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        url_safe = OLD.replace("+", "-").replace("/", "_").rstrip("=")
        file.write_bytes(f"# né\r\n{NEW}  # the new one\r\n\r\n{url_safe}".encode(encoding))
        assert Keys.configured({FILE_VARIABLE: str(file)}) == keys(f"{NEW}, {OLD}")
    file.write_text("# nothing\n")
    for environment in (
        *({KEY_VARIABLE: text} for text in (OLD[:-3], OLD + "AAAA", f"{OLD},plain", "é" * 44, " ")),
        *({FILE_VARIABLE: str(path)} for path in (file, tmp_path, tmp_path / "missing")),
        {FILE_VARIABLE: str(file), KEY_VARIABLE: OLD},
    ):
        with pytest.raises(TakebackError) as refused:
            Keys.configured(environment)
        assert refused.value.code == "bad_key" and OLD[:8] not in refused.value.reason
    assert "xfb" not in repr(keys(OLD))


async def test_another_codec_works_inside_and_failures_are_hidden_again_when_passed_on():
    class Zipping(PayloadCodec):
        async def encode(self, payloads):
            return [Payload(data=gzip.compress(each.SerializeToString())) for each in payloads]

        async def decode(self, payloads):
            return [Payload.FromString(gzip.decompress(each.data)) for each in payloads]

    converter = encrypted(DataConverter(payload_codec=Zipping()), keys(OLD))
    [payload] = await converter.encode(["a" * 10_000])
    assert len(payload.data) < 1000 and await converter.decode([payload]) == ["a" * 10_000]
    error = ApplicationError("outer secret")
    error.__cause__ = KeyError("inner secret")
    for _ in range(2):
        await converter.encode_failure(error, failure := Failure())
        assert b"secret" not in failure.SerializeToString()
        error = await converter.decode_failure(failure)
        assert (error.message, error.cause.message) == ("outer secret", "'inner secret'")
    await converter.encode_failure(RuntimeError("takeback: the run is moving. Ask again."), failure := Failure())
    assert "moving" in failure.message


async def test_a_plugins_history_holds_nothing_in_the_clear(shared_server, temporal_cli, monkeypatch):
    # In the shared namespace, a run that the other tests cannot read would stop their lists.
    own = namespace(temporal_cli, shared_server["address"])
    client = await Client.connect(shared_server["address"], namespace=own)
    monkeypatch.setenv(KEY_VARIABLE, OLD)
    with pytest.raises(TakebackError, match="Give RecoveryPlugin to the client"):
        PluginWorker(client).worker()
    plugin_worker = PluginWorker(
        await Client.connect(shared_server["address"], namespace=own, plugins=[RecoveryPlugin()])
    )
    plugin_worker.world.fail("book private-b")
    async with plugin_worker.worker(plugin=False):
        run = await plugin_worker.start("Trip", "book private-a", "continue", "book private-b")
        assert "cannot book private-b" in (await run.held())["failure"]["message"]
        await client.get_workflow_handle(run.id).signal("recovery.rollback", {"reason": "plain"})
        await run.when(lambda status: status["state"] == "restored")
        assert plugin_worker.world.booked == []
        histories = await chain(client, run.id)
    for history in histories:
        assert not any(b"private" in event.SerializeToString() for event in history.events)
        await replay(history)


@pytest.mark.long
async def test_a_worker_without_the_key_decides_nothing_about_an_encrypted_request(
    unstarted_worker, shared_server, monkeypatch
):
    plugin_worker, converter = unstarted_worker, encrypted(DataConverter.default, keys(OLD))
    keyed = await Client.connect(shared_server["address"], data_converter=converter)
    async with plugin_worker.worker():
        run = await plugin_worker.start("Trip", "book a", "wait never")
        await run.when(lambda status: status["actions"] and status["actions"][0]["outcome"] == "ok")
        await keyed.get_workflow_handle(run.id).signal("recovery.rollback", {"reason": "encrypted"})

        async def has_failed():
            return "this worker has no key" in (await run.handle.fetch_history()).to_json()

        await eventually(has_failed)
    monkeypatch.setenv(KEY_VARIABLE, OLD)
    plugin_worker.client = keyed
    async with plugin_worker.worker():
        await eventually(lambda: plugin_worker.world.booked == [])


@pytest.mark.long
def test_a_worker_does_not_join_a_namespace_whose_runs_it_cannot_read(lone_project, shared_server):
    project = with_own_namespace(lone_project, shared_server)
    project.run("echo x > made", env={KEY_VARIABLE: OLD})
    elsewhere = {"TAKEBACK_HOME": str(project.beside("elsewhere"))}
    until(lambda: project.takeback("ls", env=elsewhere, expect=None).returncode)
    assert project.refusal("worker", env=elsewhere) == "missing_key"
    assert project.refusal("worker", env={**elsewhere, KEY_VARIABLE: NEW}) == "wrong_key"
    assert not list(project.beside("elsewhere").glob("services/*.json"))


@pytest.mark.long
def test_encryption_is_switched_on_and_rotated_beside_open_runs(lone_project):
    project, file = lone_project, lone_project.beside("keys")

    def temporal(*arguments):
        command = [project.env["TAKEBACK_TEMPORAL_CLI"], "--address", address, "workflow", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True, env=project.env).stdout

    def key_ids(run_id):
        found = re.findall(r'"encryption-key-id": *"([^"]+)"', temporal("show", "-w", run_id, *AS_STORED))
        return {base64.b64decode(id).decode() for id in found}

    address = project.json("up")["address"]
    project.run("echo x > before", "--id", "plain")
    file.write_text(OLD)
    project.env[FILE_VARIABLE] = "../keys"
    project.run("echo x > private-name; echo private-words >&2; exit 1", "--id", "old", expect=1)
    assert key_ids("old") == {keys(OLD).writing} and key_ids("plain") == set()
    worker = project.json("up")["pids"]["worker"]

    for text, code in ((NEW, "wrong_key"), ("nonsense", "bad_key"), (None, "missing_key")):
        wrong = {FILE_VARIABLE: "", KEY_VARIABLE: text or ""}
        assert project.refusal("rollback", "--yes", env=wrong) == code
        assert project.refusal("worker", env=wrong) == code
        elsewhere = {**wrong, "TAKEBACK_HOME": str(project.beside("elsewhere")), "TEMPORAL_ADDRESS": address}
        assert project.refusal("ls", env=elsewhere) == code
    assert project.json("up")["pids"]["worker"] == worker

    file.write_text(f"{NEW}\n{OLD}\n")
    project.takeback("up")
    temporal("signal", "-w", "old", "--name", "recovery.rollback", "--input", json.dumps({"reason": "by hand"}))
    until(lambda: not (project / "private-name").exists())
    project.status_when(lambda status: status["state"] == "restored")
    assert key_ids("old") == {keys(OLD).writing, keys(NEW).writing}
    project.takeback("rollback", "--yes", "--run", "plain")
    assert os.listdir(project) == []
    assert len(project.json("ls")) == 2

    file.write_text(NEW)  # Too early.
    project.takeback("up")
    assert keys(OLD).writing in project.json("status", expect=1)["reason"]
    file.write_text(f"{NEW}\n{OLD}\n")
    assert project.status()["state"] == "restored"

    project.takeback("down")
    stored = b"".join(path.read_bytes() for path in project.home.glob("services/temporal.db*"))
    assert b"echo x > before" in stored or b"echo x \\u003e before" in stored
    assert b"private-" not in stored


async def test_a_list_names_the_runs_that_it_cannot_decrypt_and_has_the_others(client):
    client = await in_own_namespace(client)

    def with_keys(text):
        converter = DataConverter(payload_codec=Encryption(keys(text)))
        return Client(client.service_client, namespace=client.namespace, data_converter=converter)

    queue = os.urandom(8).hex()
    start = {"task_queue": queue, "memo": {names.LABEL_MEMO: "An order"}}
    plain = await client.start_workflow(names.RUN_WORKFLOW, id=f"plain-{queue}", **start)
    secret = await with_keys(OLD).start_workflow(names.RUN_WORKFLOW, id=f"secret-{queue}", **start)
    operator, query, unreadable = Operator(with_keys("")), f"TaskQueue = '{queue}'", {}

    async def both_are_seen():
        return (runs := await operator.runs(query, unreadable=unreadable)) and unreadable and runs

    try:
        assert [run["runId"] for run in await eventually(both_are_seen)] == [plain.id]
        assert {id: error.code for id, error in unreadable.items()} == {secret.id: "missing_key"}
        with pytest.raises(TakebackError):  # A request to many runs must not pass over one unsaid.
            await operator.runs(query)
    finally:
        await plain.terminate()
        await secret.terminate()
