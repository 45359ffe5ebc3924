"""Reverting the creation of an SQS queue, and journaling the messages sent to one."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from botocore.exceptions import ClientError

from takeback.contract.text import count
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck
from takeback.effects.cloud.call import CloudCall, CloudEffect
from takeback.effects.cloud.failures import unless_refused
from takeback.effects.cloud.named_resources import OWNER_TAG, CreatedResource, ResourceIdentity, wait_until
from takeback.effects.cloud.settings_conflicts import SettingDigests, read_settings
from takeback.store.runs import effect_log
from takeback.store.system.atomic_files import read_json, write_json

_COUNTS = [f"ApproximateNumberOfMessages{each}" for each in ("", "NotVisible", "Delayed")]
_NO_SETTING = re.compile("Approximate.*|.*Timestamp")
_HIDDEN_FOR = 15


class SentMessages(CloudEffect):
    """Messages sent to a queue.

    They may have been read, so it is irreversible. It tells the queue's revert which messages are the agent's.
    """

    kind = "cloud.messages"

    ids: Sequence[str] = ()
    queue: str = ""

    @classmethod
    def before(cls, call: CloudCall) -> Self:
        sent = cls.unrecoverable(call, "A message may be read as soon as it is sent.")
        sent.queue = call.parameters["QueueUrl"].rpartition("/")[2]
        return sent

    def after(self, call: CloudCall, reply: dict[str, Any] | None) -> None:
        if reply:
            self.ids = [each["MessageId"] for each in reply.get("Successful", [reply]) if "MessageId" in each]


class CreatedQueue(CreatedResource):
    kind = "cloud.queue"
    noun = "queue"
    named_by = "QueueName"

    @classmethod
    def look(cls, client: Any, name: str) -> tuple[bool, dict[str, Any]]:
        try:
            return True, client.get_queue_url(QueueName=name)
        except client.exceptions.QueueDoesNotExist as error:
            return False, error.response

    @classmethod
    def read_settings(cls, client: Any, name: str) -> SettingDigests:
        url = client.get_queue_url(QueueName=name)["QueueUrl"]

        def attributes() -> dict[str, str]:
            found = client.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
            return {key: value for key, value in found.items() if not _NO_SETTING.fullmatch(key)}

        def tags() -> dict[str, str]:
            found = client.list_queue_tags(QueueUrl=url).get("Tags", {})
            return {key: value for key, value in found.items() if key != OWNER_TAG}

        return read_settings({"attributes": attributes, "tags": tags})

    def inspect(self, client: Any) -> ResourceIdentity:
        url = self._url(client)
        created = None
        tags = None
        with unless_refused(), suppress(KeyError):
            attributes = client.get_queue_attributes(QueueUrl=url, AttributeNames=["CreatedTimestamp"])["Attributes"]
            created = float(attributes["CreatedTimestamp"])
        with unless_refused():
            tags = client.list_queue_tags(QueueUrl=url).get("Tags", {})
        return ResourceIdentity(created, tags)

    def set_tags(self, client: Any, tags: dict[str, str]) -> None:
        client.tag_queue(QueueUrl=self._url(client), Tags=tags)

    def losses(self, client: Any, site: Site) -> str:
        if not site.preview:  # A look that a crash cut short has left messages hidden.
            time.sleep(max(0, min(_HIDDEN_FOR + 1, (read_json(site.folder / "hidden") or 0) - time.time())))
        visible, taken, delayed = self._counts(client, self._url(client))
        if not (total := visible + taken + delayed):
            return "with its settings"
        if total > len(self._own(site)):
            raise Stuck(self._theirs)
        if taken or delayed:
            raise Stuck(f"The queue {self.name} has messages in flight or delayed, which may be someone else's.")
        return f"with {count(total, 'message')}, unless one proves not to be the agent's"

    def destroy(self, client: Any, site: Site) -> None:
        url, own = self._url(client), self._own(site)
        held: dict[str, str] = {}
        has_deleted = False

        def holds_all() -> bool:
            return sum(self._counts(client, url)) <= len(held)

        try:
            self._hold(client, url, site, own, held)
            # A FIFO queue shows no more of a group while some of it is held, so the agent's own have to go first.
            while held and not holds_all():
                while held:
                    client.delete_message(QueueUrl=url, ReceiptHandle=held.popitem()[1])
                has_deleted = True
                self._hold(client, url, site, own, held)
            unseen = f"The queue {self.name} has messages that cannot be seen, which may be someone else's."
            if has_deleted and self.access.is_aws:  # Its counts lag by up to a minute.
                wait_until(holds_all, unseen)
                self._hold(client, url, site, own, held)
            if not holds_all():
                raise Stuck(unseen)
            client.delete_queue(QueueUrl=url)
        except BaseException:
            for receipt in held.values():
                with suppress(ClientError):
                    client.change_message_visibility(QueueUrl=url, ReceiptHandle=receipt, VisibilityTimeout=0)
            write_json(site.folder / "hidden", 0)
            raise

    def _hold(self, client: Any, url: str, site: Site, own: set[str], held: dict[str, str]) -> None:
        """Receive every visible message into `held`, since only that shows whose it is. Raises at someone else's."""
        while messages := self._receive(client, url, site):
            fresh = {each["MessageId"] for each in messages} - held.keys()
            held |= {each["MessageId"]: each["ReceiptHandle"] for each in messages}
            if not held.keys() <= own:
                raise Stuck(self._theirs)
            if not fresh:
                break

    @property
    def _theirs(self) -> str:
        return f"The queue {self.name} holds messages that the agent did not send."

    def _receive(self, client: Any, url: str, site: Site) -> list[dict[str, str]]:
        write_json(site.folder / "hidden", time.time() + _HIDDEN_FOR + 1)
        # Only a long poll asks all of SQS's servers.
        wait = int(self.access.is_aws)
        options = {"MaxNumberOfMessages": 10, "VisibilityTimeout": _HIDDEN_FOR, "WaitTimeSeconds": wait}
        return list(client.receive_message(QueueUrl=url, **options).get("Messages", ()))

    def _own(self, site: Site) -> set[str]:
        sends = (each.data for each in effect_log.load_all(site.recorder.log) if each.kind == SentMessages.kind)
        return {id for sent in sends if sent["queue"] == self.name for id in sent["ids"]}

    def _counts(self, client: Any, url: str) -> list[int]:
        attributes = client.get_queue_attributes(QueueUrl=url, AttributeNames=_COUNTS)["Attributes"]
        return [int(attributes[name]) for name in _COUNTS]

    def _url(self, client: Any) -> str:
        return str(client.get_queue_url(QueueName=self.name)["QueueUrl"])
