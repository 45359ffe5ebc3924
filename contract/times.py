"""Parses a time in the past, as people type it."""

import re
from datetime import datetime, time, timedelta

EXAMPLES = '14:30, "yesterday 9am", "10 minutes ago" or 2026-05-04T14:30:00Z'

_UNITS = {
    1: ("s", "sec", "secs", "second", "seconds"),
    60: ("m", "min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    86400: ("d", "day", "days"),
    7 * 86400: ("w", "week", "weeks"),
}
_SECONDS = {word: seconds for seconds, words in _UNITS.items() for word in words}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?|an?\b)[ .]*([a-z]+)(?:[ .,]|\band\b)*")
_CLOCK = re.compile(r"(\d{1,2})(?::(\d\d)(?::(\d\d))?)? ?(am|pm)?")
_DAY_AND_CLOCK = re.compile(r"(today|yesterday|\d{4}-\d\d-\d\d)?,? ?(?:at )?(.*)")
_EPOCH = re.compile(r"@(\d+(?:\.\d+)?)")


def parse_time(text: str, now: datetime) -> datetime | None:
    """Read a time, or return None if the text is none.

    One that names no zone is local, and a bare 14:30 is the last that has passed.
    """
    words = " ".join(text.lower().split())
    try:
        if words == "now":
            return now
        if epoch := _EPOCH.fullmatch(words):
            return datetime.fromtimestamp(float(epoch[1]), now.tzinfo)
        if (seconds := _seconds_ago(words)) is not None:
            return now - timedelta(seconds=seconds)
        return _local_time(words, now) or _iso_time(words)
    except (ValueError, OverflowError, OSError):
        return None


def _seconds_ago(words: str) -> float | None:
    duration = words.removeprefix("-").removesuffix("ago")
    amounts = _AMOUNT.findall(duration)
    if not amounts or _AMOUNT.sub("", duration) or any(unit not in _SECONDS for _, unit in amounts):
        return None
    return sum((1 if number in ("a", "an") else float(number)) * _SECONDS[unit] for number, unit in amounts)


def _local_time(words: str, now: datetime) -> datetime | None:
    found = _DAY_AND_CLOCK.fullmatch(words)
    assert found
    day, clock_words = found.groups()
    local_now = now.astimezone().replace(tzinfo=None)
    yesterday = local_now - timedelta(days=1)
    if words == "yesterday":
        return yesterday.astimezone()
    clock = time() if day and not clock_words else _clock(clock_words)
    if clock is None:
        return None
    if day == "yesterday" or (day is None and clock > local_now.time()):
        date = yesterday.date()
    else:
        date = local_now.date() if day in (None, "today") else datetime.fromisoformat(day).date()
    return datetime.combine(date, clock).astimezone()


def _clock(words: str) -> time | None:
    found = _CLOCK.fullmatch(words)
    if found is None or not (found[2] or found[4]):
        return None
    hour, minute, second = (int(number or 0) for number in found.groups()[:3])
    if found[4]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if found[4] == "pm" else 0)
    return time(hour, minute, second)


def _iso_time(words: str) -> datetime | None:
    # Python would also read 20260504, which is as likely to begin a commit's id.
    if not re.match(r"\d{4}-\d\d-\d\d", words):
        return None
    return datetime.fromisoformat(re.sub(r" ?utc$", "z", words).upper()).astimezone()
