"""Read when a limit ends from its error message.

Whatever is in doubt gives no time: polling is better than a wrong wait.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

_JUST_PASSED = 15 * 60
"""A clock time this recent is over, and not tomorrow's: messages round down, come late, and clocks differ."""
_LONGEST = 4000
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}

_LEAD = r"\b(?:resets?|try\sagain|retry|regain\saccess)\s+"
_AMOUNT = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)(?![a-z])")
_DELAY = re.compile(rf"{_LEAD}(?:in|after)\s+((?:{_AMOUNT.pattern},? ?(?:and )?)+)")
_EPOCH = re.compile(r"limit reached\|(\d{10})\b")
_MOMENT = re.compile(
    rf"""{_LEAD}(?:at\s+|on\s+)?
    (?: (?P<iso>\d{{4}}-\d\d-\d\d) (?:T|\s+(?:at\s+)?)
      | (?P<month>{"|".join(_MONTHS)})[a-z]*\s+ (?P<day>\d\d?)(?:st|nd|rd|th)?,?\s+ (?:(?P<year>\d{{4}}),?\s+)?
        (?:at\s+)? )?
    (?P<hour>\d\d?) (?: :(?P<minute>\d\d) (?::(?P<second>\d\d)(?:\.\d+)?)? )? (?:\s*(?P<half>[ap])m\b)?
    (?: \s*\((?P<named>[^()\s]+)\) | \s*(?P<short>(?-i:(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?|[A-Z]{{3,5}}|Z))\b )?""",
    re.IGNORECASE | re.VERBOSE,
)
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?)(?::?(\d\d))?")
_POSIX_ZONE = re.compile(r"(?:[A-Za-z]{3,}|<[^>]+>)([+-]?)(\d\d?)(?::(\d\d))?")


def reset_time(message: str, now: float, zone: str | None = None) -> float | None:
    """Return the reset time in seconds since the epoch, possibly past.

    `zone` is the agent's `TZ`, for a time that names no zone.
    """
    message = message[:_LONGEST]
    if epoch := _EPOCH.search(message):
        return float(epoch[1])
    if delay := _DELAY.search(message.lower()):
        return now + sum(_seconds(amount, unit) for amount, unit in _AMOUNT.findall(delay[1]))
    for moment in _MOMENT.finditer(message):
        with suppress(ValueError, LookupError, OSError, OverflowError):
            return _resolve(moment, now, _zone_of(moment, zone))
    return None


def _seconds(amount: str, unit: str) -> float:
    return float(amount) / 1000 if unit == "ms" else float(amount) * _SECONDS[unit[0]]


def _resolve(moment: re.Match[str], now: float, zone: tzinfo | None) -> float:
    clock = _clock(moment)
    # When clocks go back an hour comes twice, and `fold` tells the two apart.
    times = sorted(
        datetime.combine(day, clock.replace(fold=fold), zone).timestamp()
        for day in _days(moment, datetime.fromtimestamp(now, zone).date())
        for fold in (0, 1)
    )
    nearest = min(times, key=lambda candidate: abs(candidate - now))
    if moment["iso"] or moment["month"]:
        times = [candidate for candidate in times if abs(candidate - nearest) < _SECONDS["d"]]
    return next((candidate for candidate in times if candidate > now - _JUST_PASSED), nearest)


def _clock(moment: re.Match[str]) -> time:
    hour = int(moment["hour"])
    half = (moment["half"] or "").lower()
    if half and 1 <= hour <= 12:
        hour = hour % 12 + (12 if half == "p" else 0)
    elif half or not moment["minute"]:
        raise ValueError("not a time of day")
    return time(hour, int(moment["minute"] or 0), int(moment["second"] or 0))


def _days(moment: re.Match[str], today: date) -> Iterator[date]:
    """Yield the days that the message may mean."""
    if moment["iso"]:
        yield date.fromisoformat(moment["iso"])
    elif moment["month"]:
        for year in [int(moment["year"])] if moment["year"] else range(today.year - 1, today.year + 2):
            with suppress(ValueError):  # Not every year has a 29 February.
                yield date(year, _MONTHS.index(moment["month"].lower()) + 1, int(moment["day"]))
    else:
        yield from (today + timedelta(days) for days in (-1, 0, 1))


def _zone_of(moment: re.Match[str], variable: str | None) -> tzinfo | None:
    """Return the message's time zone, or None for this machine's.

    One that is not known is an error, and so are most abbreviations, being ambiguous.
    """
    if name := moment["named"] or moment["short"]:
        if offset := _OFFSET.fullmatch(name):
            return _fixed(offset, east=offset[1] == "+")
        return UTC if name in ("Z", "UTC", "GMT") else ZoneInfo(name)
    if variable is None or (name := variable.removeprefix(":")) == "/etc/localtime":
        return None
    if offset := _POSIX_ZONE.fullmatch(name):
        return _fixed(offset, east=offset[1] == "-")  # In `TZ`, as in `Etc/GMT+5`, plus is west.
    return UTC if name in ("", "UTC") else ZoneInfo(name.rpartition("zoneinfo/")[2])


def _fixed(offset: re.Match[str], east: bool) -> tzinfo:
    distance = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
    return timezone(distance if east else -distance)
