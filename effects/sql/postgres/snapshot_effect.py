"""Making an effect of what changed in a tracked database between two snapshots."""

from dataclasses import replace

from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.sql.postgres import describe
from takeback.effects.sql.postgres.address import name_of
from takeback.effects.sql.postgres.dump.entries import WITH_DATA, differences
from takeback.effects.sql.postgres.effect import PostgresEffect, StoredDeltas
from takeback.effects.sql.postgres.rows import PostgresRowStore
from takeback.effects.sql.postgres.snapshot_diff import delta_between
from takeback.effects.sql.postgres.snapshots import Snapshot


def changes(recorder: EffectRecorder, url: str, before: Snapshot, after: Snapshot) -> PostgresEffect | None:
    if all(before.get(each) == after.get(each) for each in ("schema", "contents", "dump", "oid")):
        return None
    with PostgresRowStore(recorder.home) as store:
        delta = delta_between(store, before, after)
        dropped = after["oid"] is None and before["oid"] is not None
        if not (delta or dropped):
            return None
        assert delta.dumps
        entries = differences(store, delta)
        return PostgresEffect(
            database=name_of(url),
            url=recorder.vault.conceal(url),
            what="dropped the database" if dropped else describe.summary([delta], store),
            recreate=before.get("create") if dropped and not delta.dumps.locales else None,
            locales=delta.dumps.locales,
            schema_differs=bool(delta.things) or any(e and e.kind not in WITH_DATA for pair in entries for e in pair),
            only_sequences=not (dropped or replace(delta, sequences=[])),
            change=StoredDeltas.of(store, [delta]),
        )
