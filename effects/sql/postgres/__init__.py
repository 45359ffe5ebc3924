"""The PostgreSQL engine: journaling tracked connections, and taking snapshots of tracked databases."""

from takeback.contract.extras import needing

with needing("sql"):
    from takeback.effects.sql.postgres.address import absolute, name_of
    from takeback.effects.sql.postgres.drivers.detect import track, track_sqlalchemy
    from takeback.effects.sql.postgres.found import identity_at, snapshot_found, without_journaled
    from takeback.effects.sql.postgres.mcp_tool import execute
    from takeback.effects.sql.postgres.snapshot_effect import changes
    from takeback.effects.sql.postgres.snapshots import snapshot
    from takeback.effects.sql.postgres.unrestorable import unrestorable
    from takeback.effects.sql.postgres.write_detection import is_empty, is_unwritten_since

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
    "unrestorable",
    "without_journaled",
]
