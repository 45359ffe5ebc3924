"""Every use of SQLAlchemy's private names."""

from typing import Any

import sqlalchemy

from takeback.contract.library_checks import Library

SQLALCHEMY = Library("sqlalchemy", sqlalchemy.__version__, ">=2,<2.2")


def pool_entry_of(pooled_connection: object) -> Any:
    """The pool's entry for a connection that is checked out already. Only the `checkout` event gives it publicly."""
    return SQLALCHEMY.get(pooled_connection, "_connection_record")
