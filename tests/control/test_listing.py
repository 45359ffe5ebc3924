"""Pages of runs, from a real server's visibility store."""

import asyncio
import uuid
from contextlib import suppress

import pytest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.service import RPCError

from support.harness.plugin_worker import eventually
from takeback.contract import names
from takeback.control.client import listing


async def stage(client, mark, has_attributes):
    """No worker is needed: a list is made of what Temporal knows. Returns the ids in the order expected."""
    kinds = {"flagged": [], "unflagged": [], "well": [], "closed": []}
    for number in range(14):
        kind = list(kinds)[number % 4]
        needs = kind != "well"
        flag = [SearchAttributePair(SearchAttributeKey.for_bool(names.NEEDS_PERSON_ATTRIBUTE), needs)]
        handle = await client.start_workflow(
            names.RUN_WORKFLOW,
            id=f"{kind}-{uuid.uuid4().hex}",
            task_queue="nobody",
            memo={names.LABEL_MEMO: f"Größe {mark} n{number}.", names.NEEDS_PERSON_ATTRIBUTE: needs},
            search_attributes=TypedSearchAttributes(flag if has_attributes and kind != "unflagged" else []),
        )
        kinds["flagged" if kind == "unflagged" else kind].insert(0, handle.id)
        if kind == "closed":
            await handle.terminate()
    return [id for ids in kinds.values() for id in ids]


async def all_pages(client, search):
    ids, page = [], ""
    while page is not None:
        found = await listing.page_of_runs(client, listing.RunSearch(search), page)
        assert len(found["runs"]) <= listing.PAGE
        ids, page = ids + [run["runId"] for run in found["runs"]], found["next"]
    return ids


@pytest.mark.parametrize("has_attributes", [True, pytest.param(False, marks=pytest.mark.long)])
async def test_those_that_need_a_person_come_first_and_pages_hold_each_run_once(client, has_attributes, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 3)
    mark = uuid.uuid4().hex
    if not has_attributes:
        request = RegisterNamespaceRequest(namespace=mark)
        request.workflow_execution_retention_period.FromSeconds(86400)
        await client.workflow_service.register_namespace(request)
        client = Client(client.service_client, namespace=mark)

        async def is_known():
            with suppress(RPCError):
                return await client.count_workflows("")

        await eventually(is_known)
    expected = await stage(client, mark, has_attributes)

    async def is_listed():
        return await all_pages(client, f"GRÖSSE {mark}" if has_attributes else "") == expected

    await eventually(is_listed)
    assert len(await all_pages(client, f"{mark} n13.")) == 1
    assert (await listing.page_of_runs(client, listing.RunSearch(), ""))["needPerson"] >= 3
    await asyncio.gather(*(client.get_workflow_handle(id).terminate() for id in expected if "closed" not in id))
