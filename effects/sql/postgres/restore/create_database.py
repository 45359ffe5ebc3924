"""Making the database itself, which no transaction can."""

import psycopg

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres.address import message_of
from takeback.effects.sql.postgres.dump.printed_sql import identifier
from takeback.effects.sql.postgres.query_runner import OwnRunner
from takeback.effects.sql.postgres.restore.missed_parts import is_refusal


def create(beside: OwnRunner, name: str, locale: str) -> None:
    # A server whose own databases use ICU would otherwise pass that on.
    has_providers = beside.connection.info.server_version >= 150000
    provider = "LOCALE_PROVIDER libc" if has_providers and locale and "LOCALE_PROVIDER" not in locale else ""
    beside.run(f"CREATE DATABASE {identifier(name)} TEMPLATE template0 {provider} {locale}")


def create_somehow(beside: OwnRunner, name: str, locale: str) -> str:
    """Create the database, if need be without the tablespace or the locale that the server lacks.

    Returns the options that it took.
    """
    for options in (locale, locale.partition(" TABLESPACE ")[0], locale.partition(" LC_COLLATE ")[0], ""):
        try:
            create(beside, name, options)
            break
        except psycopg.errors.InsufficientPrivilege as error:
            if not options:
                raise Stuck(f"The database is gone: {message_of(error)} Create it, and roll back again.") from None
        except psycopg.Error as error:
            if not (options and is_refusal(error)):
                raise
    return options
