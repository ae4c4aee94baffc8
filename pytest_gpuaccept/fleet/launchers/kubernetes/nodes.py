"""Whether a node can take a pod with all of its GPUs. These functions only read the API's objects."""

from collections.abc import Collection, Iterable, Sequence

from pytest_gpuaccept.core.text import brief, counted, some
from pytest_gpuaccept.fleet.launchers.base import NodeState, Problem
from pytest_gpuaccept.fleet.launchers.kubernetes.dra import Devices
from pytest_gpuaccept.fleet.launchers.kubernetes.kubectl import Json, at
from pytest_gpuaccept.fleet.launchers.kubernetes.manifest import PodMaker
from pytest_gpuaccept.fleet.launchers.kubernetes.offer import Labels, Offer, is_gpu, number, offers

UNKNOWN_NODE = NodeState(Problem("Kubernetes does not know it", "Spell it as `kubectl get nodes` does."))
FREE_THEM = "Wait until that work has ended, or move it off the node. Nothing is evicted for you."
_MOST_GPUS = 16  # In a node whose labels do not count more.
_OF_A_GPU_POOL = ("cloud.google.com/gke-accelerator", "kubernetes.azure.com/accelerator")  # Whatever their values.
_UNLISTED = Problem(
    "its ResourceSlices could not be listed, so a tainted or missing GPU would not show",
    "Grant `list` on resourceslices, as rbac.yaml in docs/reference/kubernetes.md does.",
)


def _counts(node: Json, kind: str) -> dict[str, int]:
    """`kind` is capacity or allocatable."""
    return {name: number(count) for name, count in (at(node, "status", kind) or {}).items()}


def allocatable_gpus(node: Json) -> dict[str, int]:
    """The whole GPUs that a pod asks for, by the name of their resource. They are all of one vendor."""
    counts, offer = _counts(node, "allocatable"), _offer_of(node, Devices())
    return {name: count for name, count in counts.items() if count and offer.is_whole(name)}


def gpu_users(pods: Iterable[Json]) -> dict[str, list[str]]:
    """By node, the pods that hold GPUs and are not on their way out."""
    users: dict[str, list[str]] = {}
    for pod in pods:
        metadata, spec = pod["metadata"], pod["spec"]
        containers = (*spec["containers"], *spec.get("initContainers", ()))
        limits = [at(container, "resources", "limits") or {} for container in containers]
        holds = any(is_gpu(name) and number(count) for each in limits for name, count in each.items())
        is_over = metadata.get("deletionTimestamp") or at(pod, "status", "phase") in ("Succeeded", "Failed")
        if holds and spec.get("nodeName") and not is_over:
            users.setdefault(spec["nodeName"], []).append(f"{metadata['namespace']}/{metadata['name']}")
    return users


def _labels(node: Json) -> Labels:
    return at(node, "metadata", "labels") or {}


def _offered(node: Json) -> list[str]:
    return [name for name, count in _counts(node, "allocatable").items() if count]


def _allocatable(node: Json) -> int:
    return sum(allocatable_gpus(node).values())


def _capacity(node: Json, offer: Offer) -> int:
    """A resource that has been renamed keeps its capacity for minutes, so the names are not added up."""
    return max((count for name, count in _counts(node, "capacity").items() if offer.is_whole(name)), default=0)


def _installed(node: Json, offer: Offer) -> int:
    return max(_capacity(node, offer), offer.counted(_labels(node)))


def _shows_signs(node: Json, offer: Offer) -> bool:
    labels = _labels(node)
    had_a_plugin = any(map(offer.is_whole, _counts(node, "capacity")))
    return had_a_plugin or offer.counted(labels) > 0 or any(labels.get(sign) == "true" for sign in offer.signs)


def _offer_of(node: Json, devices: Devices) -> Offer:
    """What a node offers now comes first: its labels may be left over from other GPUs."""
    offering = [offer for offer in offers() if any(map(offer.owns, _offered(node)))]
    publishing = [offer for offer in offers() if offer.dra_driver == devices.driver]
    labelled = [offer for offer in offers() if _shows_signs(node, offer)]
    return [*offering, *publishing, *labelled, *offers()][0]


def _tolerates(toleration: Json, taint: Json) -> bool:
    any_value = toleration.get("operator") == "Exists"
    return (
        (toleration.get("key") == taint["key"] or (any_value and not toleration.get("key")))
        and (any_value or toleration.get("value", "") == taint.get("value", ""))
        and toleration.get("effect") in (None, "", taint["effect"])
    )


def _closed(node: Json, maker: PodMaker) -> Problem | None:
    """Why no pod of ours could run there."""
    name = node["metadata"]["name"]
    ready: Json = next((each for each in at(node, "status", "conditions") or () if each["type"] == "Ready"), {})
    if ready.get("status") != "True":
        why = brief(ready.get("message") or ready.get("reason") or "its kubelet has not reported")
        return Problem(f"it is not ready ({why})", f"See `kubectl describe node {name}`, and its kubelet's log.")
    for taint in at(node, "spec", "taints") or ():
        if taint["effect"] != "PreferNoSchedule" and not any(_tolerates(each, taint) for each in maker.tolerations):
            return Problem(
                f"it has the taint {taint['key']}:{taint['effect']}",
                "If it may be tested all the same, add a toleration to the pod template.",
            )
    return None


def _not_whole(node: Json, offer: Offer, devices: Devices) -> Problem | None:
    """A capacity does not count here: the kubelet keeps it for minutes after its resource has gone."""
    labels, gpus = _labels(node), _allocatable(node)
    if devices.is_split:
        return offer.split
    if problem := offer.not_whole(labels, _offered(node)):
        return problem
    if devices.is_passed_through:
        return offer.for_vms
    if gpus > max(_MOST_GPUS, offer.counted(labels)):
        return Problem(f"it offers {gpus} GPUs, so they seem to be shared or split", offer.too_many.format(gpus=gpus))
    return None


def _none_offered(node: Json, offer: Offer) -> Problem | None:
    """None for a node that shows no sign of a GPU."""
    labels, installed = _labels(node), _installed(node, offer)
    if not _shows_signs(node, offer) and not any(map(labels.get, _OF_A_GPU_POOL)):
        return None
    if problem := offer.withheld(labels):
        return problem
    if marks := offer.called_unhealthy(labels):
        return Problem(f"none of its GPUs is allocatable ({some(marks, 3)})", offer.unhealthy)
    return Problem(
        f"it has {counted(installed, 'GPU') if installed else 'GPUs'}, and none is allocatable",
        "Read the logs of the driver's and the device plugin's pods on that node. Under DRA, read those of its "
        "kubelet plugin, and claim the GPUs in the pod template.",
    )


def _without_gpus(node: Json, offer: Offer, devices: Devices | None, is_claimed: bool) -> Problem | None:
    """Why a pod would get no GPU on a node that has some."""
    if allocatable_gpus(node):
        return None
    if is_claimed and (devices is None or devices.gpus):
        return None
    if devices and devices.gpus:
        return Problem(
            f"it offers its {counted(devices.gpus, 'GPU')} only through DRA",
            "Claim them all in the pod template, under resourceClaims and under the container's resources.claims.",
        )
    return _none_offered(node, offer)


def _shortfall(node: Json, offer: Offer, devices: Devices) -> Problem | None:
    gpus, installed = _allocatable(node), _installed(node, offer)
    if devices.tainted:
        return Problem(
            f"a GPU is tainted ({some(devices.tainted, 3)})",
            "Read the node's kernel log, and the log of the DRA driver's kubelet plugin.",
        )
    if marks := offer.called_unhealthy(_labels(node)):
        return Problem(f"a GPU is called unhealthy ({some(marks, 3)})", offer.unhealthy)
    offered = gpus or devices.gpus
    if not 0 < offered < installed:
        return None
    fix = offer.unhealthy if 0 < gpus < _capacity(node, offer) else offer.unlisted
    return Problem(f"only {offered} of its {installed} GPUs are allocatable", fix)


def node_state(
    node: Json,
    maker: PodMaker,
    users: Sequence[str] = (),
    devices: Devices | None = None,
    claimed: Collection[str] = (),
) -> NodeState:
    """`gpus` is how many to ask for. A node with too few is still tested, since its own run may show the reason.

    `devices` is None if DRA's could not be listed. `claimed` has the drivers whose GPUs the pod template claims.
    """
    offer = _offer_of(node, devices or Devices())
    is_claimed = offer.dra_driver in claimed
    unusable = (
        _closed(node, maker)
        or offer.being_changed(_labels(node))
        or _not_whole(node, offer, devices or Devices())
        or _without_gpus(node, offer, devices, is_claimed)
    )
    if unusable:
        return NodeState(unusable)
    if users and not maker.is_queued:
        return NodeState(Problem(f"its GPUs are in use by {some(users, 3)}", FREE_THEM))
    if is_claimed and devices is None and not allocatable_gpus(node):
        return NodeState(shortfall=_UNLISTED)
    return NodeState(gpus=_allocatable(node), shortfall=_shortfall(node, offer, devices or Devices()))
