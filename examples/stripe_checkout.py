"""A workflow charges a card through the stripe SDK, and a rollback refunds it. It talks only to a stand-in.

pip install '.[cli,http]' stripe    # in the checkout
python examples/stripe_checkout.py
"""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import pretend
    import requests
    import stripe
    import stripe_stand_in

    import takeback
    from takeback import RecoveryPlugin, recoverable, reversible
    from takeback.effects import http


@reversible(undo=takeback.journaled, label="Charge {cents} cents")  # The rule in stripe_policy.toml refunds it.
@activity.defn
def charge(cents: int) -> str:
    with http.track(requests.Session()) as session:
        payments = stripe.StripeClient(
            os.environ["STRIPE_API_KEY"],  # The run records the variable's name, and never the key.
            base_addresses={"api": os.environ["STRIPE_API_BASE"]},
            http_client=stripe.RequestsClient(session=session),
            max_network_retries=2,
        )
        order = {"amount": cents, "currency": "usd", "source": "tok_visa"}
        return payments.v1.charges.create(order, {"idempotency_key": takeback.current_key()}).id


@recoverable
@workflow.defn
class Checkout:
    @workflow.run
    async def run(self, cents: int) -> str:
        return await workflow.execute_activity(charge, cents, start_to_close_timeout=timedelta(minutes=1))


async def main() -> None:
    os.environ.update(STRIPE_API_KEY=stripe_stand_in.KEY, STRIPE_API_BASE=stripe_stand_in.StandIn().url)
    stripe.enable_telemetry = False
    client = await pretend.connect(RecoveryPlugin(policy=Path(__file__).with_name("stripe_policy.toml")))
    served = {"workflows": [Checkout], "activities": [charge], "activity_executor": ThreadPoolExecutor(100)}
    async with Worker(client, task_queue=pretend.RUN, **served):
        paid = await client.execute_workflow(Checkout.run, 1250, id=pretend.RUN, task_queue=pretend.RUN)
        print(
            f"""The order is paid by {paid}. Leave this running, and in another terminal:

  takeback diff --run {pretend.RUN}    # the request, and the refund that would take it back
  takeback rollback --yes --run {pretend.RUN}
""",
            flush=True,
        )
        await asyncio.Future()  # The worker sends the refund, so it stays until Ctrl-C.


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main())
