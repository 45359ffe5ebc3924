"""Materialized views that were computed from rows which a revert takes back."""

from collections.abc import Callable
from dataclasses import replace

from takeback.effects.sql.postgres.missed import attempt
from takeback.effects.sql.postgres.model import Step
from takeback.effects.sql.postgres.wire import Wire

# REFRESH gives a view a new file. With CONCURRENTLY, only the statistics tell.
_VERSIONS = """select json_object_agg(format('%s.%I', relnamespace::regnamespace, relname), concat_ws(' ', relfilenode,
  pg_stat_get_tuples_inserted(oid), pg_stat_get_tuples_deleted(oid)) order by oid)
  from pg_class where relkind = 'm' and relispopulated"""


def versions(wire: Wire) -> dict[str, str]:
    return wire.json(_VERSIONS) or {}


def around(wire: Wire, step: Step, make: Callable[[], Step]) -> Step:
    """Those that were refreshed since the step's other side are computed again, where the role may."""
    if not (step.dumps and step.dumps.views and step.tables):
        return make()
    before = versions(wire)
    done = make()
    after = versions(wire)
    stale = [name for name, version in step.dumps.views if name in before and version != before[name]]
    for name in stale:
        if after.get(name) == before[name]:
            attempt(wire, f"REFRESH MATERIALIZED VIEW {name}")
    return replace(done, dumps=done.dumps and replace(done.dumps, views=tuple((name, "") for name in stale)))
