"""Keeping a table's triggers and rules from acting again while its rows are put back."""

from collections.abc import Callable
from typing import Any

import psycopg

from takeback.effects.base.effect import Stuck
from takeback.effects.sql.postgres.query_runner import QueryRunner
from takeback.effects.sql.postgres.restore.row_exchange import Exchange
from takeback.effects.sql.postgres.rows import row_of

_GRANT = "GRANT SET ON PARAMETER session_replication_role TO {}"


class DisabledTriggers:
    """Disables triggers and rules by ALTER TABLE, or else by acting as a replica.

    That takes no DDL, but the foreign keys are then ours to check.
    """

    def __init__(self, db: QueryRunner, tables: list[Exchange], avoid_ddl: bool) -> None:
        self._db, self._tables = db, tables
        self._may_be_replica = avoid_ddl and not any(each.facts["deferred_keys"] for each in tables)
        self.is_replica = False
        self._undo: list[str] = []

    def begin(self) -> None:
        if any(state == "O" for each in self._tables for _, state in each.facts["reactions"]):
            self.try_as_replica()
        for table in self._tables:
            changes = [
                (f"DISABLE {what}", f"ENABLE {'ALWAYS ' * (state == 'A')}{what}")
                for what, state in table.facts["reactions"]
                if state == "A" or (state == "O" and not self.is_replica)
            ]
            changes += [("NO FORCE ROW LEVEL SECURITY", "FORCE ROW LEVEL SECURITY")] * table.facts["hidden"]
            for off, on in changes:
                self.alter(f"ALTER TABLE ONLY {table.image.name} {off}", f"{table.image.name} has triggers or rules")
                self._undo.append(f"ALTER TABLE ONLY {table.image.name} {on}")

    def try_as_replica(self) -> bool:
        only_for_replicas = any(state == "R" for each in self._tables for _, state in each.facts["reactions"])
        if self._may_be_replica and not only_for_replicas and not self.is_replica:
            try:
                with self._db.savepoint():
                    self._db.run("set local session_replication_role = replica")
                self.is_replica = True
            except psycopg.errors.InsufficientPrivilege:
                self._may_be_replica = False
        return self.is_replica

    def alter(self, statement: str, why: str) -> None:
        role = self._db.run("select quote_ident(current_user)")
        try:
            self._db.run(statement)
        except psycopg.errors.InsufficientPrivilege:
            advice = f"The role must own it, or with the triggers installed by a migration, have: {_GRANT.format(role)}"
            raise Stuck(f"The table {why}, which must not act in a revert. {advice}") from None

    def end(self, ask: Callable[[str], str | None]) -> None:
        for statement in self._undo:
            self._db.run(statement)
        if self.is_replica:
            self._db.run("set local session_replication_role = origin")
            for table in self._tables:
                for key in table.facts["parents"] if table.image.rows.count else ():
                    _check_parents(table, key, ask)
                for key in table.facts["references"] if table.going else ():
                    _check_children(table, key, ask)


def _check_parents(table: Exchange, key: dict[str, Any], ask: Callable[[str], str | None]) -> None:
    """Raise unless each row that came has the row that it refers to, which nobody can delete from here on."""
    if not set(key["from"]) <= set(table.image.names):
        return
    values = ", ".join(f"(r).{column}" for column in key["from"])
    wanted = f"(select {values} from {table.shape}_come except select {values} from {table.shape}_go) c"
    parent = f"select from {key['parent']} p where {row_of('p', key['to'])} = {row_of('c', key['from'])}"
    parent += " for key share" * key["may_lock"]
    whole = f"{row_of('c', key['from'])} is not null"
    if value := ask(f"select {row_of('c', key['from'])}::text from {wanted} where {whole} and not exists ({parent})"):
        raise Stuck(f"A row of {table.image.name} would refer to {value[:200]} in {key['name']}, which is gone.")


def _check_children(table: Exchange, key: dict[str, Any], ask: Callable[[str], str | None]) -> None:
    """Raise if a row refers to one that went."""
    if not key["stored"]:
        return
    child = row_of("t", key["from"])
    orphans = f"select row(t.*)::text from only {key['child']} t where {child} is not null"
    orphans += f" and not exists (select from {key['parent']} p where {row_of('p', key['to'])} = {child})"
    if set(key["to"]) <= set(table.image.names):
        values = ", ".join(f"(r).{column}" for column in key["to"])
        orphans += (
            f" and {child} in (select {values} from {table.shape}_go except select {values} from {table.shape}_come)"
        )
    if row := ask(f"{orphans} limit 1"):
        raise orphaned(row, key["child"], table.image.name)


def orphaned(row: str, child: str, parent: str) -> Stuck:
    return Stuck(
        f"The row {row[:200]} of {child} now refers to a row of {parent} that would go. Delete or change it first."
    )
