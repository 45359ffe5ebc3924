"""The console's settings: where it listens, which proxy headers it trusts, and what it links to."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.worker.isolation import LOOPBACK

TOKEN_VARIABLE = "TAKEBACK_CONSOLE_TOKEN"
PROXY_SECRET_VARIABLE = "TAKEBACK_CONSOLE_PROXY_SECRET"


@dataclass(frozen=True)
class ConsoleSettings:
    host: str = LOOPBACK
    port: int | None = None
    public_url: str | None = None
    trace_url: str | None = None
    temporal_ui: str | None = None
    user_header: str = "X-Forwarded-User"
    groups_header: str = "X-Forwarded-Groups"
    operator_groups: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name in ("public_url", "trace_url", "temporal_ui"):
            if (url := getattr(self, name)) and not _is_web_address(url):
                reason = f"--{name.replace('_', '-')} must be an http:// or https:// address, not {url}."
                raise TakebackError("bad_settings", printable(reason))
        if self.public_url and re.search("[?#]", self.public_url):
            raise TakebackError("bad_settings", "--public-url may have a path, but no ? or #.")
        for header in (self.user_header, self.groups_header):
            if not re.fullmatch(r"[\w-]+", header, re.ASCII):
                raise TakebackError("bad_settings", printable(f"{header} is not the name of a header."))
        if self.trace_url and "{traceId}" not in self.trace_url:
            raise TakebackError("bad_settings", "--trace-url needs {traceId} where the trace's id goes.")

    def address(self, port: int) -> str:
        host = LOOPBACK if self.host in ("0.0.0.0", "::") else f"[{self.host}]" if ":" in self.host else self.host
        return (self.public_url or f"http://{host}:{port}").rstrip("/") + "/"


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
