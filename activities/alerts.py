"""Sends an alert on one channel, for the notifying activities of both the worker and the plugin."""

import asyncio
from collections.abc import Mapping

from temporalio.exceptions import ApplicationError

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.policy.settings import NotifySettings
from takeback.contract.views.alert import alert_of
from takeback.supervision import notifying


async def send_alert(settings: NotifySettings, message: Json, variables: Mapping[str, str] | None = None) -> None:
    alert = alert_of(message["status"], message["eventId"])
    try:
        await asyncio.to_thread(notifying.send, settings, message["channel"], alert, variables)
    except TakebackError as error:
        raise ApplicationError(error.reason, type=error.code) from None
