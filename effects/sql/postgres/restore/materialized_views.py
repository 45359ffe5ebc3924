"""Materialized views that were computed from rows which a revert takes back."""

from collections.abc import Callable
from dataclasses import replace

from takeback.effects.sql.postgres.address import message_of
from takeback.effects.sql.postgres.model import Dumps, Step
from takeback.effects.sql.postgres.restore.missed_parts import attempt
from takeback.effects.sql.postgres.wire import Wire, literal

# REFRESH gives a view a new file. With CONCURRENTLY, only the statistics tell.
_VERSIONS = """select json_object_agg(format('%s.%I', relnamespace::regnamespace, relname), concat_ws(' ', relfilenode,
  pg_stat_get_tuples_inserted(oid), pg_stat_get_tuples_deleted(oid)) order by oid)
  from pg_class where relkind = 'm' and relispopulated"""
_SOURCES = """with recursive named as (
    select oid, format('%s.%I', relnamespace::regnamespace, relname) as name from pg_class),
  uses(reader, source) as (
    select ev_class, case refclassid when 'pg_class'::regclass then refobjid end from pg_rewrite r join pg_depend
      on classid = 'pg_rewrite'::regclass and objid = r.oid
      and refclassid in ('pg_class'::regclass, 'pg_proc'::regclass)
    union select inhparent, inhrelid from pg_inherits),
  sources(oid) as (select oid from named where name = {view} union select source from sources join uses on reader = oid)
  select json_agg(name) from sources left join named using (oid)"""
"""Null stands for a function, which may read any table."""


def versions(wire: Wire) -> dict[str, str]:
    return wire.json(_VERSIONS) or {}


def around(wire: Wire, step: Step, make: Callable[[], Step]) -> Step:
    """Those that were refreshed since the step's other side are computed again, or else are missed."""
    if not (step.dumps and (step.dumps.stale or (step.dumps.views and step.tables))):
        return make()
    before = versions(wire)
    done = make()
    assert done.dumps
    after, known, owed = versions(wire), dict(step.dumps.views), dict(step.dumps.stale)
    tables = {side.name for each in step.tables for side in (each.old, each.new) if side}
    views, missed = {}, {}
    for name, version in before.items():
        is_due = name in owed or known.get(name, version) != version
        refusal = attempt(wire, f"REFRESH MATERIALIZED VIEW {name}") if is_due and after.get(name) == version else None
        views[name] = "" if is_due and not refusal else version
        if refusal and (owed[name] == _file(version) if name in owed else _may_read(wire, name, tables)):
            missed[name] = message_of(refusal).rstrip(". ")
    done = replace(done, dumps=(dumps := replace(done.dumps, views=tuple(views.items()), stale=())))
    if not missed:
        return done
    rest = done.rest or Step()
    left = rest.dumps or Dumps(dumps.new, dumps.new, differ=False, needed=False)
    rest = replace(rest, dumps=replace(left, stale=tuple((name, _file(before[name])) for name in missed)))
    lines = (f"the rows of materialized view {name}, which needs a refresh ({why})" for name, why in missed.items())
    return replace(done, missed=(*lines, *done.missed), rest=rest)


def _file(version: str) -> str:
    """The statistics may lag, so only a new file proves that someone else has refreshed it."""
    return version.split()[0]


def _may_read(wire: Wire, view: str, tables: set[str]) -> bool:
    read = wire.json(_SOURCES.format(view=literal(view))) or []
    return None in read or not tables.isdisjoint(read)
