"""Each kind of effect as a tool, against real servers."""

import os
import sqlite3
from contextlib import closing

from support.harness.mcp_client import serving
from support.harness.project import until
from support.servers.aws import KEYS, REGION, aws, new_name  # noqa: F401
from support.servers.http_shop import shop, shops  # noqa: F401
from support.servers.smtp import make_smtp_server, smtp_server  # noqa: F401


def rows(path, query):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(query).fetchall()


async def test_one_rollback_takes_back_every_kind_but_a_sent_mail(project, shop, smtp_server, aws):  # noqa: F811
    database, policy = project.beside("shop.db"), project.beside("policy.toml")
    rows(database, "create table orders as select 1 as id, 'open' as state")
    policy.write_text(smtp_server.table("[http]", f'allow_hosts = ["{shop.host}"]'))
    env = {"SHOP_DB": f"sqlite:///{database}", "SHOP_TOKEN": "hunter2-hunter2"}
    env |= {name.upper(): value for name, value in KEYS.items()}
    env |= {"AWS_ENDPOINT_URL": aws.url, "AWS_DEFAULT_REGION": REGION, "AWS_EC2_METADATA_DISABLED": "true"}
    project.env = {k: v for k, v in project.env.items() if not (k.startswith("AWS_") or k.lower().endswith("_proxy"))}
    bucket = {"service": "s3", "operation": "create_bucket", "parameters": {"Bucket": new_name()}}

    def buckets():
        """Other tests' are among them: moto has one account for the whole process."""
        return [each["Name"] for each in aws.client(aws.session(), "s3").list_buckets()["Buckets"]]

    async with serving(project, "--policy", policy, env=env) as agent:
        letter = {"to": ["ann@b.test"], "body": "Hello"}
        sent = await agent.call("send_mail", subject="Sent", hold="0s", **letter)
        until(lambda: smtp_server.envelopes)
        (project / "edited").write_text("by the agent's own tool")
        refund = {"method": "POST", "url": "/refunds", "json": {"charge": "{response.id}"}}
        done = [
            await agent.call("http_request", method="POST", url=f"{shop.url}/charges", json={"sum": 5}, undo=refund),
            await agent.call("run_sql", url="${SHOP_DB}", sql="update orders set state = ?", parameters=["paid"]),
            await agent.call("send_mail", subject="Held", **letter),
            await agent.call("cloud_call", **bucket),
            await agent.call("run_command", command=["mkdir", "out", "../lease"], undo=["rmdir", "out", "../lease"]),
        ]
        assert all(each["reversible"] for each in done) and not sent["reversible"]
        assert done[0]["status"] == 201 and [each["kind"] for each in done[-1]["actions"]] == ["command", "files"]
        kinds = {action["id"]: action["kind"] for action in reversed((await agent.call("log"))["actions"])}
        assert list(kinds.values()) == ["mail", "files", "http", "sql", "mail", "cloud", "files", "command"]
        assert [kinds[each["actionId"]] for each in done] == ["http", "sql", "mail", "cloud", "command"]

        read = await agent.call("http_request", method="GET", url=f"{shop.url}/nothing")
        assert (read["status"], read["actionId"]) == (404, None)
        shown = await agent.call("run_command", command=["sh", "-c", "cat; echo $SHOP_TOKEN; exit 3"])
        assert (shown["exitCode"], shown["stdout"], shown["reversible"]) == (3, "[redacted]\n", False)
        assert (await agent.call("run_sql", url="${SHOP_DB}", sql="select * from orders"))["rows"] == [[1, "paid"]]
        assert await agent.refusal("send_mail", subject="Hi\nBcc: eve@b.test", **letter) == "bad_mail"
        assert await agent.refusal("run_sql", url="sqlite:///${SHOP_TOKEN}", sql="select 1") == "malformed"
        assert await agent.refusal("run_sql", url="${SHOP_TOKEN}", sql="select 1") == "missing_credential"

        assert len((await agent.call("diff"))["effects"]) == len(done) + 1
        assert bucket["parameters"]["Bucket"] in buckets()
        result = await agent.call("rollback")
    assert (result["complete"], result["failed"]) == (False, [sent["actionId"]])
    assert (shop.refunds, smtp_server.subjects) == ([{"charge": "ch_1"}], ["Sent"])
    assert rows(database, "select * from orders") == [(1, "open")]
    assert bucket["parameters"]["Bucket"] not in buckets()
    assert os.listdir(project) == [] and not project.beside("lease").exists()
