"""The examples of the HTTP and cloud pages, as written, under the real command line and worker."""

import re
import sys
from pathlib import Path

from support.aws import KEYS, REGION, aws  # noqa: F401
from support.http_shop import shop, shops  # noqa: F401

# ruff: noqa: F811


def example(page, language):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text()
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
    print(shown)
    assert "Delete the bucket quarterly-reports for good" in shown and f"Compensation: POST {shop.url}/refunds" in shown
    project.takeback("rollback", "--yes")
    assert (shop.refunds, shop.items, shop.documents) == ([{"charge": "ch_1"}], {}, {"terms": terms})
    assert aws.client(aws.session(), "s3").list_buckets()["Buckets"] == []
    assert "QueueUrls" not in aws.client(aws.session(), "sqs").list_queues()
    shown += str(project.events()) + "".join(each.read_text() for each in project.home.glob("store/runs/*/log"))
    assert not any(secret in shown for secret in [*KEYS.values(), env["SHOP_TOKEN"]])
