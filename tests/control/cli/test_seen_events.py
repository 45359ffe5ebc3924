"""Which failure or question a command with no flag means, by what its sender has seen."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from takeback.contract.errors import TakebackError
from takeback.control.operations.seen_events import SeenEvents
from takeback.store.home import Home

START = datetime(2020, 1, 1, tzinfo=UTC)


def minute(number):
    return START + timedelta(minutes=number)


def status(subject, number, by=None, is_open=True):
    """Failure or question `number` opens in minute `10 * number`. `by` dealt with the one before, 5 minutes earlier."""
    at = minute(10 * number - 5).isoformat()
    run = {"runId": "r", "startedAt": START.isoformat(), "can": [], "state": "escalated", "attempts": 0}
    run |= {"failure": None, "question": None, "lastAnswer": None, "requests": []}
    if subject == "question":
        answer = by and {"question": str(number - 1), "by": by, "at": at}
        return run | {"question": {"id": str(number)} if is_open else None, "lastAnswer": answer}
    retries = [{"id": f"retry {number}", "command": "retry", "by": by, "at": at}] if by else []
    failure = {"failure": {"message": "no"}, "failureId": str(number), "failedAt": minute(10 * number).isoformat()}
    return run | failure | {"requests": retries, "attempts": number - 1}


def goes_through(shown, status, started=1000):
    try:
        if status["failure"]:
            return shown.failure_meant(status, minute(started)) == status["failureId"]
    except TakebackError as error:
        assert error.code == "stale_failure" and "has already retried" in error.reason
        return False
    return shown.question_meant(status, minute(started)) == (status["question"] or {"id": "none"})["id"]


@pytest.fixture(params=["failure", "question"])
def subject(request):
    return request.param


@pytest.fixture
def sender(tmp_path, monkeypatch):
    """It holds until the next one is asked for."""

    def at_terminal(name, session):
        monkeypatch.setenv("LOGNAME", name)
        monkeypatch.setattr(os, "getsid", lambda _: session)
        return SeenEvents(Home(tmp_path))

    return at_terminal


def test_with_nothing_seen_only_someone_elses_act_is_a_reason_to_refuse(sender, subject):
    assert goes_through(sender("sam", 1), status(subject, 1))
    assert goes_through(sender("sam", 1), status(subject, 2, by="sam"))
    assert not goes_through(sender("sam", 1), status(subject, 2, by="dana"))


def test_a_message_while_the_agent_works_on_someone_elses_answer_is_refused_once(sender):
    sam, working = sender("sam", 1), status("question", 2, by="dana", is_open=False)
    assert not goes_through(sam, working)
    sam.note(working)
    assert goes_through(sam, working)
    sam.settle("r", "question")
    assert goes_through(sam, working) and goes_through(sam, status("question", 2, by="dana"))
    assert not goes_through(sam, status("question", 3, by="dana", is_open=False))


def test_a_look_counts_for_the_same_name_in_a_session_that_has_taken_none(sender, subject):
    second = status(subject, 2, by="dana")
    sender("sam", 1).note(second)
    assert goes_through(sender("sam", 2), second)
    assert not goes_through(sender("kim", 3), second)
    assert not goes_through(sender("sam", 4), status(subject, 3, by="dana"))


@pytest.mark.parametrize("by_output", [False, True])
def test_a_terminal_that_saw_only_the_first_is_refused_until_it_has_looked_again(sender, subject, by_output):
    def look(shown, number, by=None):
        if by_output:
            shown.note_output("r", minute(10 * number + 1), has_ended=True)
        else:
            shown.note(status(subject, number, by))

    second = status(subject, 2, by="sam")
    look(sender("sam", 1), 1)
    assert goes_through(sender("sam", 2), status(subject, 1))
    sender("sam", 2).settle("r", subject)
    assert goes_through(sender("sam", 2), second)
    look(sender("sam", 2), 2, "sam")
    assert not goes_through(sender("sam", 1), second)
    look(sender("sam", 1), 2, "sam")
    assert goes_through(sender("sam", 1), second)


def test_the_output_of_a_retry_that_still_runs_does_not_show_its_failure(sender):
    sam = sender("sam", 1)
    sam.note_output("r", minute(16), has_ended=False)
    assert not goes_through(sam, status("failure", 2, by="dana"))


def test_a_retry_that_is_no_longer_among_the_newest_requests_may_be_anyones(sender):
    sam, second = sender("sam", 1), status("failure", 2)
    assert not goes_through(sam, second)
    sam.note(second)
    assert goes_through(sam, second)


def test_what_happened_while_a_command_was_starting_is_not_what_it_means(sender, subject):
    sam = sender("sam", 1)
    assert not goes_through(sam, status(subject, 2, by="sam"), started=14)
    by_a_fast_clock = status(subject, 10**8, by="sam")
    assert goes_through(sam, by_a_fast_clock, started=14)


def test_a_look_at_an_earlier_run_with_that_id_counts_for_nothing(sender, subject):
    sam, later = sender("sam", 1), status(subject, 2, by="sam") | {"startedAt": minute(12).isoformat()}
    sam.note(status(subject, 1))
    assert goes_through(sam, later)
    sam.note_output("r", minute(11), has_ended=True)
    assert goes_through(sam, later)
