"""Refreshing the materialized views that were computed from rows which a revert takes back."""

from collections.abc import Callable
from dataclasses import replace

from takeback.effects.sql.postgres.address import message_of
from takeback.effects.sql.postgres.model import Delta, DumpPair
from takeback.effects.sql.postgres.query_runner import QueryRunner, literal
from takeback.effects.sql.postgres.restore.missed_parts import attempt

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


def versions(db: QueryRunner) -> dict[str, str]:
    return db.json(_VERSIONS) or {}


def around(db: QueryRunner, delta: Delta, make: Callable[[], Delta]) -> Delta:
    """Call `make`, and then refresh the views that were refreshed after the delta.

    One that cannot be is noted as missed.
    """
    may_need_refresh = delta.dumps and (delta.dumps.stale or (delta.dumps.views and delta.tables))
    if not (delta.dumps and may_need_refresh):
        return make()
    before = versions(db)
    done = make()
    assert done.dumps
    after = versions(db)
    known = dict(delta.dumps.views)
    owed = dict(delta.dumps.stale)
    tables = {image.name for each in delta.tables for image in (each.old, each.new) if image}
    views, missed = {}, {}
    for name, version in before.items():
        is_due = name in owed or known.get(name, version) != version
        refusal = attempt(db, f"REFRESH MATERIALIZED VIEW {name}") if is_due and after.get(name) == version else None
        views[name] = "" if is_due and not refusal else version
        if refusal and (owed[name] == _file(version) if name in owed else _may_read(db, name, tables)):
            missed[name] = message_of(refusal).rstrip(". ")
    done = replace(done, dumps=(dumps := replace(done.dumps, views=tuple(views.items()), stale=())))
    if not missed:
        return done
    rest = done.rest or Delta()
    left = rest.dumps or DumpPair(dumps.new, dumps.new, differ=False, needed=False)
    rest = replace(rest, dumps=replace(left, stale=tuple((name, _file(before[name])) for name in missed)))
    lines = (f"the rows of materialized view {name}, which needs a refresh ({why})" for name, why in missed.items())
    return replace(done, missed=(*lines, *done.missed), rest=rest)


def _file(version: str) -> str:
    """The file in a view's version.

    The statistics may lag, so only a new file proves that someone else has refreshed it.
    """
    return version.split()[0]


def _may_read(db: QueryRunner, view: str, tables: set[str]) -> bool:
    read = db.json(_SOURCES.format(view=literal(view))) or []
    return None in read or not tables.isdisjoint(read)
