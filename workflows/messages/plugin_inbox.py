"""The inbox of a plugin's run. Besides requests, it queues the reports of its steps and its parent."""

from collections import deque
from collections.abc import Callable

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.step_log import Stored
from takeback.workflows.messages.inbox import Inbox, QueuedRequest, decode
from takeback.workflows.sdk.internals import set_raw_signal_handler
from takeback.workflows.sdk.payloads import deserialize, serialize

Signal = tuple[str, list[Stored]]

_REPORT_SIGNALS = (
    names.SAVED_SIGNAL,
    names.EFFECTS_SIGNAL,
    names.ENDED_LATE_SIGNAL,
    names.FAILING_SIGNAL,
    names.PARENT_HOLDS_SIGNAL,
    names.UNHANDLED_SIGNAL,
)


def is_ours(handler: str) -> bool:
    return handler in names.COMMAND_BY_HANDLER or handler in _REPORT_SIGNALS


class PluginInbox(Inbox):
    def __init__(self, validator: Callable[..., None] | None = None) -> None:
        super().__init__(validator)
        self.reports: deque[tuple[str, Json]] = deque()
        for name in _REPORT_SIGNALS:
            set_raw_signal_handler(name, self._report_handler(name))

    def _report_handler(self, name: str) -> Callable[..., None]:
        def signal(*payloads: object) -> None:
            if isinstance(fields := decode(payloads), dict):
                self.reports.append((name, fields))

        return signal

    def take_all(self) -> list[Signal]:
        """Remove and return the signals that came too late for this history."""
        waiting = [*self.reports, *((names.handler(queued.command), queued.payload) for queued in self.requests)]
        self.reports.clear()
        self.requests.clear()
        return [(name, [serialize(payload)]) for name, payload in waiting]

    def put_first(self, signals: list[Signal]) -> None:
        """Queue the signals that the history before this one left, ahead of all others."""
        for name, args in reversed(signals):
            if name in names.COMMAND_BY_HANDLER:
                self.requests.appendleft(QueuedRequest(names.COMMAND_BY_HANDLER[name], deserialize(args[0])))
            elif name in _REPORT_SIGNALS:
                self.reports.appendleft((name, deserialize(args[0])))
