"""One piece of work that touches every kind of effect, as a program and as a workflow."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import markers
from temporalio import activity, workflow
from temporalio.common import RetryPolicy

from takeback import journaled, recoverable, reversible
from takeback.effects.base.recorder import EffectRecorder


def migrate():
    import psycopg

    from takeback.effects import sql

    with sql.track(psycopg.connect(os.environ["DATABASE_URL"])) as database:
        database.execute("ALTER TABLE customers ADD COLUMN member boolean NOT NULL DEFAULT false")


def update():
    import sqlite3

    import psycopg

    from takeback.effects import sql

    with sql.track(psycopg.connect(os.environ["DATABASE_URL"])) as database:
        database.execute("UPDATE customers SET member = true WHERE name = 'Ada'")
    with sql.track(sqlite3.connect(os.environ["SQLITE_FILE"])) as database:
        database.execute("DELETE FROM customers WHERE name = 'Grace'")


def charge():
    import httpx

    from takeback.effects import http

    http.track(httpx.Client(base_url=os.environ["PAYMENTS"])).post("/charges", json={"amount": 2000})


def mail(subject, hold):
    from support.servers.smtp import new_mail
    from takeback.effects import mail

    mail.send(new_mail(subject), hold=hold)


def bucket():
    import boto3

    from takeback.effects import cloud

    cloud.track(boto3.Session()).client("s3").create_bucket(Bucket=os.environ["BUCKET"])


def command():
    from takeback.effects import commands

    commands.run(["mkdir", os.environ["FOLDER"]], undo=["rmdir", os.environ["FOLDER"]])


PARTS = {
    "migrate": migrate,
    "update": update,
    "charge": charge,
    "queue": lambda: mail("Queued", "1h"),
    "send": lambda: mail("Sent", 0),
    "bucket": bucket,
    "command": command,
}


@reversible(undo=journaled)
@activity.defn
def do_part(name: str) -> None:
    PARTS[name]()
    if name == "send" and activity.info().attempt == 1:
        raise ConnectionError("and so it is retried")


@recoverable
@workflow.defn
class Club:
    @workflow.run
    async def run(self) -> None:
        twice = RetryPolicy(timedelta(milliseconds=10), maximum_attempts=2)
        for name in PARTS:
            await workflow.execute_activity(
                do_part, name, start_to_close_timeout=timedelta(minutes=2), retry_policy=twice
            )


if __name__ == "__main__":
    Path("README.md").write_text("changed\n")
    journal = EffectRecorder.begin

    def behind_a_tripwire(self, effect, *rest):
        if not isinstance(effect, markers.Tripwire):
            markers.trip(Path(sys.argv[1], str(self.log.state().actions)))
        return journal(self, effect, *rest)

    EffectRecorder.begin = behind_a_tripwire
    for part in PARTS.values():
        part()
