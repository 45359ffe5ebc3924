"""Parsing a database's address, from text that nobody has vouched for.

The URL that comes out is built anew from a host, a port, a name and a login. No other option is passed on, so none can
lead a contact elsewhere, or name a file to send.
"""

import getpass
import ipaddress
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

SOCKET_FOLDERS = ("/var/run/postgresql", "/run/postgresql", "/tmp")
SQLITE_ENDINGS = (".db", ".sqlite", ".sqlite3")
_ENGINES = {
    "postgresql": "postgres|postgis|pgsql|psql|timescale|^pgx?$|^ecto$",
    "sqlite": "sqlite|spatialite|^file$",
    "mysql": "mysql|mariadb|trilogy",
    "mongodb": "mongo",
    "sqlserver": "sqlserver|mssql|sqlsrv",
    "oracle": "oracle",
    "cockroachdb": "cockroach",
    "clickhouse": "clickhouse",
    "libsql": "libsql",
    "prisma": "^prisma$",
}
_OPTIONS = {
    **{name: name for name in ("host", "hostaddr", "port", "dbname", "user", "password", "service")},
    **{"socket": "host", "socket_dir": "host", "username": "user", "database": "dbname"},
}
_PLACE = re.compile(r"(?P<host>\[[^\]]*\]|[^:/?@\[\]]*)(:(?P<port>\d*))?(/(?P<dbname>[^?@]*))?")
_AT_IN_AN_OPTION = re.compile(r"([^?]*/[^?@]*)\?((?:[^@&]*&|(?:user|username|password)=[^&]*&?)*[^@]*)")
_NO_URL = "It is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE."


@dataclass(frozen=True)
class Address:
    engine: str
    database: str = ""
    """For SQLite, a real path."""
    host: str = ""
    port: int = 5432
    login: Mapping[str, str] = field(default_factory=dict, repr=False)
    problem: str | None = None
    """Why it is never contacted."""
    may_be_service: bool = False

    @property
    def name(self) -> str:
        if self.engine == "sqlite" or not self.host:
            return self.database
        port = "" if self.port == 5432 else f":{self.port}"
        return f"{self.engine}://{quote(self.host, safe=',:')}{port}/{self.database}"

    @property
    def url(self) -> str:
        if self.engine == "sqlite":
            return f"sqlite:///{quote(os.fsencode(self.database))}"
        options = urlencode({"host": self.host, "port": self.port, **self.login}, quote_via=quote)
        return f"postgresql:///{quote(self.database, safe='')}?{options}"

    @property
    def key(self) -> tuple[str, str, int, str]:
        return self.engine, "localhost" if self.host in ("127.0.0.1", "::1") else self.host, self.port, self.database


def engine_in(text: str) -> str | None:
    return next((engine for engine, pattern in _ENGINES.items() if re.search(pattern, text.lower())), None)


def is_local(host: str) -> bool:
    with suppress(ValueError):
        return "%" not in host and (ipaddress.ip_address(host).is_loopback or host == "0.0.0.0")
    return host == "localhost" or host.startswith("/")


def parse(text: str, folder: Path, defaults: Mapping[str, str], must_be_one: bool = False) -> Address | None:
    """Parse a URL, a libpq string or a path. Returns None if it is not a database's, or is one in memory."""
    text = re.sub(r"^(jdbc|r2dbc(:pool)?):", "", text)
    if re.match(r"(host|hostaddr|port|dbname|user|password|service|sslmode)=", text):
        try:
            return of_server("postgresql", {**defaults, **_options(shlex.split(text))})
        except ValueError:
            return Address("postgresql", problem=_NO_URL)
    scheme, colon, rest = text.partition(":")
    engine = engine_in(scheme.partition("+")[0]) if colon and re.fullmatch(r"[\w+.-]+", scheme) else None
    if engine == "sqlite":
        path, _, query = rest.partition("?")
        path = re.sub(r"^//(localhost(?=/))?" if scheme == "file" else r"^///?", "", path).removeprefix("file:")
        return None if "mode=memory" in query else of_file(unquote(path, errors="surrogateescape"), folder)
    if unset := _unset(text):
        return unset
    if text.endswith(SQLITE_ENDINGS) and not colon:
        return of_file(text, folder)
    if engine is None:
        if re.match(r"op://|encrypted:|\$[(\w]", text):
            return Address("unknown", problem="Its address is filled in by another program, such as a secrets manager.")
        return Address("unknown", problem=_NO_URL) if must_be_one and text != ":memory:" else None
    given = _split(rest.removeprefix("//")) if rest.startswith("//") else None
    if given is None:
        return Address(engine, problem=_NO_URL if engine == "postgresql" else _unsupported(engine))
    return of_server(engine, {**defaults, **given} if engine == "postgresql" else given)


def of_file(path: str, folder: Path) -> Address | None:
    if path in ("", ":memory:") or not path.isprintable():
        return None
    file = os.path.realpath(folder / path)
    # A relative path may start elsewhere: Prisma's starts at its schema.
    for each in (file, os.path.realpath(folder / "prisma" / path)):
        if os.path.isfile(each):
            return Address("sqlite", each)
    if not os.path.isabs(path):
        return None
    problem = None if os.path.isdir(os.path.dirname(file)) else "Its folder is not on this machine."
    return Address("sqlite", file, problem=problem)


def of_server(engine: str, given: Mapping[str, str]) -> Address:
    if unset := _unset(" ".join(given.values())):
        return unset
    host = given.get("host", "")
    port = given.get("port") or "5432"
    if not re.fullmatch(r"[0-9]{1,5}(,[0-9]*)*", port) or not 0 < int(port.partition(",")[0]) < 65536:
        return Address(engine, problem="Its port is not a number from 1 to 65535.")
    if not all(map(str.isprintable, given.values())) or re.search(r"[@=]|://", host + given.get("dbname", "")):
        # PostgreSQL's programs would read such a name as a whole address.
        return Address(engine, problem="Its address holds a character that cannot be passed on safely.")
    host = (
        re.sub(r"/\.s\.PGSQL\.\d+$", "", host) if host.startswith("/") else re.sub("(?i)^localhost$", "localhost", host)
    )
    if engine != "postgresql":
        problem = _unsupported(engine)
        return Address(engine, given.get("dbname", ""), host or "localhost", int(port.partition(",")[0]), {}, problem)
    login = {"user": given.get("user") or _user()} | {key: given[key] for key in ("password",) if given.get(key)}
    host = host or given.get("hostaddr") or given.get("service") or _default_host(port)
    address = Address(engine, given.get("dbname") or login["user"], host, int(port.partition(",")[0]), login)
    if "," in host + port:
        return replace(address, problem="It names several hosts.")
    if given.get("service") or given.get("hostaddr", host) != host:
        return replace(address, problem="Its `service` or `hostaddr` may lead to another machine.")
    if not is_local(host) and re.fullmatch(r"[\w-]+", host):
        problem = "Its host is neither localhost nor a running Compose service of this project that publishes its port."
        return replace(address, problem=problem, may_be_service=True)
    if not is_local(host):
        return replace(address, problem="Its host is not localhost, so it may be on another machine.")
    return address


def _unset(text: str) -> Address | None:
    """An address that is never contacted, if the text needs a variable that is not set.

    With a part left out, the address would be another database's.
    """
    match = re.search(r"\$\{(\w{1,80})\}", text)
    return Address("unknown", problem=f"Its address needs {match[1]}, which is not set.") if match else None


def _split(rest: str) -> dict[str, str] | None:
    """Split what follows a URL's `://` into its parts.

    People leave `@`, `/`, `?` and `#` unescaped in passwords, so the login ends at the last `@` that can end it.
    """
    if match := _AT_IN_AN_OPTION.fullmatch(rest):
        login, _, place = match[1].rpartition("@")
        query = match[2]
    else:
        login, _, place = rest.rpartition("@")
        place, _, query = place.partition("?")
    place, *properties = place.split(";")  # SQL Server's URLs have their password there.
    hosts, slash, path = place.partition("/")
    first, comma, _ = hosts.partition(",")
    if not (match := _PLACE.fullmatch(first + slash + path)) or ("@" in rest and properties):
        return None
    user, _, password = login.partition(":")
    given = {**match.groupdict(""), "host": match["host"].strip("[]") + comma, "user": user, "password": password}
    given["dbname"] = re.split("[&#]", given["dbname"])[0]
    options = {name: unquote(value) for name, value in _options(query.split("&")).items()}
    return {name: unquote(value) for name, value in given.items() if value} | options


def _options(pairs: list[str]) -> dict[str, str]:
    split = ((unquote(name), value) for name, _, value in (pair.partition("=") for pair in pairs))
    return {_OPTIONS[name]: value for name, value in split if name in _OPTIONS and value}


def _default_host(port: str) -> str:
    """The folder of the port's socket, or else localhost.

    Where libpq looks depends on how it was built, and other drivers take localhost.
    """
    return next((each for each in SOCKET_FOLDERS if os.path.exists(f"{each}/.s.PGSQL.{port}")), "localhost")


def _user() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return "postgres"


def _unsupported(engine: str) -> str:
    return f"Only PostgreSQL and SQLite can be protected, not {engine}."
