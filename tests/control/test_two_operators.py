"""Two people on one run, from the command line and from Python, and what they type in confidence."""

import asyncio
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from temporalio.converter import DataConverter

from support.harness.console_runs import QUESTION, lines_of, start_agent
from support.harness.project import Project
from takeback import Operator, TakebackError
from takeback.control.client.request_redaction import OutgoingRequest
from takeback.store.home import Home
from takeback.worker.connection.encryption import encrypted
from takeback.worker.connection.keys import KEY_VARIABLE, Keys


def signed_in_as(name, project):
    return Project(project.path, {**project.env, "LOGNAME": name})


def suggested(command, output):
    return shlex.split(re.search(rf"takeback ({command} .*?)(?:   |$| \[)", output, re.MULTILINE)[1])


def test_an_answer_from_the_command_line_goes_only_to_the_question_that_its_sender_saw(project):
    script = f"""case $launch in
      1) echo 'Keep the logs?'; exit {QUESTION};;
      2) await ask; echo 'Drop the database?'; exit {QUESTION};;
      3) echo 'It stays.';;
    esac"""
    dana, sam, kim, lee = (signed_in_as(name, project) for name in ("dana", "sam", "kim", "lee"))
    start_agent(dana, script)
    dana.status_when(lambda status: status["question"])
    for_the_first = suggested("message", sam.takeback("status").stdout)
    kim.status()
    dana.takeback("message", "Yes, keep them")
    assert kim.refusal("message", "Yes") == "stale_question", "it would have been queued"
    said = signed_in_as("max", project).takeback("message", "Yes", expect=1).stderr
    assert "dana has already answered" in said and "takeback message --if-question none TEXT" in said
    project.beside("ask").touch()
    assert dana.status_when(lambda status: status["question"])["messages"] == []

    assert lee.refusal("message", "Yes") == "stale_question", "they may have read the first on the page"
    said = sam.takeback("message", "Yes", expect=1).stderr
    assert "dana has already answered that question. The agent now asks: Drop the database?" in said
    assert sam.refusal(*["Yes" if word == "TEXT" else word for word in for_the_first]) == "stale_question"
    sam.takeback(*["No!\nNever." if word == "TEXT" else word for word in suggested("message", said)])
    dana.status_when(lambda status: status["agent"]["status"] == "finished")

    assert "Yes" not in lines_of(project.beside("prompts"))
    transcript = [line for line in dana.takeback("output").stdout.splitlines() if not line.startswith("?")]
    assert transcript == [
        *("> dana: Tidy the notes", "Keep the logs?"),
        *("> dana: Yes, keep them", "Drop the database?"),
        *("> sam: No!", "> Never.", "It stays."),
    ]
    log = dana.takeback("log").stdout
    assert re.search(r"a1 .*dana answered: Yes, keep them .*a2 .*sam answered: No! Never\. .*a3 ", log, re.DOTALL)


def test_retries_of_one_failure_are_one_attempt_and_every_screen_says_who_did_what(project):
    tally = project.beside("tally")
    (project / "takeback.toml").write_text("[supervision]\nmax_restarts = 0\n[recovery]\nmax_retries = 9\n")
    dana, kim, sam = (signed_in_as(name, project) for name in ("dana", "kim", "sam"))
    ended = sam.run(f"echo >> {tally}; exit 1", "--retry-safe", expect=1)
    assert dana.status()["failureId"] == kim.status()["failureId"]
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda each: each.json("retry", "--reason", "Flaky", expect=1), (dana, kim)))
    [first] = [name for name, reply in zip(("dana", "kim"), replies, strict=True) if reply["accepted"]]
    assert f"{first} has already retried that failure." in sam.takeback("retry", expect=1).stderr
    assert sam.refusal(*suggested("retry", ended.stderr)) == "stale_failure"
    assert tally.read_text() == "\n\n"
    assert sam.json("retry", expect=1)["accepted"], "the refusal has shown the new failure"

    sam.takeback("takeover", "--reason", "I will \x1b[2Jlook")
    for command in ("status", "log"):
        shown = dana.takeback(command).stdout
        assert f"{first} retried (reason: Flaky)" in shown and "sam took over (reason: I will \\x1b[2Jlook)" in shown
    assert "taken-over by sam" in dana.takeback("status").stdout
    assert re.search(r"execution.paused +human +by=sam ", dana.takeback("events").stdout)
    assert [each["by"] for each in dana.json("log")["requests"]] == [first, "sam", "sam"]


def test_a_forced_retry_is_refused_until_its_sender_has_looked_at_what_someone_elses_retry_did(project):
    (project / "takeback.toml").write_text("[supervision]\nmax_restarts = 0\n")
    dana = signed_in_as("dana", project)
    dana.run("exit 1", expect=1)
    forced = ("retry", "--force", "--reason", "Flaky")
    dana.takeback(*forced, expect=1)
    said = signed_in_as("sam", project).takeback(*forced, expect=1).stderr
    assert "dana has already retried" in said
    assert re.search(r"takeback retry --if-failure \S+ --force --reason REASON", said)
    for command in ("output", "log", "events"):
        reader = signed_in_as(f"reader-of-{command}", project)
        reader.takeback(command)
        assert reader.refusal("retry") == "unsafe", "it is about the newest failure"

    dana.takeback("rollback", "--yes", expect=None)
    assert "is kept" not in dana.takeback("close").stdout + dana.takeback("redo", expect=1).stderr
    assert not re.search(r"Open items|\(retry is", dana.takeback("status").stdout)


async def test_the_agent_gets_secrets_as_typed_and_takeback_writes_none_to_the_history(project, client, tmp_path):
    project.env["SHOP_TOKEN"] = "known-only-by-value"
    run = await asyncio.to_thread(start_agent, project, "await go")
    handle = client.get_workflow_handle(run)
    here = Operator(client, home=project.home)
    elsewhere = Operator(client, home=tmp_path / "another home")
    long_message = f"Use password=from-the-cli\r\n\t{'and so on ' * 100}as you know: far-past-the-preview"
    await asyncio.to_thread(project.takeback, "message", long_message, "--reason", "It is known-only-by-value")
    await here.request(run, "message", {"text": "Try known-only-by-value", "by": "token=in-a-name"})
    await handle.signal("recovery.message", {"text": "Then password=from-a-signal"})
    await elsewhere.request(run, "message", {"text": "From afar\nwith nothing to hide"})
    await here.request(run, "checkpoint", {"label": "password=in-a-label"})
    for operator, command, fields, code in [
        (elsewhere, "message", {"text": "password=from-afar"}, "secret_in_message"),
        (here, "message", {"text": "password=too-late", "ifQuestion": "run:1"}, "stale_question"),
        (here, "message", {"txet": "password=misspelt"}, "malformed"),
        (here, "hand_back", {"result": {"login": [{"password": "in-a-result"}]}}, "not_taken_over"),
    ]:
        with pytest.raises(TakebackError) as refusal:
            await operator.request(run, command, fields)
        assert refusal.value.code == code
    assert not (tmp_path / "another home").exists()

    folder = project.home / "store" / "runs" / (await handle.query("takeback.state"))["setup"]["key"]
    kept = set((folder / "messages").iterdir())
    assert len(kept) == 2, "a refused message leaves nothing"
    await here.request(run, "message", {"text": "Last, password=gets-lost"})
    [newest] = set((folder / "messages").iterdir()) - kept
    newest.unlink()
    project.beside("go").touch()
    status = await asyncio.to_thread(
        project.status_when, lambda status: status["agent"]["status"] == "finished" and not status["messages"]
    )

    prompts = project.beside("prompts").read_bytes().decode()
    as_typed = [
        long_message,
        "Try known-only-by-value",
        "Then password=from-a-signal",
        "From afar\nwith nothing to hide",
    ]
    assert all(f"{text}\n" in prompts for text in as_typed) and "[redacted]" not in prompts
    assert "has lost this message" in prompts and "Send it again: Last, password=[redacted]" in status["notices"][-1]
    history = [event.SerializeToString() for event in (await handle.fetch_history()).events]
    secrets = ["from-the-cli", "far-past-the-preview", "known-only-by-value", "in-a-name", "in-a-label", "from-afar"]
    secrets += ["too-late", "misspelt", "in-a-result", "gets-lost"]
    assert [secret for secret in secrets if any(secret.encode() in event for event in history)] == []
    assert sum(b"from-a-signal" in event for event in history) == 1, "the signal itself"
    shutil.rmtree(folder / "messages")
    left = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert b"from-the-cli" not in left and b"from-a-signal" not in left


async def test_from_another_machine_a_secret_is_sent_only_under_takebacks_encryption(tmp_path):
    keys = Keys.configured({KEY_VARIABLE: "a" * 43})
    codec = encrypted(DataConverter.default, keys).payload_codec
    fields = {"text": "password=hunter2"}
    status = {"agent": {"name": "coder"}}
    assert await OutgoingRequest("message", fields, Home(tmp_path), codec).payload(status) == fields
    reads_only = encrypted(DataConverter.default, Keys(keys.by_id)).payload_codec
    with pytest.raises(TakebackError, match="seems to hold a secret"):
        await OutgoingRequest("message", fields, Home(tmp_path), reads_only).payload(status)
    to_a_command = await OutgoingRequest("message", fields, Home(tmp_path), None).payload({"agent": {}})
    assert to_a_command == {"text": "password=[redacted]"}, "it will be refused, but only once it is in the history"
