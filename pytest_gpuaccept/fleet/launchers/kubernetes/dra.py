"""With DRA, a node's GPUs are devices in ResourceSlices, and a pod gets them through a claim."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pytest_gpuaccept.fleet.launchers.kubernetes.kubectl import Json, at

_DRIVER = "gpu.nvidia.com"


class Devices(NamedTuple):
    """What NVIDIA's driver publishes for one node."""

    gpus: int = 0  # Whole ones, tainted or not.
    tainted: tuple[str, ...] = ()  # Each names a GPU and its taint.
    is_split: bool = False
    is_passed_through: bool = False


def _attribute(device: Json, name: str) -> str | None:
    found: str | None = at(device, "attributes", name, "string")
    return found


def _devices(slices: list[Json]) -> Devices:
    """Beside a whole GPU, the driver may list the MIG and passthrough devices that it could make of it."""
    newest = max(at(each, "pool", "generation") or 0 for each in slices)  # Older slices stay during an update.
    listed = [
        device | device.get("basic", {})  # v1beta1 has the details one level down.
        for each in slices
        if (at(each, "pool", "generation") or 0) == newest
        for device in each.get("devices") or ()
    ]
    whole, parts, for_vms = (
        [device for device in listed if _attribute(device, "type") == kind] for kind in ("gpu", "mig", "vfio")
    )
    uuids = {_attribute(gpu, "uuid") for gpu in whole}
    tainted = tuple(
        f"{gpu['name']} has {taint['key']}={taint.get('value', '')}".rstrip("=")
        for gpu in whole
        for taint in gpu.get("taints") or ()
        if taint["effect"] in ("NoSchedule", "NoExecute")
    )
    is_split = any(_attribute(part, "parentUUID") not in uuids for part in parts)
    return Devices(len(whole), tainted, is_split, is_passed_through=len(for_vms) > len(whole))


def devices_by_node(slices: Iterable[Json]) -> dict[str, Devices]:
    by_node: dict[str, list[Json]] = {}
    for spec in (each["spec"] for each in slices):
        if spec["driver"] == _DRIVER and spec.get("nodeName"):
            by_node.setdefault(spec["nodeName"], []).append(spec)
    return {node: _devices(specs) for node, specs in by_node.items()}


def _asks_for_gpus(claim_template: Json, classes: Mapping[str, Json]) -> bool:
    """Whether a request, or the device class that it names, speaks of NVIDIA's driver for GPUs."""
    requests = json.dumps(at(claim_template, "spec", "spec", "devices", "requests"))
    named = [found["spec"] for name, found in classes.items() if json.dumps(name) in requests]
    return _DRIVER in requests + json.dumps(named)


def claims_gpus(pod: Json, claim_templates: Mapping[str, Json], classes: Mapping[str, Json]) -> bool:
    """A claim on a ComputeDomain's channel or a NIC brings no GPU. One that could not be read may."""
    container, *_ = at(pod, "spec", "containers") or [{}]
    used = [claim.get("name") for claim in at(container, "resources", "claims") or ()]
    for claim in at(pod, "spec", "resourceClaims") or ():
        template = claim_templates.get(str(claim.get("resourceClaimTemplateName")))
        if claim.get("name") in used and (template is None or _asks_for_gpus(template, classes)):
            return True
    return False
