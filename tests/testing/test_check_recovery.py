"""`takeback.testing`, as a user's test would call it, with compensations that are right and that are wrong."""

import pytest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.worker import Interceptor, WorkflowInboundInterceptor

from support.harness.plugin_worker import sandbox
from support.workflows.bank import Bank, Idler, Loan, Payroll, PayrollSaga, Teller, TellerSaga
from takeback import RecoveryPlugin, read_only
from takeback.testing import RecoveryCheckFailed, check_recovery


def both(*labels):
    return [(label, moment) for label in labels for moment in ("before", "after")]


@pytest.fixture
async def check(client):
    """Whatever a check comes to, no workflow that its worker met may still run, or be left to the collector."""
    met, unfinished = set(), set()

    class Noting(WorkflowInboundInterceptor):
        def init(self, outbound):
            met.add(outbound.info().workflow_id)
            super().init(outbound)

        async def execute_workflow(self, input):
            unfinished.add(self)
            try:
                return await super().execute_workflow(input)
            finally:
                unfinished.remove(self)

    class Meeting(Interceptor):
        def workflow_interceptor_class(self, input):
            return Noting

    async def check(bank, workflow, *args, client=client, **options):
        options = {"snapshot": lambda: bank.balances, "activities": bank.activities, **options}
        return await check_recovery(
            client, workflow, *args, interceptors=[Meeting()], workflow_runner=sandbox(), **options
        )

    yield check
    assert not unfinished
    for id in met:
        assert (await client.get_workflow_handle(id).describe()).status != WorkflowExecutionStatus.RUNNING, id


async def failure(checking):
    with pytest.raises(RecoveryCheckFailed) as failed:
        await checking
    return failed.value


async def test_each_step_is_failed_before_and_after_its_effect(check):
    bank = Bank()
    report = await check(bank, Payroll, ["pay ada", "checkpoint half", "audit ada", "local bob"])
    assert report.failed == [*both("Pay ada"), ("Audit ada", "before"), *both("Pay bob")]
    assert [(who, paid) for who, completed, paid in bank.refunds if not completed] == [
        ("ada", False),
        ("ada", True),
        ("bob", False),
        ("bob", True),
    ]
    assert (bank.balances, report.stayed, report.not_failed) == ({"ada": 0, "bob": 0}, [], [])


@pytest.mark.parametrize(
    ("flaw", "workflow", "moment", "words"),
    [
        ("does nothing", Payroll, "clean", "differs: snapshot['ada'] was 0, and is now 1"),
        ("fails", Payroll, "clean", "stuck: Pay ada: no such payment"),
        ("not idempotent", Payroll, "twice", "differs: snapshot['ada'] was 0, and is now -1"),
        ("fails when repeated", Payroll, "twice", "refund failed the second time"),
        ("takes the step for done", PayrollSaga, "before", "With 'Pay ada' failing before its effect"),
        ("needs the result", Payroll, "after", "With 'Pay ada' failing after its effect"),
    ],
)
async def test_a_wrong_compensation_is_caught_at_the_moment_that_shows_it(check, flaw, workflow, moment, words):
    failed = await failure(check(Bank(flaw), workflow, ["pay ada"]))
    assert (failed.moment, failed.step) == (moment, "Pay ada" if moment in ("before", "after") else None)
    assert words in str(failed)


@pytest.mark.long
async def test_parallel_steps_are_told_apart_and_so_are_those_with_new_arguments_in_each_run(check):
    bank = Bank()
    await check(bank, PayrollSaga, [["pay ada", "pay bob"], "unique ada", "unique bob"])
    lost = sorted(who for who, completed, paid in bank.refunds if paid and not completed)
    assert lost == ["ada", "ada", "bob", "bob"]


async def test_what_the_code_does_about_a_failure_is_rolled_back_too(check):
    bank = Bank()
    report = await check(bank, PayrollSaga, ["try pay ada else pay bob"])
    assert (report.failed, bank.refunds.count(("bob", True, True))) == (both("Pay ada"), 2)
    assert report.not_failed == ["Pay bob"]


@pytest.mark.parametrize(("parent", "child"), [(Payroll, PayrollSaga), (PayrollSaga, Payroll)])
@pytest.mark.long
async def test_a_childs_steps_are_failed_too(check, parent, child):
    report = await check(Bank(), parent, [f"child {child.__name__},pay bob"], workflows=[child])
    assert report.failed == both("Pay bob")


async def test_what_is_stuck_in_a_child_is_named_once(check):
    failed = await failure(check(Bank("fails"), Payroll, ["child Payroll,pay bob"]))
    assert [line for line in str(failed).splitlines() if "stuck" in line] == ["  stuck: Pay bob: no such payment"]


async def test_a_child_that_is_one_step_is_failed_from_within(check):
    failed = await failure(check(Bank("needs the result"), Payroll, ["child Loan,credit ada"], workflows=[Loan]))
    assert (failed.step, failed.moment) == ("credit in Loan", "after")
    assert "snapshot['credit'] is new: 'ada'" in str(failed)


@pytest.mark.parametrize("workflow", [Teller, TellerSaga])
async def test_a_chat_is_driven_through_its_turns(check, workflow):
    async def drive(handle):
        await handle.execute_update("ask", "pay ada")
        await handle.execute_update("ask", "pay bob")

    assert (await check(Bank(), workflow, drive=drive)).failed == both("Pay ada", "Pay bob")


async def test_steps_that_stay_fail_the_check_until_they_are_named(check):
    bank = Bank()
    failed = await failure(check(bank, Payroll, ["write_to ada", "gossip bob"]))
    assert [line.strip() for line in str(failed).splitlines() if "stays:" in line] == [
        "stays: write_to is irreversible",
        "stays: gossip is not declared",
    ]

    async def snapshot():
        return bank.balances

    stays = ["Idler", "signal nudge", "write_to"]
    options = {"workflows": [Idler], "stays": stays, "snapshot": snapshot, "reset": bank.letters.clear}
    report = await check(bank, Payroll, ["write_to ada", "abandon Idler"], **options)
    assert (report.stayed, report.failed) == (stays, both("Write to ada"))
    assert report.not_failed == ["signal nudge", "Idler"]
    assert bank.letters == ["ada"]


async def test_a_clients_own_plugin_gives_its_declarations_but_not_its_mode_and_tells_nobody(check, shared_server):
    told = []
    plugin = RecoveryPlugin("off", tools={"gossip": read_only()}, notify=told.append)
    client = await Client.connect(shared_server["address"], plugins=[plugin])
    report = await check(Bank(), Payroll, ["gossip bob"], client=client)
    assert (report.failed, told) == ([("gossip", "before")], [])


@pytest.mark.parametrize(
    ("workflow", "plan", "options", "words"),
    [
        (Payroll, [], {}, "no step to fail"),
        (Payroll, ["pay ada"], {"snapshot": dict}, "proves nothing"),
        (PayrollSaga, ["unknown thing"], {}, "failed by itself"),
        (PayrollSaga, ["at-first pay ada"], {}, "'Pay ada' failing before its effect, that step was not reached"),
        (PayrollSaga, ["bungle pay ada else oops"], {}, "the workflow's code raised KeyError('oops')"),
        (Payroll, ["audit for ever"], {"timeout": 1}, "1 s passed while waiting for"),
        (Payroll, [], {"drive": lambda handle: handle.query("unknown")}, "drive raised"),
    ],
)
async def test_a_check_that_cannot_be_made_says_why(check, workflow, plan, options, words):
    assert words in str(await failure(check(Bank(), workflow, plan, **options)))


async def test_a_workflow_that_is_not_recoverable_is_refused(check):
    with pytest.raises(TypeError, match="@recoverable"):
        await check(Bank(), Idler, [])
