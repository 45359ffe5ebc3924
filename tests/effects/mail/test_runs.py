"""Mail in real runs: the workflow's timer, the worker and the command line."""

import os
import sys

import pytest

from support.harness.project import kill, until
from support.servers.smtp import PASSWORD, USERNAME, make_smtp_server, smtp_server  # noqa: F401

# ruff: noqa: F811

PROGRAM = """
import sys
from email.message import EmailMessage
from takeback.effects import mail

for word in sys.argv[1:]:
    subject, _, hold = word.partition(":")
    if not hold:
        open(word).read()
        continue
    message = EmailMessage()
    message["To"], message["Subject"] = "ann@b.test", subject
    message.set_content("Hello.")
    mail.send(message, hold=hold)
"""


def run(project, policy, *words, flags=()):
    """Each word is SUBJECT:HOLD, or a pipe to wait for."""
    project.beside("policy.toml").write_text(policy)
    flags = ("--policy", project.beside("policy.toml"), *flags)
    project.takeback("run", *flags, "--", sys.executable, "-c", PROGRAM, *words, env={"SHOP_PASS": PASSWORD})


def mails(status):
    return {action["label"].partition(": ")[2]: action for action in status["actions"] if action["kind"] == "mail"}


async def test_the_timer_sends_one_an_undo_stops_one_and_closing_sends_the_last(project, make_smtp_server, client):
    smtp_server = make_smtp_server(login=(USERNAME, PASSWORD))
    policy = smtp_server.table(f'username = "{USERNAME}"', 'password = "${SHOP_PASS}"')
    run(project, policy, "soon:1s", "lost:1h", "last:1h", "undone:1h")
    assert "+Subject: undone" in project.takeback("diff").stdout
    assert "It never left." in project.takeback("undo").stdout
    soon = mails(project.status_when(lambda status: mails(status)["soon"]["summary"].startswith("Sent at")))["soon"]
    assert "It was sent at" in project.takeback("undo", "--action", soon["id"], "--force", expect=3).stdout
    assert smtp_server.subjects == ["soon"]

    smtp_server.verdicts = ["451 Try later"]
    [previewed] = project.json("close", "--dry-run")["runs"]
    assert [each["label"].partition(": ")[2] for each in previewed["onClose"]["held"]] == ["lost", "last"]
    closed = project.takeback("close", expect=3).stdout
    assert "It sends 2 held mails at once" in closed and "takeback export --run" in closed
    assert "a3: It could not be delivered" in closed and "a4: Sent at" in closed
    assert "451 Try later" in project.takeback("status").stdout
    assert smtp_server.subjects == ["soon", "last"]
    history = await client.get_workflow_handle(project.status()["runId"]).fetch_history()
    assert not any(PASSWORD.encode() in event.SerializeToString() for event in history.events)


def test_a_takeover_holds_a_mail_that_falls_due(project, smtp_server):
    # The second waits for the first, so the takeover comes before it whatever the timing.
    smtp_server.answering.clear()
    os.mkfifo(pipe := project.beside("pipe"))
    run(project, smtp_server.table(), "first:0s", "second:0s", pipe, flags=["--detach"])
    until(lambda: smtp_server.envelopes)
    project.takeback("takeover")
    smtp_server.answering.set()
    project.status_when(lambda status: status["state"] == "taken-over" and "Sent" in mails(status)["first"]["summary"])
    project.takeback("checkpoint", expect=None)
    assert smtp_server.subjects == ["first"]
    project.takeback("hand-back")
    until(lambda: smtp_server.subjects == ["first", "second"])
    project.takeback("cancel")


@pytest.mark.long
def test_a_worker_killed_in_the_middle_of_a_send_sends_nothing_twice_and_a_person_is_told(lone_project, smtp_server):
    project, paged = lone_project, lone_project.beside("paged")
    smtp_server.answering.clear()
    run(project, f'{smtp_server.table()}[notify]\ncommand = ["sh", "-c", "cat >> {paged}"]\n', "cut:0s", "later:1s")
    until(lambda: smtp_server.envelopes)
    kill(project.json("up")["pids"]["worker"])
    smtp_server.answering.set()
    project.takeback("up")

    status = project.status_when(lambda status: mails(status)["later"]["summary"].startswith("Sent at"))
    assert status["openItems"] == ["a2"] and "Stuck: a2" in project.wait_for(paged)
    assert "is not known" in project.takeback("rollback", "--yes", "--force", expect=3).stdout
    assert smtp_server.subjects == ["cut", "later"]
