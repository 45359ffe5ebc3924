"""The ways in which agents say when a limit ends."""

from datetime import datetime

import pytest

from takeback.supervision.agents.reset_times import reset_time

NOON = "2026-12-25T12:00Z"


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("message", "now", "expected"),
    [
        ("You've hit your 5-hour limit · resets 4:08pm (Asia/Tokyo)", "2026-12-25T14:00+09", "2026-12-25T16:08+09"),
        ("You've hit your session limit · resets 8pm (Asia/Tokyo)", "2026-12-25T19:00+09", "2026-12-25T20:00+09"),
        ("You've hit your weekly limit · resets Dec 29, 1:28am (Asia/Tokyo)", NOON, "2026-12-29T01:28+09"),
        ("resets Dec 29 at 9am (America/Argentina/Buenos_Aires)", NOON, "2026-12-29T09:00-03"),
        ("Your limit will reset at 1pm (Etc/GMT+5).", NOON, "2026-12-25T13:00-05"),
        ("resets 6pm (UTC+5:30)", NOON, "2026-12-25T18:00+05:30"),
        ("resets 12:30am (UTC)", NOON, "2026-12-26T00:30Z"),
        ("resets 12:30pm (UTC)", NOON, "2026-12-25T12:30Z"),
        ("resets 18:45 (Europe/Berlin)", NOON, "2026-12-25T18:45+01"),
        ("Claude AI usage limit reached|1798203600", NOON, "2026-12-25T13:00Z"),
        ("You will regain access on 2027-01-01 at 00:00 UTC.", NOON, "2027-01-01T00:00Z"),
        ("Quota resets at 2026-12-26T08:00:30.5-08:00", NOON, "2026-12-26T08:00:30-08"),
        # The day and the year are left out.
        ("resets 2:30am (America/New_York)", "2026-12-25T23:00-05", "2026-12-26T02:30-05"),
        ("resets 9am (Pacific/Auckland)", NOON, "2026-12-26T09:00+13"),
        ("resets Jan 2, 9am (UTC)", "2026-12-30T12:00Z", "2027-01-02T09:00Z"),
        ("resets Feb 29, 9am (UTC)", "2028-02-25T12:00Z", "2028-02-29T09:00Z"),
        # What has just passed is not a day or a year ahead.
        ("resets 12pm (UTC)", "2026-12-25T12:02Z", NOON),
        ("resets 11:59pm (UTC)", "2026-12-26T00:01Z", "2026-12-25T23:59Z"),
        ("resets Dec 31, 11pm (UTC)", "2027-01-01T02:00Z", "2026-12-31T23:00Z"),
        ("resets 9am (UTC)", NOON, "2026-12-26T09:00Z"),
        # The clocks change in between.
        ("resets 4am (America/New_York)", "2026-03-07T23:30-05", "2026-03-08T04:00-04"),
        ("resets 3am (America/New_York)", "2026-10-31T23:30-04", "2026-11-01T03:00-05"),
        ("resets 1:10am (America/New_York)", "2026-11-01T00:30-04", "2026-11-01T01:10-04"),
        ("resets 1:10am (America/New_York)", "2026-11-01T01:50-04", "2026-11-01T01:10-05"),
    ],
)
def test_a_time_that_names_its_zone(message, now, expected):
    assert reset_time(message, at(now), "Australia/Perth") == at(expected)


@pytest.mark.parametrize(
    ("when", "zone", "expected"),
    [
        ("4:10 PM", "UTC", "2026-12-25T16:10Z"),
        ("4:10\u202fPM", "", "2026-12-25T16:10Z"),
        ("4:10 PM", ":America/Chicago", "2026-12-25T16:10-06"),
        ("4:10 PM", "/usr/share/zoneinfo/America/Chicago", "2026-12-25T16:10-06"),
        ("11:10 PM", "JST-9", "2026-12-25T23:10+09"),
        ("Dec 29th, 2026 1:30 AM", "Asia/Tokyo", "2026-12-29T01:30+09"),
        ("Jan 1st, 2027 12:05 AM", "Asia/Kolkata", "2027-01-01T00:05+05:30"),
        ("Dec 29th, 2026 1:30 AM", None, "2026-12-29T01:30"),
    ],
)
def test_a_time_with_no_zone_is_in_the_agents_own(when, zone, expected):
    assert reset_time(f"You\u2019ve hit your usage limit. Try again at {when}.", at(NOON), zone) == at(expected)


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("[API Error: Resource exhausted. Suggested retry after 3600s.]", 3600),
        ("Please retry in 23.5s.", 23.5),
        ("Your quota will reset after 2h3m4s.", 7384),
        ("Limit 30000, used 29000. Please try again in 250ms.", 0.25),
        ("Try again in 1 day, 2 hours and 5 minutes.", 93900),
    ],
)
def test_a_delay(message, seconds):
    assert reset_time(message, 1000) == 1000 + seconds


@pytest.mark.parametrize(
    "message",
    [
        "exceeded retry limit, last status: 429 Too Many Requests",
        "You have exhausted your daily quota on this model.",
        "You've hit your 5-hour limit. Try again later.",
        "Request failed at 4:10 PM after 30s, retry 2 of 5",
        "Try again in 3 months",
        "resets 8pm (Mars/Olympus)",
        "resets 8pm (../UTC)",
        "resets 8pm (Asia)",
        "resets at 8:00 PM IST",
        "resets 13pm (UTC)",
        "resets 25:00 (UTC)",
        "resets Feb 30, 1am (UTC)",
    ],
)
def test_no_time_is_guessed(message):
    assert reset_time(message, at(NOON), "UTC") is None
