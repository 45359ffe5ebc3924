"""Finding the databases that a project names in its environment and its `.env`.

None is contacted, and no name is resolved.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from takeback.contract.text import LABEL_LIMIT, clean
from takeback.effects.sql.discovery.env_files import ProjectVariables, UnreadableEnvFile, variables_of

if TYPE_CHECKING:
    from takeback.effects.sql.discovery.addresses import Address

__all__ = ["NamedDatabase", "discover", "why_not_to_contact"]

MOST_NAMED = 20


@dataclass(frozen=True)
class NamedDatabase:
    url: str = field(repr=False)
    """It means the same in every process. Empty for one that is never to be contacted. An unprotected one has it only
    if it is not there yet, so that `why_not_to_contact` can tell when it has come."""
    name: str
    """As a tracked database's, with no password."""
    source: str
    """Such as `DATABASE_URL in .env`."""
    why_unprotected: str | None = None


def discover(workspace: Path, environ: Mapping[str, str]) -> list[NamedDatabase]:
    """List the databases that a project names.

    Several names for one database give one. A SQLite file in the workspace is left out: it is kept as a file.
    """
    workspace = Path(os.path.realpath(workspace))
    found: dict[object, NamedDatabase] = {}
    for variables in variables_of(workspace, environ):
        for key, database in _named_by(variables, workspace, environ):
            if len(found) == MOST_NAMED and key not in found:
                why = f"Only the first {MOST_NAMED} are looked at."
                return [*found.values(), NamedDatabase("", "Further databases", database.source, why)]
            found.setdefault(key, database)
    return list(found.values())


def why_not_to_contact(url: str) -> str | None:
    """Why a found database must not be contacted now, if so.

    Ask before each contact with a found database: a tunnel may have taken its port.
    """
    from takeback.effects.sql.discovery.addresses import parse

    if url.startswith("sqlite:"):  # A file that is gone has changed, and is not out of reach.
        return None
    address = parse(url, Path("/"), {})
    return _judge(address, "")[1].why_unprotected if address else "It has no address."


def _named_by(
    variables: ProjectVariables | UnreadableEnvFile, workspace: Path, environ: Mapping[str, str]
) -> Iterator[tuple[object, NamedDatabase]]:
    if isinstance(variables, UnreadableEnvFile):
        source = clean(variables.source, LABEL_LIMIT)
        yield variables, NamedDatabase("", f"Any database in {source}", source, variables.why)
        return
    from takeback.effects.sql.discovery.variables import addresses_in

    for variable, address in addresses_in(variables):
        if address.engine != "sqlite" or not Path(address.database).is_relative_to(workspace):
            source = clean(f"{variable} in {variables.sources[variable]}", LABEL_LIMIT)
            key, database = _judge(_published(address, [workspace, variables.folder]), source)
            yield key, database if database.url else _without_secrets(database, variables, environ)


def _published(address: "Address", folders: list[Path]) -> "Address":
    """Turn a Compose service's address into the one that it publishes.

    A host such as `db` means something only among a Compose project's containers.
    """
    if not address.may_be_service:
        return address
    from takeback.effects.sql.discovery import container_runtimes, containers

    place = containers.of_service(container_runtimes.running(), address.host, address.port, folders)
    return replace(address, host=place[0], port=place[1], problem=None) if place else address


def _judge(address: "Address", source: str) -> tuple[object, NamedDatabase]:
    """Decide whether a database may be protected. Also returns a key that is equal for all names of one database."""
    if address.problem:
        name = address.name or f"The database of {source}"
        return address.key if address.name else name, NamedDatabase("", name, source, address.problem)
    database = NamedDatabase(address.url, address.name, source)
    if address.engine == "sqlite":
        return address.key, database
    if not find_spec("psycopg"):
        from takeback.contract.extras import how_to_add

        return address.key, replace(database, url="", why_unprotected=f"It needs the extra `sql`. {how_to_add('sql')}")
    from takeback.effects.sql.discovery.listeners import listener_at

    listener = listener_at(address.host, address.port)
    if listener.server:
        return (listener.server, address.port, address.database), database
    return address.key, replace(database, url=address.url if listener.absent else "", why_unprotected=listener.why)


def _without_secrets(database: NamedDatabase, variables: ProjectVariables, environ: Mapping[str, str]) -> NamedDatabase:
    """Redact a database's name. Interpolation can put any variable into a name."""
    from takeback.contract.secrets.names import secrets_in

    secrets = secrets_in({name: environ[name] for name in variables.interpolated if name in environ})
    return replace(database, name=clean(database.name, LABEL_LIMIT, secrets))
