"""The variables by which frameworks and hosts name a database: as a URL, or in parts."""

import re
from collections.abc import Iterator

from takeback.effects.sql.discovery import addresses
from takeback.effects.sql.discovery.addresses import Address
from takeback.effects.sql.discovery.env_files import ProjectVariables

_URL = re.compile(
    r"(?P<stem>(\w+_)?(DATABASE|DATASOURCE|DB|POSTGRES|POSTGRESQL|PG|SQL|SQLITE|MYSQL|MARIADB|MONGO|MONGODB))_"
    r"(\w+_)?(URL|URI|DSN|CONNECTION_STRING)(_\w+)?|DIRECT_URL|(GOOSE_)?DBSTRING"
)
_ALWAYS_A_DATABASE = ("DATABASE_URL", "DATABASE_URI", "DATABASE_DSN", "DB_URL", "DB_DSN")
_THROWAWAY = re.compile(r"(^|_)(TEST|TESTS|TESTING|E2E|SHADOW)(_|$)")
"""Every run of the tests, or of Prisma, wipes these."""
_GROUP = re.compile(
    r"(PG)(?:DATABASE)|((?:\w+_)?(?:DB|DATABASE|POSTGRES|POSTGRESQL|PG|SQL|MYSQL|MARIADB)_)(?:NAME|DATABASE|DB|DBNAME)"
)
_ENDINGS = {
    "host": ("HOST", "HOSTNAME", "SERVER"),
    "port": ("PORT",),
    "user": ("USER", "USERNAME"),
    "password": ("PASSWORD", "PASS"),
    "engine": ("CONNECTION", "ENGINE", "DIALECT", "CLIENT", "DRIVER", "TYPE", "ADAPTER"),
}
_FOR_LIBPQ = ("host", "hostaddr", "port", "user", "password", "service")
_PORTS = {"3306": "mysql", "1433": "sqlserver", "27017": "mongodb", "1521": "oracle", "6379": "redis"}


def addresses_in(variables: ProjectVariables) -> Iterator[tuple[str, Address]]:
    """Yield each database's address, with the variable that names it."""
    values = {name: value.strip() for name, value in variables.values.items() if value and not _THROWAWAY.search(name)}
    libpq = {key: value for key in _FOR_LIBPQ if (value := values.get(f"PG{key.upper()}"))}
    by_url = []
    for name in sorted(values, key=lambda name: (name != "DATABASE_URL", name)):
        if match := _URL.fullmatch(name):
            beside = _parts(values, f"{match['stem']}_")  # Spring keeps the user and the password apart.
            defaults = libpq | {key: beside[key] for key in ("user", "password") if key in beside}
            if address := addresses.parse(values[name], variables.folder, defaults, name in _ALWAYS_A_DATABASE):
                by_url.append(address)
                yield name, address
    for name, prefix in _groups(values).items():
        parts = _parts(values, prefix) | {"dbname": values[name]}
        if name == "POSTGRES_PASSWORD":
            if by_url:
                continue
            parts["dbname"] = parts.get("user", "postgres")
        # These set up the container that a URL then names, by whatever host and port it is reached from here.
        host = parts.get("host", "")
        may_be_container = "." not in host and not addresses.is_local(host)
        if may_be_container and any(parts["dbname"] == it.database for it in by_url):
            continue
        if address := _from_parts(prefix, parts, libpq, variables):
            yield name, address


def _groups(values: dict[str, str]) -> dict[str, str]:
    """For each set of parts, the variable that stands for it, and the start of its names."""
    matches = filter(None, map(_GROUP.fullmatch, sorted(values)))
    names = {match[1] or match[2]: match[0] for match in matches}
    if "POSTGRES_PASSWORD" in values and not names:  # The image then names the database after its user.
        names["POSTGRES_"] = "POSTGRES_PASSWORD"
    return {name: prefix for prefix, name in names.items()}


def _parts(values: dict[str, str], prefix: str) -> dict[str, str]:
    """The host, port, user and so on that go with a prefix. POSTGRES_DB_NAME may go with POSTGRES_HOST."""
    prefixes = (prefix, prefix.removesuffix("DB_")) if prefix.endswith(("POSTGRES_DB_", "PG_DB_")) else (prefix,)
    return {
        key: values[start + ending]
        for key, endings in _ENDINGS.items()
        for start in reversed(prefixes)
        for ending in reversed(endings)
        if start + ending in values
    }


def _from_parts(
    prefix: str, parts: dict[str, str], libpq: dict[str, str], variables: ProjectVariables
) -> Address | None:
    engine = addresses.engine_in(parts.pop("engine", "")) or addresses.engine_in(prefix.replace("PG", "POSTGRES"))
    looks_like_a_file = not engine and parts["dbname"].endswith(addresses.SQLITE_ENDINGS)
    if engine == "sqlite" or looks_like_a_file:
        return addresses.of_file(parts["dbname"], variables.folder)
    if not engine and len(parts) == 1:  # A name alone may be anything's.
        return None
    engine = engine or _PORTS.get(parts.get("port", ""), "postgresql")
    if engine == "redis":
        return None
    if prefix != "PG" and "host" not in libpq:
        parts.setdefault("host", "localhost")
    return addresses.of_server(engine, libpq | parts if engine == "postgresql" else parts)
