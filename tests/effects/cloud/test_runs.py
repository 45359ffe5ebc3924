"""The HTTP and cloud pages' examples under the real command line, and cloud calls in a workflow's steps."""

import io
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from boto3.s3.transfer import TransferConfig
from temporalio import activity

from support.paths import ROOT
from support.servers.aws import KEYS, REGION, aws, new_name  # noqa: F401
from support.servers.http_shop import shop, shops  # noqa: F401
from support.workflows.publishing import Publishing
from takeback import journaled, reversible
from takeback.effects import cloud

pytestmark = pytest.mark.long

# ruff: noqa: F811


def example(page, language):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]


def test_one_rollback_takes_both_examples_back(project, aws, shop):
    policy = project.beside("policy.toml")
    policy.write_text(example("http", "toml"))
    (project / "report.csv").write_text("total\n5\n")
    shop.documents["terms"] = terms = ("application/json", b'{"version": 1}')
    env = {name.upper(): value for name, value in KEYS.items()} | {"AWS_EC2_METADATA_DISABLED": "true"}
    env |= {"AWS_ENDPOINT_URL": aws.url, "AWS_DEFAULT_REGION": REGION, "no_proxy": "127.0.0.1"}
    env |= {"SHOP_URL": shop.url, "SHOP_TOKEN": "dummy-shop-token"}
    script = example("http", "python") + example("cloud", "python")
    (project / "agent.py").write_text(script)
    project.takeback("run", "--policy", policy, "--", sys.executable, "agent.py", env=env)
    shown = project.takeback("diff").stdout + project.takeback("rollback", "--dry-run").stdout
    assert "Delete the bucket quarterly-reports for good" in shown and f"Compensation: POST {shop.url}/refunds" in shown
    project.takeback("rollback", "--yes")
    assert (shop.refunds, shop.items, shop.documents) == ([{"charge": "ch_1"}], {}, {"terms": terms})
    assert aws.client(aws.session(), "s3").list_buckets()["Buckets"] == []
    assert "QueueUrls" not in aws.client(aws.session(), "sqs").list_queues()
    shown += str(project.events()) + "".join(each.read_text() for each in project.home.glob("store/runs/*/log"))
    assert not any(secret in shown for secret in [*KEYS.values(), env["SHOP_TOKEN"]])


async def test_steps_that_share_a_client_are_taken_back_each_by_itself(unstarted_worker, project, aws, monkeypatch):
    monkeypatch.setenv("TAKEBACK_HOME", str(project.home))
    s3, name = aws.client(cloud.track(aws.session()), "s3"), new_name()

    @reversible(undo=journaled)
    @activity.defn(name="publish")
    def publish(text: str) -> None:
        s3.create_bucket(Bucket=name)
        s3.upload_fileobj(io.BytesIO(text.encode()), name, "report", Config=TransferConfig(multipart_threshold=1))

    with ThreadPoolExecutor(2) as threads:
        async with unstarted_worker.worker(workflows=[Publishing], activities=[publish], activity_executor=threads):
            run = await unstarted_worker.begin("Publishing")
            await run.result()
            assert (await run.do("undo"))["reverted"] == ["a2"]
            assert s3.get_object(Bucket=name, Key="report")["Body"].read() == b"first"
            assert (await run.do("rollback"))["reverted"] == ["a1"]
    assert name not in str(s3.list_buckets()["Buckets"])
