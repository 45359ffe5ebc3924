import re

import pytest

from support.paths import ROOT
from takeback.contract.errors import TakebackError
from takeback.contract.policy.loading import PolicyFile, combine
from takeback.contract.policy.settings import AgentSettings, FallbackStep, Policy, ProviderSettings, SupervisionSettings
from takeback.control.cli.commands.init import POLICY_TEMPLATE
from takeback.store import policy_files
from takeback.store.snapshots.scope import SnapshotScope

SAMPLE = '# Café\n[recovery]\nmax_retries = 5\nundo_window = "1h 30m"\n\n[workspace]\nignore = ["données/"]\n'


def read(text, trusted=False):
    return combine([PolicyFile("p.toml", text if isinstance(text, bytes) else text.encode(), trusted)])


def test_the_template_holds_the_defaults():
    assert read(POLICY_TEMPLATE) == Policy() == read("")


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode(),
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("5", '"5"').encode(),
        SAMPLE.encode("utf-16-le"),
        ("\ufeff" + SAMPLE).encode("utf-16-be"),
        "# Saved in Windows-1252:\xa0é\n".encode("cp1252") + SAMPLE.encode(),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\r").encode(),
        SAMPLE.replace("# ", "#\xa0").encode(),
        SAMPLE.replace("1h 30m", "90 Minutes").rstrip().encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    policy = read(saved)
    assert (policy.recovery.max_retries, policy.recovery.undo_window, policy.workspace.ignore) == (
        5,
        5400,
        ["données/"],
    )


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[recovery\n", "line 1"),
        ("[recovery]\nmax_retires = 1", "did you mean max_retries"),
        ("max_retries = 1", "belongs under [recovery]"),
        ('max_size = "1 TB"', "belongs under [workspace] or [store]"),
        ("[stores]", "did you mean store"),
        ("[recovery]\nmax_retries = -1", "recovery.max_retries"),
        ("[recovery]\nmax_retries = true", "recovery.max_retries"),
        ("[recovery]\nundo_window = 7", "number and a unit"),
        ('[recovery]\nundo_window = "7 months"', "number and a unit"),
        ('[recovery]\nundo_window = "99999999999d"', "100 years"),
        ('[recovery]\non_failure = "explode"', "'escalate' or 'rollback'"),
        ("[recovery]\non_failure = \u201crollback\u201d", "straight quotes"),
        ('[workspace]\nignore = "build/"', "workspace.ignore"),
        ('[workspace]\nignore = ["!"]', "gitignore pattern"),
        ('[[fallback.chain]]\nkind = "pray"', "fallback.chain.kind"),
        ('[notify]\ncommand = "x"', "not allowed in a workspace's file"),
        ('[agents.mine]\ncommand = "x"', "not allowed in a workspace's file"),
        (b"\x00\x01\x02", "not valid TOML"),
        (SAMPLE.encode("cp1252"), "line 7 is not UTF-8. Save the file as UTF-8"),
        ('{\n"workspace": {"ignore": ["#é"]}}'.encode("cp1252"), "line 2 is not UTF-8"),
        (SAMPLE.encode("utf-16")[:-1], "UTF-16"),
        (SAMPLE.replace(" = ", "\xa0= "), "replace the no-break space with a plain space (at line 3, column 12)"),
        (SAMPLE.replace('["', '[\u200b"'), "replace the zero width space with a plain space (at line 7"),
        ('{\n\xa0"maxRestarts": 1}', "replace the no-break space with a plain space (at line 2, column 1)"),
        ("[worker]\nadd_on_models = false", "only in your own settings"),
        ('[fallback]\nchain = ["wait"]', "written [[fallback.chain]]"),
        ('{"Agents": {"mine": {"command": "x"}}}', "not allowed in a workspace's file"),
        ('{"hangTimeoutMS": true}', "hangTimeoutMS = 'True': it must be a number of milliseconds"),
        ('{"hangTimeoutMs": "15m"}', "number of milliseconds"),
        ('{"hangTimeoutMs": 1e999}', "100 years"),
        ('{"hangTimeoutMs": NaN}', "NaN is not a number"),
        ('{"hangTimeout": 900}', "hangTimeout = '900': it needs a number and a unit"),
        ('{"hangTimoutMs": 900}', "did you mean hangTimeoutMs"),
        ('{"supervision": {"maxRestarts": false}}', "supervision.maxRestarts"),
        ('{"maxRestarts": 1, "maxRestarts": 2}', "maxRestarts is given twice"),
        (
            '{"leaseMs": 1, "supervision": {"lease": "1s"}}',
            "supervision.lease is given twice, the second time as leaseMs",
        ),
        ('{"fallback": {"chain": [{"kind": "FAIL"}, {"kind": "WAIT", "maxWaitMs": 0}]}}', "chain.maxWaitMs (step 2)"),
        ('{"fallback": {"chain": [{"kind": "PRAY"}]}}', "kind (step 1) = 'pray'"),
        ('{"fallback": {"chain": [{"kind": null}]}}', "kind (step 1) is missing"),
        ('{"fallback": [], "leaseMs": 1}', "fallback must be an object"),
        ('{"chain": []}', 'belongs under "fallback"'),
        ('[{"kind": "WAIT"}]', "must be an object"),
        ('{"maxRestarts": 1,\n}', "no comma after the last item"),
        ('// mine\n{"maxRestarts": 1}', "JSON has no comments"),
        ('{"\\ud800": "\\ud800"}', "half of a character"),
        pytest.param('{"a":' * 100 + "1" + "}" * 100, "nested too deeply", id="deep"),
        pytest.param('{"a":' + "[" * 100_000, "nested too deeply", id="deeper"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(text, named):
    with pytest.raises(TakebackError) as refusal:
        read(text)
    assert refusal.value.reason.startswith("p.toml: ")
    assert named in refusal.value.reason


def test_later_files_win_and_ignore_patterns_add_up():
    first = PolicyFile("a", b'[recovery]\nmax_retries = 7\non_failure = "rollback"\n[workspace]\nignore = ["a"]', True)
    second = PolicyFile("b", b'[recovery]\nmax_retries = 0\n[workspace]\nignore = ["b"]\nmax_size = "1.5 GiB"', False)
    policy = combine([first, second])
    assert (policy.recovery.max_retries, policy.recovery.on_failure) == (0, "rollback")
    assert (policy.workspace.ignore, policy.workspace.max_size) == (["a", "b"], 3 << 29)


@pytest.mark.parametrize("patterns", [["*"], ["**"], ["/*"], ["**/*"], ["?*"], ["[!.]*"], ["a", "/**"], ["!src", "*"]])
def test_a_workspaces_file_cannot_leave_out_everything(patterns):
    text = f"[workspace]\nignore = {patterns}"
    with pytest.raises(TakebackError, match=r"p\.toml: workspace\.ignore leaves out every file"):
        read(text)
    assert read(text, trusted=True).notices == []


@pytest.mark.parametrize("patterns", [["takeback.toml"], ["*.toml"], ["/*", "!/src/"], ["**", "!*.py"], ["*.*"]])
@pytest.mark.parametrize("trusted", [False, True])
def test_no_pattern_leaves_out_the_workspaces_file(patterns, trusted):
    scope = SnapshotScope("/w", read(f"[workspace]\nignore = {patterns}", trusted).workspace, "/home")
    assert not scope.leaves_out(b"/w/takeback.toml", False)
    assert scope.leaves_out(b"/w/other/takeback.toml", False)


def test_what_a_workspaces_file_gives_up_is_said_in_one_line():
    short = '[recovery]\nundo_window = "1ms"\n'
    assert read(short + '[workspace]\nignore = ["*.db", "!a.db", "logs/"]').notices == [
        "This workspace's takeback.toml leaves *.db, logs/ unprotected, "
        "and ends the right to undo 0.001 s after a run's last event."
    ]
    [many] = read(f"[workspace]\nignore = {[f'{number}' * 99 for number in range(20)]}").notices
    assert "and 12 more" in many and len(many) < 450
    assert read('[recovery]\nundo_window = "1h"').notices == read(short, trusted=True).notices == []
    mine, theirs = PolicyFile("a", short.encode(), True), PolicyFile("b", short.encode(), False)
    assert combine([mine, theirs]).notices == combine([theirs, mine]).notices == []


def test_a_workspaces_file_that_ends_the_watching_of_processes_is_said_to():
    mine = PolicyFile("a", b'[workspace]\nwatch = "processes"', True)
    theirs = PolicyFile("b", b'[workspace]\nwatch = "folder"', False)
    [notice] = combine([mine, theirs]).notices
    assert "has only the folder watched" in notice
    assert combine([theirs, mine]).notices == []


def test_a_table_that_has_no_effect_is_said_to_have_none():
    policy = read('[supervision]\nhang_timeout = "15m"\n[store]\npath = "x"', trusted=True)
    assert policy.notices == ["p.toml: this release does not act on store.path."]


def own(text):
    return combine([PolicyFile("p.toml", text.encode(), trusted=True, own=True)])


def test_the_store_table_is_read_in_both_spellings():
    toml = own('[store]\nretention = "2d"\nmax_size = " Unlimited"\ngc_interval = "1h"\nurl = "S3://team/runs/"')
    assert (toml.store.retention, toml.store.max_size, toml.store.url) == (172800, None, "s3://team/runs")
    text = '{"store": {"retention": "2d", "maxSize": "unlimited", "gcIntervalMs": 3600000, "url": "s3://team/runs"}}'
    assert own(text) == toml
    assert not toml.notices


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("retention = 30", "retention"),
        ('retension = "400d"', "retention"),
        ('retention = "6M"', "retention"),
        ("retention_days = 400", "retention"),
        ('retention = "400d"\ncap = "1 TB"', "max_size"),
        ('[store.gc]\nretention = "forever"', "retention"),
        ('max-size = "1 TB"', "max_size"),
        ('url = "s3://key:hunter2@bucket"', "url"),
        ('movable = "yes"', "movable"),
        ("[store.url]", "url"),
    ],
)
def test_a_wrong_store_key_stops_only_what_needs_it(line, key):
    policy = own(f"[store]\n{line}")
    assert list(policy.store.unusable) == [key]
    assert "hunter2" not in str(policy.notices)
    policy.store.require("region")
    with pytest.raises(TakebackError) as refusal:
        policy.store.require(key)
    assert [refusal.value.reason] == policy.notices


def test_only_the_own_settings_say_what_the_store_keeps():
    policy = read('[store]\nretention = "1s"\nmovable = true', trusted=True)
    assert (policy.store.retention, policy.store.movable) == (30 * 86400, True)
    assert policy.notices == ["p.toml: store.retention has effect only in your own settings file."]
    assert own("store = 5").notices == ["p.toml: store must be a table, written [store], so it has no effect."]
    assert list(own('[[store]]\nretention = "forever"').store.unusable) == ["retention"]


CHAIN_TOML = """
[supervision]
hang_timeout = "10m"
limit_poll_base = "1500ms"
max_restarts = 0
on_worker_lost = "escalate"

[fallback]
chain = [
  { kind = "fallback_provider", provider = "myCloud", model = "B" },
  { kind = "wait", max_wait = "1h" },
  { kind = "ask_user" },
]

[agents.myAgent]
command = "mine '{prompt}'"
model_args = "-m {model}"
exit_codes = { limit = 75 }
providers.myCloud = { env = { baseUrlMs = "x" }, models = ["A"] }
"""
CHAIN_JSON = """
{
  "hangTimeoutMs": 6e5, "maxExecutionMs": 0, "onWorkerLost": "RECOVERY_REQUIRED",
  "supervision": {"maxRestarts": 0, "lease": null},
  "fallback": {
    "limitPollBaseMs": 1500,
    "chain": [
      {"kind": "FALLBACK_PROVIDER", "providerId": "myCloud", "modelId": "B", "agentId": null},
      {"kind": "Wait", "maxWait": "1h"},
      {"kind": "askUser"}
    ]
  },
  "agents": {"myAgent": {
    "command": ["mine", "{prompt}"], "modelArgs": ["-m", "{model}"], "exitCodes": {"limit": [75]},
    "providers": {"myCloud": {"env": {"baseUrlMs": "x"}, "models": ["A"]}}
  }}
}
"""


def test_toml_and_json_say_the_same():
    expected = Policy(
        supervision=SupervisionSettings(
            hang_timeout=600, limit_poll_base=1.5, max_restarts=0, on_worker_lost="escalate"
        ),
        chain=[
            FallbackStep("fallback_provider", provider="myCloud", model="B"),
            FallbackStep("wait", 3600),
            FallbackStep("ask_user"),
        ],
        agents={
            "myAgent": AgentSettings(
                command=["mine", "{prompt}"],
                model_args=["-m", "{model}"],
                exit_codes={"limit": [75]},
                providers={"myCloud": ProviderSettings(env={"baseUrlMs": "x"}, models=["A"])},
            )
        },
    )
    for saved in (CHAIN_TOML, CHAIN_JSON, CHAIN_JSON.encode("utf-16")):
        assert read(saved, trusted=True) == expected


def layered(*texts):
    return combine([PolicyFile(f"file{number}", text.encode(), True) for number, text in enumerate(texts, 1)])


def test_a_chain_is_replaced_and_agents_merge():
    fails = '[[fallback.chain]]\nkind = "fail"'
    assert layered(CHAIN_TOML, fails, "[fallback]").chain == [FallbackStep("fail")]
    assert layered(fails, "fallback.chain = []").chain == [FallbackStep("wait")]
    agents = layered(
        '[agents.work]\nadapter = "Codex"',
        '[agents.claude]\nargs = "-a"\nenv = {A = "1", B = "1"}\nproviders.p.models = "m"',
        '[agents.claude]\nargs = "-b"\nenv = {B = 2}\nproviders.p.args = "-c"',
    ).agents
    provider = ProviderSettings(args=["-c"], models=["m"])
    assert list(agents.items()) == [
        ("work", AgentSettings("codex")),
        ("claude", AgentSettings("claude", args=["-b"], env={"A": "1", "B": "2"}, providers={"p": provider})),
    ]


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ('"hunter2"', "agents.mine must be a table"),
        ("{}", "needs a command, or an adapter"),
        ('{comand = "x"}', "did you mean command"),
        ('{command = "x \'hunter2"}', "No closing quotation"),
        ('{adapter = "cursor"}', "must be one of claude"),
        ('{adapter = "claude", resume = "x {conversation}"}', "resume is only for an agent that you describe"),
        ('{adapter = "claude", command = "x {prompt}"}', "no placeholder"),
        ('{command = "x {promt}"}', "did you mean {prompt}"),
        ('{command = "x {conversation}", resume = "x --continue"}', "resume needs {conversation}"),
        ('{command = "x", resume = "x {conversation}"}', "command needs {conversation}"),
        ('{command = "x {conversation}"}', "only if resume is set"),
        ('{command = "x", models = ["a"]}', "model_args is needed"),
        ('{command = "x", exit_codes = {limit = 0}}', "exit_codes.limit"),
        ('{command = "x", exit_codes = {limit = 3, login = [3]}}', "gives 3 two meanings"),
        ('{command = "x", env = ["KEY=hunter2"]}', "env must be a table"),
        ('{command = "x", env = {"KEY=hunter2" = ""}}', "name of a variable"),
        ('{command = "x", providers.p.env = {KEY = ["hunter2"]}}', "providers.p.env.KEY"),
    ],
)
def test_a_wrong_agent_stops_no_other_and_shows_no_secret(table, named):
    policy = layered(f"[agents]\nmine = {table}", "[agents.codex]")
    error = policy.unusable_agents["mine"]
    assert error.startswith("file1: ") and named in error and "hunter2" not in error
    assert list(policy.agents) == ["codex"]
    assert policy.notices == [f"{error} That agent cannot be used."]


def test_what_means_nothing_here_still_loads():
    policy = layered(
        'agents = 5\n[[fallback.chain]]\nkind = "fail"\nmodel = "x"',
        '{"budget": {"taskUsd": 5}, "agents": {"preferred": []}}',
    )
    assert (policy.chain, policy.agents, policy.unusable_agents) == ([FallbackStep("fail")], {}, {})
    assert policy.notices == [
        "file1: fallback.chain.model (step 1) has no effect with kind fail.",
        "file1: agents has no effect: each agent goes under [agents.NAME].",
        "file2: this release does not act on budget, agents.preferred.",
    ]


def test_the_workers_switch_is_read_only_from_the_users_own_file(tmp_path, monkeypatch):
    own, given = tmp_path / "own.toml", tmp_path / "given.toml"
    monkeypatch.setattr(policy_files, "user_policy_path", lambda: own)
    assert policy_files.load_worker_settings().add_on_models
    for path in (own, given):
        path.write_text("[worker]\nadd_on_models = false")
    assert not policy_files.load_worker_settings().add_on_models
    assert not policy_files.load_policy(str(tmp_path), None).worker.add_on_models
    with pytest.raises(TakebackError, match=r"given.toml: .* only in your own settings"):
        policy_files.load_policy(str(tmp_path), str(given))


def test_the_examples_in_the_docs_load_and_the_defaults_are_true():
    page = (ROOT / "docs/policy.md").read_text()
    examples = re.findall(r"```(?:toml|json)\n(.*?)```", page, re.DOTALL)
    policies = [combine([PolicyFile("docs", example.encode(), trusted=True, own=True)]) for example in examples]
    assert policies[:2] == [Policy(), Policy()]
    assert not [notice for policy in policies for notice in policy.notices]
