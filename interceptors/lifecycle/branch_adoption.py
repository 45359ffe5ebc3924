"""Gives a workflow that was reset the journal of its abandoned branch, and holds its run for a person."""

from takeback.contract.model.reports import Dropped, Failed
from takeback.contract.plugin import abandoned_branch
from takeback.contract.plugin.abandoned_branch import AbandonedBranch
from takeback.contract.plugin.step_log import HistoryStart
from takeback.interceptors.lifecycle.branch_rebuilding import rebuild
from takeback.interceptors.lifecycle.handlers import Handlers
from takeback.interceptors.lifecycle.host import LiveHost
from takeback.workflows import run_transfer
from takeback.workflows.reset_watch import ResetWatch
from takeback.workflows.sdk.waiting import now


async def adopt(
    host: LiveHost, handlers: Handlers, watch: ResetWatch, branch: AbandonedBranch
) -> tuple[LiveHost, HistoryStart]:
    """Return the host of the true run, which has yet to pass to the next history, and how that history starts."""
    before, journal = host.carryover, branch.journal
    host.ending = True
    await handlers.unwind_updates()
    after = await run_transfer.unpack(journal) if journal else rebuild(before, branch, host.declared_steps)
    await watch.empty_inbox(branch)
    abandoned_branch.reopen(after, now())
    failure = abandoned_branch.failure_for(before, after, branch)
    history_start, dropped = abandoned_branch.rewind(before.book, after.book)
    if journal:
        host.inbox.reports.extendleft(reversed(abandoned_branch.late_reports(after.book, branch)))
        dropped += abandoned_branch.merge_messages(before.book, after.book, watch.messages_seen, handlers.late)
    successor = LiveHost(after, host.inbox, host.visibility, host.declared_steps)
    successor.ending = True
    if dropped:
        successor.report(Dropped(signals=dropped))
    successor.report(Failed(failure=failure))
    return successor, history_start
