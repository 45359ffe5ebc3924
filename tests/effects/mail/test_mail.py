"""Mail against a real SMTP server, moved by the worker's code with no Temporal."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.mime.text import MIMEText

import pytest

from support.harness.project import until
from support.in_process.effect_run import EffectRun
from support.servers.smtp import PASSWORD, USERNAME, certified, make_smtp_server, new_mail, smtp_server  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.contract.policy.loading import PolicyFile, combine
from takeback.effects import mail
from takeback.effects.base.recorder import OpenEffect, RunRecorder
from takeback.effects.mail import capacity, outbox, smtp
from takeback.effects.revert import reverter

# ruff: noqa: F811

LOGIN = (f'username = "{USERNAME}"', 'password = "${SHOP_PASS}"')


def queued(folder, table, *messages, env=None, **options):
    effect_run = EffectRun(folder, table, env)
    with effect_run.recording():
        for message in messages or [new_mail()]:
            mail.send(message, **options)
    return effect_run


def deliver(effect_run, stored=None):
    worker = RunRecorder(effect_run.run)
    return reverter.deliver(worker, reverter.load_when_ended(worker, (stored or effect_run.effects[0]).ref, 0))


def refusal(folder, table, message=None, **options):
    effect_run = EffectRun(folder, table)
    with effect_run.recording(), pytest.raises(TakebackError) as caught:
        mail.send(new_mail() if message is None else message, **options)
    assert not effect_run.effects
    return caught.value.reason


def settings(*tables):
    return combine([PolicyFile("p.toml", table.encode(), trusted=True) for table in tables])


def test_a_mail_that_is_undone_in_its_window_never_leaves(tmp_path, smtp_server):
    effect_run = queued(tmp_path, smtp_server.table())
    [stored] = effect_run.effects
    assert "Withdraw the mail to ann@b.test for good" in effect_run.preview()[0].will[0]
    assert effect_run.rollback() == []
    assert deliver(effect_run, stored).summary == "Withdrawn before it left" and not smtp_server.envelopes
    assert effect_run.redo() == ["It cannot be redone."]


def test_a_mail_that_has_left_is_stuck_even_by_force_and_never_leaves_again(tmp_path, smtp_server):
    effect_run = queued(tmp_path, smtp_server.table())
    first = deliver(effect_run)
    assert first.summary.startswith("Sent at 20") and deliver(effect_run) == first
    [problem] = effect_run.rollback()
    assert problem.startswith(f"It was sent at {first.summary[8:31]}, to ann@b.test")
    assert effect_run.rollback(force=True) == [problem] == [effect_run.preview()[0].problem]
    [message] = smtp_server.messages
    assert (message["From"], message.get_content()) == ("shop@a.test", "It has shipped.\r\n") and message["Date"]


def test_undo_as_the_window_ends_is_either_sent_and_stuck_or_unsent_and_reverted(tmp_path, smtp_server):
    effect_run = queued(tmp_path, smtp_server.table(), *(new_mail(f"n{number}") for number in range(12)), hold=0)
    together = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        for number, stored in enumerate(effect_run.effects):
            moves = [lambda s=stored: deliver(effect_run, s), lambda s=stored: effect_run.move(s)]
            order = moves[:: 1 if number % 2 else -1]
            results = list(pool.map(lambda move: (together.wait(), move())[1], order))
            delivery, problem = results[:: 1 if number % 2 else -1]
            sent = smtp_server.subjects.count(f"n{number}")
            assert (sent, delivery.summary[:4], (problem or "")[:11]) in [(1, "Sent", "It was sent"), (0, "With", "")]


def test_an_undo_waits_for_the_servers_verdict(tmp_path, smtp_server):
    effect_run = queued(tmp_path, smtp_server.table())
    smtp_server.answering.clear()
    with ThreadPoolExecutor(2) as pool:
        pool.submit(deliver, effect_run)
        until(lambda: smtp_server.envelopes)
        undoing = pool.submit(effect_run.rollback)
        smtp_server.answering.set()
        assert undoing.result()[0].startswith("It was sent at")


@pytest.mark.parametrize("verdict", [None, "nonsense", "354 What"])
def test_an_unknown_outcome_goes_to_a_person_and_is_never_sent_again(tmp_path, smtp_server, verdict):
    effect_run = queued(tmp_path, smtp_server.table())
    smtp_server.verdicts = [verdict]
    problem = deliver(effect_run).problem
    assert "is not known" in problem and smtp_server.messages[0]["Message-ID"] in problem
    assert [deliver(effect_run).problem] == effect_run.rollback(force=True) == [problem] and len(
        smtp_server.envelopes
    ) == 1


def test_nothing_leaves_unless_the_mark_is_on_disk(tmp_path, smtp_server, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    effect_run = queued(tmp_path, smtp_server.table())
    with monkeypatch.context() as patch:
        patch.setattr(outbox, "write_json", full)
        assert "The disk is full" in deliver(effect_run).problem
    assert effect_run.rollback() == [] and not smtp_server.envelopes


def test_a_passing_refusal_is_tried_again_and_can_be_undone_meanwhile(tmp_path, smtp_server):
    effect_run = queued(tmp_path, smtp_server.table(), new_mail("kept"), new_mail("undone"))
    smtp_server.verdicts = ["451 Try later"] * 2
    kept, undone = effect_run.effects
    assert (
        deliver(effect_run, kept).again
        and deliver(effect_run, undone).again
        and "451 Try later" in effect_run.diff()[0]
    )
    assert effect_run.move(undone) is None
    assert (
        deliver(effect_run, kept).summary and deliver(effect_run, undone).summary and smtp_server.subjects == ["kept"]
    )


def test_a_server_that_stays_away_ends_with_a_person(tmp_path, smtp_server):
    effect_run = queued(tmp_path, smtp_server.table())
    with smtp_server.away():
        assert all(deliver(effect_run).again for _ in outbox.PAUSES)
        problem = deliver(effect_run).problem
    assert "not sent in 6 attempts" in problem and "Connection refused" in problem
    assert effect_run.rollback() == []


def test_a_final_refusal_goes_to_a_person_at_once(tmp_path, smtp_server):
    effect_run = queued(tmp_path, smtp_server.table(), new_mail(), new_mail(To="nobody@b.test"))
    smtp_server.verdicts, smtp_server.refusals = ["554 Spam"], {"nobody@b.test": "550 No such user"}
    for _ in range(2):
        spam, nobody = (deliver(effect_run, each).problem for each in effect_run.effects)
        assert "554 Spam" in spam and "nobody@b.test (550 No such user)" in nobody
    assert effect_run.rollback() == [] and not smtp_server.envelopes


def test_recipients_that_were_refused_are_named(tmp_path, smtp_server):
    effect_run = queued(tmp_path, smtp_server.table(), new_mail(Cc="nobody@b.test"))
    smtp_server.refusals = {"nobody@b.test": "550 No such user"}
    assert deliver(effect_run).summary.endswith("to ann@b.test, but refused for nobody@b.test (550 No such user)")
    assert '"noticed"' in effect_run.journal and "nobody" not in effect_run.rollback()[0]


def test_a_mail_whose_send_was_cut_off_is_not_sent(tmp_path, smtp_server):
    effect_run = EffectRun(tmp_path, smtp_server.table())
    if (child := os.fork()) == 0:
        try:
            OpenEffect.end = lambda *_: os._exit(0)
            with effect_run.recording():
                mail.send(new_mail(), hold=0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert "cut off while it queued" in deliver(effect_run).problem
    assert effect_run.rollback() == [] and not smtp_server.envelopes


def test_bcc_is_only_in_the_envelope_and_the_callers_message_is_left_alone(tmp_path, smtp_server):
    message = new_mail(Cc="Bob <bob@b.test>, ann@b.test", Bcc="boss@c.test")
    before = message.as_bytes()
    effect_run = queued(tmp_path, smtp_server.table(), message)
    deliver(effect_run)
    [envelope] = smtp_server.envelopes
    assert envelope.rcpt_tos == ["ann@b.test", "bob@b.test", "boss@c.test"] and b"boss" not in envelope.content
    assert message.as_bytes() == before and "+Bcc: boss@c.test" in effect_run.diff()


def test_any_script_and_any_attachment_arrive_whole_and_the_diff_shows_them(tmp_path, smtp_server):
    text, binary = "Grüße\n.\n..two\nFrom here\n", bytes(range(256)) * 400
    message = new_mail("Größe ✓", text, To="Zoë <zoë@bücher.test>", From="店 <店@例.test>")
    message.add_attachment(binary, maintype="application", subtype="pdf", filename="Übersicht.pdf")
    message.add_attachment(binary, maintype="application", subtype="raw", filename="raw", cte="binary")
    effect_run = queued(tmp_path, smtp_server.table(), message, new_mail("Größe", ".\n.x\n", To="Zoë <zoe@b.test>"))
    assert all(deliver(effect_run, each).summary for each in effect_run.effects)

    (first, second), (wide, plain) = smtp_server.envelopes, smtp_server.messages
    assert (first.mail_from, first.rcpt_tos, first.smtp_utf8) == ("店@例.test", ["zoë@bücher.test"], True)
    assert wide.get_body().get_content() == text.replace("\n", "\r\n")
    assert [(part.get_filename(), part.get_content()) for part in wide.iter_attachments()] == [
        ("Übersicht.pdf", binary),
        ("raw", binary),
    ]
    assert second.content.isascii() and (plain["Subject"], plain.get_content()) == ("Größe", ".\r\n.x\r\n")
    shown = {"+To: Zoë <zoë@bücher.test>", "+Subject: Größe ✓", "+Grüße"}
    assert shown | {"+Attachment: Übersicht.pdf (application/pdf, 102 kB)"} <= set(effect_run.diff())


def test_a_server_without_smtputf8_is_named(tmp_path, make_smtp_server):
    effect_run = queued(tmp_path, make_smtp_server(enable_SMTPUTF8=False).table(), new_mail(To="zoë@b.test"))
    assert "lacks SMTPUTF8" in deliver(effect_run).problem


def test_a_newline_in_a_header_adds_no_header_and_no_recipient(tmp_path, smtp_server):
    with pytest.raises(ValueError, match="linefeed"):
        new_mail("Hi\nBcc: eve@c.test")
    for number, subject in enumerate(["Hi\n", "=?utf-8?q?Hi=0D=0ABcc:_eve@c.test?="]):
        assert "Subject header has a line break" in refusal(
            tmp_path / str(number), smtp_server.table(), new_mail(subject)
        )
    effect_run = queued(
        tmp_path, smtp_server.table(), new_mail("Hi\\nBcc: eve@c.test \x1b[2J", "a\r.\rRCPT TO:<eve@c.test>\n")
    )
    deliver(effect_run)
    assert smtp_server.envelopes[0].rcpt_tos == ["ann@b.test"] and "RCPT TO" in smtp_server.messages[0].get_content()
    assert "\x1b" not in "".join(effect_run.diff())


@pytest.mark.parametrize(
    ("message", "options", "words"),
    [
        (new_mail(To=None), {}, "no recipient"),
        (new_mail(To="ann@b.test; bob@b.test"), {}, "To header is not a list of addresses"),
        (new_mail(To="Smith, Ann <ann@b.test>"), {}, "To header is not a list of addresses"),
        (new_mail(**{"Resent-To": "bob@b.test"}), {}, "Resent-"),
        (MIMEText("hi"), {}, "EmailMessage"),
        *((new_mail(), {"hold": hold}, "hold = ") for hold in (-1, float("nan"), 1e30, True, "soon", "5", [1])),
    ],
)
def test_a_bad_mail_is_refused_at_send(tmp_path, smtp_server, message, options, words):
    assert words in refusal(tmp_path, smtp_server.table(), message, **options)


@pytest.mark.parametrize(
    ("hold", "more", "seconds"),
    [(None, "", 300), (None, 'hold = "1h"', 3600), (0, 'hold = "1h"', 0), ("2m", "", 120), (timedelta(1), "", 86400)],
)
def test_the_window_is_the_callers_then_the_policys(tmp_path, smtp_server, hold, more, seconds):
    before = datetime.now(UTC)
    with EffectRun(tmp_path, smtp_server.table(more)).recording():
        receipt = mail.send(new_mail(), hold)
    assert before <= receipt.due - timedelta(seconds=seconds) <= datetime.now(UTC) and receipt.action_id == "a1"


def test_missing_settings_are_an_error_at_send(tmp_path, smtp_server):
    cases = {
        "No mail server is set": "",
        "both a username and a password": smtp_server.table(LOGIN[0]),
        "SHOP_PASS, which is not set": smtp_server.table(*LOGIN),
        "cannot read certificates": smtp_server.table('security = "tls"', f'ca_file = "{tmp_path}/none"'),
        "no From header": smtp_server.table().replace("sender", "#"),
    }
    for number, (words, table) in enumerate(cases.items()):
        assert words in refusal(tmp_path / str(number), table)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('password = "hunter22"', "mail.password: it must name a variable"),
        ('host = "smtp://me:hunter22@a.test:25"', "mail.host: it must be a name or an address alone"),
        ("port = 0", "mail.port: it must be from 1 to 65535"),
        ("hold = 30", "mail.hold: it needs a number and a unit"),
        ('security = "ssl"', "'starttls', 'tls' or 'none'"),
        ('from = "a@a.test"', "mail.from is not a setting (did you mean sender)"),
        ('sender = "a@a.test\\nBcc: b@a.test"', "mail.sender: it must be one line"),
        ('host = "a.test"\nsecurity = "none"\npassword = "${P}"', "would send the password in the clear"),
    ],
)
def test_a_wrong_table_is_named_without_its_values(lines, words):
    [notice] = settings(f"[mail]\n{lines}").notices
    assert words in notice and "hunter22" not in notice and notice.endswith("So [mail] cannot be used.")


def test_one_servers_login_is_not_passed_on_to_another():
    first = '[mail]\nhost = "a.test"\nport = 465\nhold = "1m"\n' + "\n".join(LOGIN)
    assert settings(first, '[mail]\nhost = "b.test"').effects["mail"] == {"host": "b.test", "hold": 60}
    assert settings(first, '[mail]\nhold = "0s"').effects["mail"]["password"] == "${SHOP_PASS}"


def test_a_server_elsewhere_needs_tls_by_default():
    assert smtp.Server.of({"host": "a.test", "port": 2525}, {}).security == "starttls"
    assert smtp.Server.of({"host": "a.test", "port": 465}, {}).security == "tls"


@pytest.mark.parametrize(
    ("security", "password"), [("starttls", PASSWORD), ("tls", "pässwörd-ünï"), ("none", PASSWORD)]
)
def test_it_logs_in_and_the_password_is_in_no_record(tmp_path, make_smtp_server, security, password):
    context, authority = certified(tmp_path)
    smtp_server = make_smtp_server(login=(USERNAME, password), **{} if security == "none" else {security: context})
    table = smtp_server.table(f'security = "{security}"', f'ca_file = "{authority}"', *LOGIN)
    effect_run = queued(tmp_path, table, env={"SHOP_PASS": password})
    assert (
        deliver(effect_run).summary and smtp_server.logins == [(USERNAME, password)] and len(smtp_server.envelopes) == 1
    )
    assert password not in effect_run.journal + "".join(effect_run.diff())


def test_the_password_is_kept_from_a_server_that_cannot_prove_itself(tmp_path, make_smtp_server, monkeypatch):
    def problem(name, smtp_server, *more):
        effect_run = queued(tmp_path / name, smtp_server.table(*LOGIN, *more), env={"SHOP_PASS": PASSWORD})
        found = deliver(effect_run).problem
        assert not smtp_server.logins and not smtp_server.envelopes
        return found

    context, authority = certified(tmp_path, "other.test")
    login, starttls = (USERNAME, PASSWORD), 'security = "starttls"'
    secured, bare = make_smtp_server(starttls=context, login=login), make_smtp_server(login=login)
    assert "is not trusted" in problem("stranger", secured, starttls)
    assert "mismatch" in problem("misnamed", secured, starttls, f'ca_file = "{authority}"')
    assert "STARTTLS extension not supported" in problem("stripped", bare, starttls)
    monkeypatch.setattr(smtp, "is_loopback", lambda host: False)
    assert "would travel in the clear" in problem("elsewhere", bare, 'security = "none"')


def test_a_wrong_password_is_named(tmp_path, make_smtp_server):
    effect_run = queued(
        tmp_path, make_smtp_server(login=(USERNAME, PASSWORD)).table(*LOGIN), env={"SHOP_PASS": "wrong-one"}
    )
    assert "refused the login: 535" in deliver(effect_run).problem


def test_with_no_run_it_leaves_at_once_by_the_users_own_settings(tmp_path, smtp_server, monkeypatch):
    monkeypatch.delenv("TAKEBACK_LAUNCH", raising=False)
    monkeypatch.setattr(mail.sending, "user_policy_path", lambda: tmp_path / "own.toml")
    with pytest.raises(TakebackError, match=r"own\.toml"):
        mail.send(new_mail())
    (tmp_path / "own.toml").write_text(smtp_server.table("prot = 1"))
    with pytest.raises(TakebackError, match="did you mean port"):
        mail.send(new_mail())
    (tmp_path / "own.toml").write_text(smtp_server.table())
    smtp_server.refusals = {"nobody@b.test": "550 No such user"}
    receipt = mail.send(new_mail(Cc="nobody@b.test"), hold="1h")
    assert receipt == mail.Receipt(smtp_server.messages[0]["Message-ID"], refused=smtp_server.refusals)
    for verdict, code in [("451 Later", "mail_not_sent"), (None, "mail_unknown")]:
        smtp_server.verdicts = [verdict]
        with pytest.raises(TakebackError) as caught:
            mail.send(new_mail())
        assert caught.value.code == code


def test_nothing_is_queued_in_a_takeover(tmp_path, smtp_server):
    effect_run = EffectRun(tmp_path, smtp_server.table())
    with effect_run.recorder.log.transaction() as log:
        log.state.gate = "held"
    with effect_run.recording(), pytest.raises(TakebackError, match="taken over"):
        mail.send(new_mail())
    assert not effect_run.effects


def test_a_full_outbox_refuses_a_mail_until_one_has_left_or_was_withdrawn(tmp_path, smtp_server, monkeypatch):
    monkeypatch.setattr(capacity, "MOST_HELD", 2)
    effect_run = queued(tmp_path, smtp_server.table(), new_mail(), new_mail())
    for make_room in (lambda: deliver(effect_run), lambda: effect_run.move(effect_run.effects[-1])):
        journal = effect_run.journal
        with effect_run.recording():
            with pytest.raises(TakebackError) as caught:
                mail.send(new_mail())
            assert (caught.value.code, effect_run.journal) == ("outbox_full", journal)
            make_room()
            mail.send(new_mail())
