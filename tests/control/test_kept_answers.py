"""A polled run is queried again exactly when its answer may have changed."""

from types import SimpleNamespace

import pytest
from temporalio.client import WorkflowExecutionStatus as Status

from takeback.contract.errors import TakebackError
from takeback.control.client import kept_answers
from takeback.control.client.kept_answers import KeptAnswers


class Server:
    def __init__(self):
        self.workflows, self.queries, self.answers_from, self.during_query = {}, 0, "order", lambda: None
        self.has("order")
        self._kept = KeptAnswers(self._describe)

    def has(self, id, history_length=5, status=Status.RUNNING, run_id="first"):
        self.workflows[id] = SimpleNamespace(run_id=run_id, status=status, history_length=history_length)

    async def _describe(self, id):
        return self.workflows.get(id)

    async def _query(self):
        self.queries += 1
        self.during_query()
        return {"workflowId": self.answers_from, "query": self.queries}

    async def poll(self, times=3):
        """Returns how many queries that took."""
        before = self.queries
        for _ in range(times):
            answer = await self._kept.get("order", self._query)
            assert answer.pop("query") == self.queries
        return self.queries - before


@pytest.fixture
async def server():
    server = Server()
    assert await server.poll(50) == 2
    return server


@pytest.mark.parametrize("change", [{"history_length": 6}, {"run_id": "next"}, {"status": Status.TERMINATED}])
async def test_each_change_of_the_workflow_costs_one_query(server, change):
    server.has("order", **change)
    assert await server.poll() == 1


async def test_a_change_during_the_query_is_not_missed(server):
    server.has("order", 6)
    server.during_query = lambda: server.has("order", 7)
    assert await server.poll() == 2


@pytest.mark.parametrize("keeper", ["takeback/order", "takeback/order/older"])
async def test_a_run_is_followed_to_its_keeper(server, keeper):
    server.has("order", status=Status.COMPLETED)
    await server.poll()
    server.has("takeback/order")
    server.answers_from = keeper
    assert await server.poll()
    server.has(keeper, 9)
    assert (await server.poll(), await server.poll()) == (1, 0)


async def test_a_worker_that_has_gone_is_noticed_and_its_last_answer_is_not_given_again(server, monkeypatch):
    def no_worker():
        raise TakebackError("no_worker", "No answer.")

    server.during_query = no_worker
    assert await server.poll() == 0
    monkeypatch.setattr(kept_answers, "ASK_AT_LEAST_EVERY", 0)
    for _ in range(2):
        with pytest.raises(TakebackError):
            await server.poll(1)
