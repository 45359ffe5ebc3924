"""Each kind of step of the fallback chain, with the real programs."""

import json
import re
import time
from datetime import datetime

import pytest

from support.coding_agents.model import Fault, Shell, Write
from support.harness.plugin_worker import eventually


def seconds_between(earlier, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


@pytest.mark.long
def test_a_limit_with_no_time_or_a_past_one_is_polled_for_and_fails_nothing(agent_project):
    agent_project.model("claude", Fault("rate"), Fault("plan", after=-600), Fault("overloaded"), "done")
    policy = '[supervision]\nlimit_poll_base = "200ms"\nlimit_poll_max = "500ms"\nmax_restarts = 0'
    done = agent_project.run_agent("claude", *agent_project.policy(policy))

    events = agent_project.events()
    waits = [event for event in events if event["payload"].get("kind") == "wait"]
    assert [seconds_between(event["at"], event["payload"]["until"]) for event in waits] == [0.2, 0.4, 0.5]
    assert [limit["resetAt"] is None for limit in agent_project.progress("limit")] == [True, False, True]
    assert "execution.failed" not in [event["type"] for event in events] and done.stdout.endswith("done\n")


async def test_a_wait_is_a_durable_timer_with_a_countdown_and_a_person_can_cut_it_short(agent_project, client):
    agent_project.model("claude", Write("a", "a"), Fault("plan", after=7200), "done")
    run_id = agent_project.start_agent("claude")
    status = agent_project.waiting_for("limit")

    assert 7000 < datetime.fromisoformat(status["wait"]["until"]).timestamp() - time.time() <= 7201
    assert not status["needsPerson"] and re.search(
        r"Going on in (1:5\d|2:00):", agent_project.takeback("status").stdout
    )
    handle = client.get_workflow_handle(run_id)

    async def waits_on_a_timer_alone():
        timers = [event.timer_started_event_attributes async for event in handle.fetch_history_events()]
        is_set = any(7000 < timer.start_to_fire_timeout.seconds <= 7201 for timer in timers)
        return is_set and not (await handle.describe()).raw_description.pending_activities

    await eventually(waits_on_a_timer_alone)

    agent_project.takeback("run", "--", "touch", "b")  # It holds no lock meanwhile.
    agent_project.takeback("resume", "--run", run_id)
    agent_project.status_when(lambda status: status["agent"]["status"] == "finished", "--run", run_id)
    agent_project.takeback("rollback", "--yes", "--run", run_id)
    assert [path.name for path in agent_project.path.iterdir()] == ["b"]


def test_claude_falls_back_to_codex_which_gets_the_task_and_a_summary_and_one_rollback_takes_back_both(agent_project):
    agent_project.model("claude", Write("by-claude.txt", "1\n"), Fault("plan"))
    codex = agent_project.model("codex", Shell("echo 2 > by-codex.txt"), "done")
    chain = {"fallback": {"chain": [{"kind": "FALLBACK_AGENT", "agentId": "codex"}, {"kind": "FAIL"}]}}
    done = agent_project.run_agent(
        "claude", *agent_project.policy(json.dumps(chain), "policy.json"), prompt="Sort the effect_run."
    )

    assert "Sort the effect_run." in codex.turns[0].text and "Write by-claude.txt" in codex.turns[0].text
    assert "Permissions: Claude Code" in done.stderr and "Permissions: Codex" in done.stderr
    assert agent_project.status()["agent"]["name"] == "codex"
    assert agent_project.labels() == ["Write by-claude.txt", "Run echo 2 > by-codex.txt"]
    agent_project.takeback("rollback", "--yes")
    assert not list(agent_project.path.iterdir())


def test_the_chain_goes_in_order_through_model_provider_a_bounded_wait_a_person_and_failure(agent_project):
    main = agent_project.model("claude", Shell("true"), Fault("plan"))
    spare = agent_project.spare_model("claude", Fault("plan"))
    agent_project.env["SPARE_URL"] = spare.url
    steps = [
        {"kind": "FALLBACK_MODEL"},
        {"kind": "FALLBACK_PROVIDER", "providerId": "spare"},
        {"kind": "WAIT", "maxWaitMs": 300},
        {"kind": "ASK_USER"},
        {"kind": "FAIL"},
    ]
    providers = {"spare": {"env": {"ANTHROPIC_BASE_URL": "${SPARE_URL}"}}}
    policy = {"fallback": {"chain": steps}, "agents": {"claude": {"models": ["big", "small"], "providers": providers}}}
    agent_project.start_agent("claude", *agent_project.policy(json.dumps(policy), "policy.json"))

    assert agent_project.waiting_for("ask_user")["needsPerson"]
    assert [turn.model for turn in main.turns] == ["big", "big", "small"] and spare.turns[0].model == "big"
    assert len({launch["conversationId"] for launch in agent_project.progress("launch")}) == 1
    assert [wait["reason"] for wait in agent_project.progress("wait")] == ["limit", "ask_user"]

    agent_project.takeback("resume")
    status = agent_project.agent_is("stopped")
    assert len(spare.turns) == 2 and "has reached a limit" in status["failure"]["message"] and "retry" in status["can"]


def test_a_worker_can_keep_its_add_on_models_from_taking_over(lone_agent_project):
    agent_project = lone_agent_project
    main, spare = agent_project.model("claude", Fault("plan"), "done"), agent_project.spare_model("claude")
    settings = agent_project.beside("user") / ".config" / "takeback" / "takeback.toml"
    settings.parent.mkdir(parents=True)
    settings.write_text(
        f'[worker]\nadd_on_models = false\n[agents.claude.providers.paid.env]\nANTHROPIC_BASE_URL = "{spare.url}"'
    )
    chain = (
        '[[fallback.chain]]\nkind = "fallback_provider"\n[[fallback.chain]]\nkind = "fallback_model"\nmodel = "small"'
    )
    agent_project.run_agent("claude", *agent_project.policy(chain))

    assert not spare.turns and main.turns[-1].model == "small"
    assert "add_on_models" in agent_project.progress("unavailable")[0]["message"]


def test_codex_goes_to_another_provider_and_back_past_one_whose_token_is_not_set(agent_project):
    main = agent_project.model("codex", Shell("touch a"), Fault("plan", after=3600), "done")
    spare, unset = (
        agent_project.spare_model("codex", Shell("touch b"), Fault("plan", after=7200)),
        agent_project.spare_model("codex"),
    )

    def through(model):
        table = f'model_providers.spare={{name="S",base_url="{model.url}/v1",env_key="SCRIPTED_KEY"}}'
        return {"args": ["-c", "model_provider=spare", "-c", table]}

    providers = {"unset": {**through(unset), "env": {"TOKEN": "${NOT_SET}"}}, "spare": through(spare)}
    policy = {"fallback": {"chain": [{"kind": "FALLBACK_PROVIDER"}]}, "agents": {"codex": {"providers": providers}}}
    assert (
        "it needs NOT_SET"
        in agent_project.run_agent("codex", "--detach", *agent_project.policy(json.dumps(policy))).stderr
    )
    assert "codex is tried next" in agent_project.waiting_for("limit")["wait"]["message"]
    agent_project.takeback("resume")
    agent_project.agent_is("finished")
    assert not unset.turns and "Run touch a" in spare.turns[0].text and "Run touch b" in main.turns[-1].text
