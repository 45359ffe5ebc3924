"""The policy's `[mail]` table."""

import difflib
import ipaddress
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from takeback.contract.policy.placeholders import REFERENCE
from takeback.contract.policy.tables import PolicyTable
from takeback.contract.policy.values import Count, Word, duration

_OF_THE_SERVER = ("port", "security", "username", "password", "ca_file")
_OTHER_NAMES = {
    "from": "sender",
    **dict.fromkeys(("server", "smtp", "smtp_host", "url"), "host"),
    **dict.fromkeys(("user", "login"), "username"),
    **dict.fromkeys(("tls", "ssl", "starttls", "use_tls", "use_ssl"), "security"),
    **dict.fromkeys(("window", "delay"), "hold"),
}


def hold_seconds(value: object) -> float:
    """Read how long mail is held. Unlike other durations, it may be zero."""
    return 0.0 if isinstance(value, str) and re.fullmatch(r"\s*0+\s*(s|m|h|d)?\s*", value) else duration(value)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _host(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text.strip("[]")))
    except ValueError:
        if re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", text):
            return text
    raise ValueError('it must be a name or an address alone, such as "smtp.example.com". The port has its own key')


def _port(number: int) -> int:
    if not 0 < number < 65536:
        raise ValueError("it must be from 1 to 65535")
    return number


def _one_line(text: str) -> str:
    if not text.strip() or re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("it must be one line of text")
    return text.strip()


def _reference(text: str) -> str:
    if not REFERENCE.fullmatch(text):
        raise ValueError('it must name a variable, as in "${SMTP_PASSWORD}", so that the password is in no file')
    return text


def _mailbox(text: str) -> str:
    if not re.fullmatch(r"[^\s<>@,;]+@[^\s<>@,;]+|[^<>]*<[^\s<>@]+@[^\s<>@]+>", text):
        raise ValueError('it must be one address, such as "Shop <shop@example.com>"')
    return text


def _full_path(text: str) -> str:
    if not text.startswith(("/", "~/")):
        raise ValueError("it must be a full path, because the worker has another folder")
    return text


_Line = Annotated[str, Field(strict=True), AfterValidator(_one_line)]


class Mail(PolicyTable):
    host: Annotated[_Line, Word, AfterValidator(_host)] | None = None
    port: Annotated[Count, AfterValidator(_port)] | None = None
    security: Annotated[Literal["starttls", "tls", "none"], Word] | None = None
    username: _Line | None = None
    password: Annotated[_Line, AfterValidator(_reference)] | None = None
    ca_file: Annotated[_Line, AfterValidator(_full_path)] | None = None
    sender: Annotated[_Line, AfterValidator(_mailbox)] | None = None
    hold: Annotated[float, BeforeValidator(hold_seconds)] | None = None


def add(earlier: dict[str, Any], table: Any) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError("mail must be a table, written [mail]")
    try:
        given = {key: value for key, value in Mail.model_validate(table).given().items() if value is not None}
    except ValidationError as error:
        raise ValueError("; ".join(map(_explain, error.errors()[:5]))) from None
    if "host" in earlier and given.get("host", earlier["host"]) != earlier["host"]:
        # One server's password is not for another.
        earlier = {key: value for key, value in earlier.items() if key not in _OF_THE_SERVER}
    settings = {**earlier, **given}
    in_the_clear = settings.get("security") == "none" and "host" in settings and not is_loopback(settings["host"])
    if in_the_clear and "password" in settings:
        raise ValueError('mail.security = "none" would send the password in the clear. Use "starttls" or "tls"')
    return settings


def _explain(detail: Any) -> str:
    """Say what is wrong with a key, with no value, which may be a password in the wrong place."""
    key = str(detail["loc"][0])[:60]
    if detail["type"] != "extra_forbidden":
        return f"mail.{key}: {detail['msg'].removeprefix('Value error, ')}"
    close = difflib.get_close_matches(_OTHER_NAMES.get(key.lower(), key.lower()), Mail.model_fields, 1)
    hint = f"did you mean {close[0]}" if close else f"use {', '.join(Mail.model_fields)}"
    return f"mail.{key} is not a setting ({hint})"
