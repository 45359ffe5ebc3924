"""The kinds of value in a policy file."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, WrapValidator

from takeback.contract.policy import ignore_patterns

LONGEST_DURATION = 100 * 365 * 86400
LARGEST_SIZE = 2**63 - 1
_LONGEST_QUANTITY = 100

_SECONDS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_BYTES = {
    "b": 1,
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
}
_QUANTITY = r"\s*+(\d++(?:\.\d++)?)\s*+([a-z]++)\s*+"


@dataclass(frozen=True)
class Milliseconds:
    """The value of a JSON key whose name gives the unit."""

    value: object

    def seconds(self) -> float:
        number = _number(self.value)
        if isinstance(number, bool) or not isinstance(number, int | float):
            raise ValueError("it must be a number of milliseconds, such as 60000")
        return max(0, min(number, LONGEST_DURATION * 2000)) / 1000  # An integer may be too large for a float.


def _quantity(value: object, units: dict[str, Any], example: str) -> float:
    """Read a number with its unit. A bare number is refused: nobody can tell what unit was meant."""
    text = value.lower() if isinstance(value, str) and len(value) <= _LONGEST_QUANTITY else ""
    parts = re.findall(_QUANTITY, text) if re.fullmatch(f"(?:{_QUANTITY})+", text) else []
    if not parts or any(unit not in units for _, unit in parts):
        raise ValueError(f"it needs a number and a unit, in quotes, such as {example}")
    return float(sum(float(number) * units[unit] for number, unit in parts))


def duration(value: object) -> float:
    examples = '"30s", "15m", "12h" or "7d"'
    seconds = value.seconds() if isinstance(value, Milliseconds) else _quantity(value, _SECONDS, examples)
    if not 0 < seconds <= LONGEST_DURATION:
        raise ValueError("it must be more than zero, and at most 100 years")
    return seconds


def _size(value: object) -> int:
    """Read a size in bytes. No file is larger than a 64-bit number can say, so a greater size means the same."""
    return min(int(_quantity(value, _BYTES, '"500 MB" or "20 GB"')), LARGEST_SIZE)


def _within_limits(patterns: object) -> object:
    """Check the limits of a list of patterns, before any of them is compiled."""
    if isinstance(patterns, list):
        ignore_patterns.check_limits([each if isinstance(each, str) else "" for each in patterns])
    return patterns


def _pattern(pattern: str) -> str:
    try:
        ignore_patterns.compile_patterns([pattern])
    except (ValueError, re.error):
        raise ValueError("it is not a gitignore pattern") from None
    return pattern


def _url(text: str) -> str:
    """Check an HTTP address. An empty one switches off what an earlier file set."""
    text = text.strip()
    if text and not re.fullmatch(r"(?i)https?://[^\s/@]+(/[!-~]*)?", text):
        raise ValueError("it must be an http:// or https:// address in ASCII, with no spaces, user name or password")
    return text


def _bucket_url(text: str) -> str:
    """Check a bucket's address. An empty one switches off what an earlier file set."""
    found = re.fullmatch(r"(?i:s3)://([\w.-]{3,255}(?:/[^\s?#]*)?)", text := text.strip(), re.ASCII)
    if text and not found:
        raise ValueError('it must name a bucket, such as "s3://bucket/prefix", with no spaces, user name or password')
    return f"s3://{found[1].rstrip('/')}" if found else ""


def or_word(word: str) -> WrapValidator:
    """Let a word, such as "never", stand for None."""

    def validate(value: object, otherwise: Callable[[object], object]) -> object:
        try:
            return None if _word(value) == word else otherwise(value)
        except ValidationError as error:
            raise ValueError(f'{error.errors()[0]["msg"].removeprefix("Value error, ")}. Or write "{word}"') from None

    return WrapValidator(validate)


def _command_line(value: object) -> object:
    return shlex.split(value.replace("\xa0", " ")) if isinstance(value, str) else value


def _passable(text: str) -> str:
    if "\0" in text:
        raise ValueError("it has a NUL character, which cannot be passed to a program")
    return text


def _variables(value: object) -> object:
    if not isinstance(value, dict):
        return value
    if not all(re.fullmatch(r"[^=\s\0]+", name) for name in value):
        raise ValueError('the name of a variable cannot be empty, or have a space or "=" in it')
    return {name: str(text) if type(text) is int else text for name, text in value.items()}


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _number(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return int(value) if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,12}\s*", value) else value


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Duration = Annotated[float, BeforeValidator(duration)]
Size = Annotated[int, BeforeValidator(_size)]
Count = Annotated[int, Field(ge=0, le=10**9, strict=True), BeforeValidator(_number)]
Word = BeforeValidator(_word)
Patterns = Annotated[list[Annotated[str, AfterValidator(_pattern)]], BeforeValidator(_within_limits)]
Name = Annotated[str, Field(max_length=500)]
Url = Annotated[str, AfterValidator(_url)]
BucketUrl = Annotated[str, AfterValidator(_bucket_url)]
CommandLine = BeforeValidator(_command_line)
Argument = Annotated[str, AfterValidator(_passable)]
Arguments = Annotated[list[Argument], CommandLine]
Variables = Annotated[dict[str, Argument], BeforeValidator(_variables)]
Models = Annotated[list[Annotated[Argument, Field(min_length=1)]], BeforeValidator(_listed)]
ExitCodes = Annotated[
    list[Annotated[int, Field(ge=1, le=255, strict=True), BeforeValidator(_number)]], BeforeValidator(_listed)
]
