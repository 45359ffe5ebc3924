"""The SQLite engine: journaling tracked connections, and taking snapshots of tracked databases.

Temporary triggers capture a tracked connection's changes, and snapshots those of any client.
"""

from takeback.effects.sql.sqlite.connection.sqlalchemy_engine import track_sqlalchemy
from takeback.effects.sql.sqlite.connection.tracked import track
from takeback.effects.sql.sqlite.found import identity_at, snapshot_found, without_journaled
from takeback.effects.sql.sqlite.mcp_tool import execute
from takeback.effects.sql.sqlite.snapshots import changes, is_empty, is_unwritten_since, snapshot
from takeback.effects.sql.sqlite.urls import absolute, name_of

__all__ = [
    "absolute",
    "changes",
    "execute",
    "identity_at",
    "is_empty",
    "is_unwritten_since",
    "name_of",
    "snapshot",
    "snapshot_found",
    "track",
    "track_sqlalchemy",
    "without_journaled",
]
