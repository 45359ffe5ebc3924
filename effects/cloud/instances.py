"""Reverting the launch of EC2 instances, by terminating them."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, Self

from takeback.contract.text import some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck
from takeback.effects.cloud.call import CloudCall, ReversibleCloudEffect, pages
from takeback.effects.cloud.failures import unless_refused
from takeback.effects.cloud.named_resources import wait_until

_ENDED = ("shutting-down", "terminated")
SHOWS_WITHIN = 30
"""Seconds for which EC2 may not list an instance that it has launched."""


class Instances(ReversibleCloudEffect):
    kind = "cloud.instances"

    token: str
    at: float
    earlier: Sequence[str] = ()
    """Those that the caller's own token had launched before."""
    ids: Sequence[str] | None = None
    devices: Sequence[str] = ()

    @classmethod
    def before(cls, call: CloudCall) -> Self:
        given = call.parameters
        earlier = (
            [each["InstanceId"] for each in _of_token(call.client, given["ClientToken"])]
            if given.get("ClientToken")
            else []
        )
        given["ClientToken"] = given.get("ClientToken") or call.key
        devices = [each.get("DeviceName", "") for each in given.get("BlockDeviceMappings", ())]
        return cls(**call.basics(), token=given["ClientToken"], at=time.time(), earlier=earlier, devices=devices)

    def after(self, call: CloudCall, reply: dict[str, Any] | None) -> None:
        self.at = time.time()
        if reply:
            self.ids = [each["InstanceId"] for each in reply["Instances"] if each["InstanceId"] not in self.earlier]
            self.title = f"ec2 RunInstances {some(self.ids)}"

    @property
    def is_empty(self) -> bool:
        return self.ids == []

    @property
    def resources(self) -> Sequence[Sequence[str]]:
        return [["ec2", self.token]]

    def preview(self, client: Any, site: Site) -> Sequence[str]:
        lines = []
        for instance in self._living(client, site):
            disks = ", ".join(["its local disks", *_volumes([instance], doomed=True)])
            lines.append(f"Terminate {instance['InstanceId']}, which destroys it and {disks} for good")
            lines += (f"Leave the volume {each}, which is set to outlive it" for each in _volumes([instance], False))
        return lines or ["Nothing: no instance of it is there"]

    def take_back(self, client: Any, site: Site) -> str | None:
        while time.time() < self.at + SHOWS_WITHIN and len(self._find(client)) < len(self.ids or [None]):
            time.sleep(1)
        if not (living := self._living(client, site)):
            return "No instance of it is there."
        ids = [each["InstanceId"] for each in living]
        client.terminate_instances(InstanceIds=ids)
        wait_until(lambda: all(map(_has_ended, self._find(client))), f"{some(ids)} did not begin to terminate.")
        kept = _volumes(living, doomed=False)
        return f"These volumes are set to outlive their instance, and remain: {', '.join(kept)}." if kept else None

    def _find(self, client: Any) -> list[dict[str, Any]]:
        if self.ids is None:
            return [each for each in _of_token(client, self.token) if each["InstanceId"] not in self.earlier]
        batches = (list(self.ids[start : start + 100]) for start in range(0, len(self.ids), 100))
        found = (each for ids in batches for each in _listed(client, Filters=[{"Name": "instance-id", "Values": ids}]))
        return [each for each in found if each["InstanceId"] in self.ids]

    def _living(self, client: Any, site: Site) -> list[dict[str, Any]]:
        if not (found := self._find(client)):
            self.check_absence(site)
        living = [each for each in found if not _has_ended(each)]
        for instance in () if site.force else living:
            if added := self._added_volumes(client, instance):
                raise Stuck(f"{instance['InstanceId']} has a volume that it was not launched with: {some(added)}.")
        return living

    def _added_volumes(self, client: Any, instance: dict[str, Any]) -> list[str]:
        own = {instance.get("RootDeviceName"), *self.devices}
        added = [each for each in instance.get("BlockDeviceMappings", ()) if each["DeviceName"] not in own]
        if added:
            with unless_refused():
                for image in client.describe_images(ImageIds=[instance["ImageId"]])["Images"]:
                    own |= {each["DeviceName"] for each in image.get("BlockDeviceMappings", ())}
        return [each["Ebs"]["VolumeId"] for each in added if each["DeviceName"] not in own]


def _listed(client: Any, **parameters: Any) -> Iterable[dict[str, Any]]:
    for page in pages(client, "describe_instances", **parameters):
        yield from (instance for reservation in page["Reservations"] for instance in reservation["Instances"])


def _of_token(client: Any, token: str) -> list[dict[str, Any]]:
    """List the instances that were launched with a client token.

    It uses no filter, which takes wildcards, and which other servers than AWS's lack.
    """
    return [each for each in _listed(client) if each.get("ClientToken") == token]


def _has_ended(instance: dict[str, Any]) -> bool:
    return instance["State"]["Name"] in _ENDED


def _volumes(instances: list[dict[str, Any]], doomed: bool) -> list[str]:
    disks = (each["Ebs"] for instance in instances for each in instance.get("BlockDeviceMappings", ()) if "Ebs" in each)
    return [each["VolumeId"] for each in disks if bool(each.get("DeleteOnTermination")) == doomed]
