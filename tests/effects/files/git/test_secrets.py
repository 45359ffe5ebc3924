"""A secret in a commit's subject reaches neither a viewer of the console nor Temporal."""

import base64
import json
import re
import subprocess

from support.checks.repositories import REPOSITORY
from support.harness.console_api import Api
from takeback.effects.files.git.ref_changes import LONGEST_SUBJECT

SECRET = "plainlookingvalue0123456789"


def test_a_secret_in_a_subject_is_hidden_also_where_the_subject_is_cut(project, shared_server, temporal_cli):
    project.sh(REPOSITORY)
    padding = "x " * (LONGEST_SUBJECT // 2 - 8)
    commit = "git commit -q --allow-empty -m"
    script = f'{commit} "Use $DEPLOY_TOKEN now"; {commit} "{padding}$DEPLOY_TOKEN"; echo x >> a.txt'
    project.run(f'{script}; git stash -qm "$DEPLOY_TOKEN"', env={"DEPLOY_TOKEN": SECRET})
    assert SECRET in project.sh("git log --format=%s")
    run = project.status()["runId"]
    owner = Api(shared_server["console"])
    viewer = Api(project.json("console", "--add-user", "reader-of-subjects", "--read-only")["url"])
    seen = [viewer.get("run/diff", run=run), viewer.get("run/preview", {"command": "rollback"}, run=run)]
    event = owner.get("run/requests", {"command": "rollback"}, run=run)["eventId"]
    project.status_when(lambda status: status["actions"][0]["status"] == "reverted")
    seen.append(viewer.get("run/outcome", run=run, event=event))
    assert all("Use [redacted] now" in json.dumps(each) for each in seen)
    assert SECRET[:10] not in json.dumps([*seen, viewer.get("run", run=run)])

    show = [temporal_cli, "workflow", "show", "-w", run, "-o", "json", "--no-json-shorthand-payloads"]
    history = subprocess.run([*show, "--address", shared_server["address"]], capture_output=True, check=True).stdout
    payloads = b"".join(map(base64.b64decode, re.findall(rb'"data": *"([^"]*)"', history)))
    assert b"git state" in payloads and SECRET[:10].encode() not in history + payloads
