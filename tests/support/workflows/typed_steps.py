"""Steps with richer types, and compensations of each shape."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from pydantic import BaseModel
from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError

from takeback import Call, recoverable, reversible

seen = []


class Order(BaseModel):
    total: Decimal


class Receipt(BaseModel):
    at: datetime


ORDER, RECEIPT = Order(total=Decimal("12.50")), Receipt(at=datetime(2026, 1, 1, tzinfo=UTC))


@activity.defn
def note(call: Call) -> None:
    seen.append(call)


@activity.defn
async def unreserve(items: list[str], result: int) -> None:
    seen.append((items, result))


@reversible(undo=note, label="Charge {order.total} {currency}")
@activity.defn
def charge(order: Order, currency: str = "EUR") -> Receipt:
    return RECEIPT


@activity.defn
@reversible(undo=note)
async def upload(data: bytes) -> bytes:
    return b"\xfe"


@reversible(undo=unreserve)
@activity.defn
async def reserve(items: list[str]) -> int:
    return 7


@recoverable(on_failure="rollback")
@workflow.defn
class Checkout:
    @workflow.run
    async def run(self, plan: list) -> None:
        options = {"start_to_close_timeout": timedelta(seconds=60)}
        await workflow.execute_activity(charge, ORDER, **options)
        await workflow.execute_activity(upload, b"\x00\xff", **options)
        items = ["bolt"]
        reserving = workflow.start_activity(reserve, items, **options)
        items.append("changed after the call")
        await reserving
        raise ApplicationError("out of stock")
