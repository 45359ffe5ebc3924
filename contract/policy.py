"""The policy file's format."""

import codecs
import difflib
import re
import shlex
import tomllib
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from takeback.contract.errors import TakebackError
from takeback.contract.settings import Policy
from takeback.contract.text import printable

TRUSTED_TABLES = ("notify", "agents", "http", "mail", "store")
"""They name commands, hosts or credentials, so a file that an agent could write must not have them."""
_ACTED_ON = ("recovery", "workspace", "notify")
_RESERVED = set(TRUSTED_TABLES) - set(_ACTED_ON)
LONGEST_DURATION = 100 * 365 * 86400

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
_QUANTITY = r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*"


def _quantity(value: object, units: dict[str, Any], example: str) -> float:
    """A bare number is refused: nobody can tell what unit was meant."""
    text = value.lower() if isinstance(value, str) else ""
    parts = re.findall(_QUANTITY, text[:100]) if re.fullmatch(f"(?:{_QUANTITY})+", text[:100]) else []
    if not parts or any(unit not in units for _, unit in parts):
        raise ValueError(f"it needs a number and a unit, in quotes, such as {example}")
    return float(sum(float(number) * units[unit] for number, unit in parts))


def duration(value: object) -> float:
    seconds = _quantity(value, _SECONDS, '"30s", "15m", "12h" or "7d"')
    if not 0 < seconds <= LONGEST_DURATION:
        raise ValueError("it must be more than zero, and at most 100 years")
    return seconds


def _pattern(pattern: str) -> str:
    try:
        GitIgnoreSpec.from_lines([pattern])
    except (ValueError, re.error):
        raise ValueError("it is not a gitignore pattern") from None
    return pattern


def _url(text: str) -> str:
    """An empty one switches off what an earlier file set."""
    text = text.strip()
    if text and not re.fullmatch(r"(?i)https?://[^\s/@]+(/[!-~]*)?", text):
        raise ValueError("it must be an http:// or https:// address in ASCII, with no spaces, user name or password")
    return text


def _command_line(value: object) -> object:
    return shlex.split(value.replace("\xa0", " ")) if isinstance(value, str) else value


def _number(value: object) -> object:
    return int(value) if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,12}\s*", value) else value


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Duration = Annotated[float, BeforeValidator(duration)]
Size = Annotated[int, BeforeValidator(lambda value: int(_quantity(value, _BYTES, '"500 MB" or "20 GB"')))]
Count = Annotated[int, Field(ge=0, le=10**9, strict=True), BeforeValidator(_number)]
Word = BeforeValidator(_word)


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Recovery(_Table):
    max_retries: Count | None = None
    on_failure: Annotated[Literal["escalate", "rollback"], Word] | None = None
    undo_window: Duration | None = None


class _Workspace(_Table):
    ignore: list[Annotated[str, AfterValidator(_pattern)]] = Field(default_factory=list)
    max_files: Count | None = None
    max_size: Size | None = None
    max_file_size: Size | None = None


class _Supervision(_Table):
    max_restarts: Count | None = None
    max_identical_crashes: Count | None = None
    restart_backoff: Duration | None = None
    max_context_resets: Count | None = None
    hang_timeout: Duration | None = None
    limit_poll_base: Duration | None = None
    limit_poll_max: Duration | None = None
    on_worker_lost: Annotated[Literal["requeue", "escalate"], Word] | None = None
    max_duration: Duration | None = None


class _Step(_Table):
    kind: Annotated[Literal["wait", "fallback_agent", "fallback_provider", "fallback_model", "ask_user", "fail"], Word]
    max_wait: Duration | None = None
    agent: str | None = None
    provider: str | None = None
    model: str | None = None


class _Fallback(_Table):
    chain: list[_Step] = Field(default_factory=list)


class _Notify(_Table):
    webhook: Annotated[str, AfterValidator(_url)] | None = None
    command: Annotated[list[str], BeforeValidator(_command_line)] = Field(default_factory=list)


class _File(_Table):
    recovery: _Recovery = Field(default_factory=_Recovery)
    workspace: _Workspace = Field(default_factory=_Workspace)
    notify: _Notify = Field(default_factory=_Notify)
    supervision: _Supervision | None = None
    fallback: _Fallback | None = None


_TABLES: dict[str, type[_Table]] = {
    "recovery": _Recovery,
    "workspace": _Workspace,
    "supervision": _Supervision,
    "fallback": _Fallback,
    "chain": _Step,
    "notify": _Notify,
}


@dataclass(frozen=True)
class PolicyFile:
    name: str
    data: bytes
    trusted: bool


def combine(files: list[PolicyFile]) -> Policy:
    """A later file's keys replace an earlier one's, except `ignore`, whose patterns add up."""
    policy = Policy()
    for file in files:
        parsed, unused = _parse(file)
        workspace = parsed.workspace.model_dump(exclude_unset=True)
        workspace["ignore"] = [*policy.workspace.ignore, *parsed.workspace.ignore]
        notice = printable(f"{file.name}: this release does not act on {', '.join(f'[{name}]' for name in unused)}.")
        policy = Policy(
            recovery=replace(policy.recovery, **parsed.recovery.model_dump(exclude_unset=True)),
            workspace=replace(policy.workspace, **workspace),
            notify=replace(policy.notify, **parsed.notify.model_dump(exclude_unset=True)),
            notices=[*policy.notices, notice] if unused else policy.notices,
        )
    return policy


def _parse(file: PolicyFile) -> tuple[_File, list[str]]:
    """The file, and the tables in it that are valid but have no effect."""
    text = _decode(file.data)
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Use straight quotes, not curly ones." if re.search("=\\s*\\[?[\u2018\u201c]", text) else ""
        raise _bad(file, f"it is not valid TOML: {error}.{hint}") from None
    trusted_only = [name for name in TRUSTED_TABLES if name in tables]
    if trusted_only and not file.trusted:
        why = "an agent or a cloned repository could have written it. Move it to your own settings, or to --policy"
        raise _bad(file, f"[{trusted_only[0]}] is not allowed in a workspace's file, because {why}.")
    try:
        parsed = _File.model_validate({name: table for name, table in tables.items() if name not in _RESERVED})
    except ValidationError as error:
        raise _bad(file, "; ".join(map(_describe, error.errors()[:5])) + ".") from None
    return parsed, [name for name, table in tables.items() if name not in _ACTED_ON and table]


def _decode(data: bytes) -> str:
    """As editors save it: with a byte order mark, in UTF-16, in a legacy encoding, with any line ends."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    # A no-break space, as pasted from a web page, counts as a space outside of quotes.
    return "\n".join(re.sub("^[^\"']*", lambda start: start[0].replace("\xa0", " "), line) for line in lines)


def _describe(error: Any) -> str:
    names = [part for part in error["loc"] if isinstance(part, str) and re.fullmatch(r"[^\[\]]+", part)]
    place = ".".join(names)
    if error["type"] == "model_type":
        return f"{place} must be a table, written [{place}]"
    if error["type"] != "extra_forbidden":
        value = "" if names[0] == "notify" else f" = {str(error['input'])[:60]!r}"  # It may hold a secret.
        return f"{place}{value}: {error['msg'].removeprefix('Value error, ')}"
    known = list((_TABLES.get(names[-2], _File) if len(names) > 1 else _File).model_fields)
    home = next((table for table, model in _TABLES.items() if names[-1] in model.model_fields), None)
    close = difflib.get_close_matches(names[-1].lower(), known, 1)
    hint = f"it belongs under [{home}]" if home else f"did you mean {close[0]}" if close else f"use {', '.join(known)}"
    return f"{place} is not a setting ({hint})"


def _bad(file: PolicyFile, why: str) -> TakebackError:
    return TakebackError("bad_policy", printable(f"{file.name}: {why}"))
