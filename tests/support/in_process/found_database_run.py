"""A run in a project whose `.env` names a database, with no Temporal in between."""

import re

import psycopg

from support.checks.trees import next_tick
from support.in_process.hosted_run import ArchivingHostedRun
from takeback.contract.model.reports import Batch
from takeback.contract.policy.settings import Policy
from takeback.control.console import changes
from takeback.control.preview.factory import preview_run_of
from takeback.control.runs import start
from takeback.store.home import Home
from takeback.store.snapshots.capture import no_progress

SHOP = """
create table zq_customers (id serial primary key, name text);
insert into zq_customers (name) values ('zq-ann'), ('zq-bob')
"""
"""All that no viewer, history or bucket may learn begins with zq."""
MIGRATION = "alter table zq_customers add zq_plan text default 'zq-free'; delete from zq_customers where id = 1"


def leaked(shown):
    return re.findall(r".{0,60}zq[-_](?:ann|bob|cust|plan|free|priv|notes|seven|new|1\d\d\d).{0,30}", str(shown))


class FoundRun(ArchivingHostedRun):
    def __init__(self, stored, database, started=False):
        if not started:
            start.take_first_snapshot(stored, Policy(), no_progress)
            [entry] = stored.log.state().databases
            assert entry["found"] and entry["snapshot"], entry
        super().__init__(stored)
        self.stored, self.database, self.home = stored, database, Home(stored.home.path)

    def call(self, sql=None, file=None, commit=True):
        """One tool call."""
        next_tick()
        with self.stored.log.transaction() as log:
            self.workspace.begin_action(log, "It")
            if file:
                with open(f"{self.workspace.path}/{file}", "w") as written:
                    written.write("code\n")
            with psycopg.connect(self.database.url) as connection:
                connection.execute(sql or "select")
                (connection.commit if commit else connection.rollback)()
            self.workspace.record_changes(log, keep_counting=False)
        self.hear()

    def hear(self):
        while batches := self.stored.log.read(self.state.log_offset):
            for batch in batches:
                self.report(Batch.model_validate(batch))

    def preview(self, command, **fields):
        with preview_run_of(self.state.wire(), self.home) as copy:
            return copy.preview(command, fields)

    def on_the_page(self, is_viewer):
        """All that the console reads from the store, or from the database."""
        state = self.state.wire()
        confirmation = next(each for each in reversed(self.state.events) if "reverted" in each.payload).public()
        return [
            changes.diff(state, self.home, None, is_viewer),
            *(changes.preview(state, self.home, "rollback", {"force": it}, is_viewer, []) for it in (False, True)),
            changes.result(state, self.home, confirmation, is_viewer),
        ]
