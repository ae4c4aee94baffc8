"""Whether jobs can use a port that is up: InfiniBand's partition, and RoCE's address, MTU and retransmits."""

from collections.abc import Iterator, Sequence

from pytest_gpuaccept.core.facts import FULL_MEMBER, ROUTABLE_GIDS, Image, Nic
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Finding, failed, not_required, noted, passed, skipped, warning, worst
from pytest_gpuaccept.rules.gpu_health import growths
from pytest_gpuaccept.rules.parts import Port

_RDMA_MTUS = (4096, 2048, 1024, 512, 256)
_ROCE_HEADERS = 96  # What the kernel takes off the interface's MTU.
_MOST_TIMEOUTS_PER_S, _MOST_RETRANSMITS_PER_S = 1, 10
_LEAST_S = 10  # In a shorter run, a single event would look like a high rate.
_GID_INDEX = "NCCL_IB_GID_INDEX"


def rdma_mtu(interface_mtu: int) -> int:
    return next((mtu for mtu in _RDMA_MTUS if mtu + _ROCE_HEADERS <= interface_mtu), 0)


def _full_memberships(nic: Nic) -> list[int]:
    return [key for key in nic.partition_keys or () if key & FULL_MEMBER]


def _spelled(keys: Sequence[int]) -> str:
    return ", ".join(f"{key:#06x}" for key in keys) or "none"


def _partition(port: Port, nic: Nic, siblings: Sequence[Nic]) -> Finding:
    if nic.partition_keys is None:
        return skipped("The port shows no partition keys.")
    if keys := _full_memberships(nic):
        return passed(f"It is a full member of partition {_spelled(keys)}.")
    message = f"The port is active, but a full member of no partition. Its keys: {_spelled(nic.partition_keys)}."
    action = "Have the port's GUID added to the jobs' partition as a full member, in the subnet manager or UFM."
    if port.declared:
        return failed("setup", message, action, Fault("partition"))
    if any(map(_full_memberships, siblings)):  # A port for storage needs only a limited membership.
        return skipped(f"{message} No SKU says whether jobs use it.")
    return noted(f"{message} To have that judged, declare nics in a SKU.")


def _address(nic: Nic, siblings: Sequence[Nic], image: Image) -> Finding:
    if not nic.gids and image.in_pod:
        return not_required("gids", "the port shows no GID to a pod with a network of its own.")
    if not nic.gids:
        return skipped("The port shows no GID, as in a container with a network of its own.")
    named = image.nccl_settings.get(_GID_INDEX, "")
    setting = f"{_GID_INDEX}={named}, set in {image.nccl_setting_origins.get(_GID_INDEX)},"
    kind = nic.gids.get(int(named)) if named.isdecimal() else None
    if nic.gid_index is None:
        message = "The port has no RoCE v2 GID with an IP address, so its traffic cannot cross a router."
        action = "Give the port's interface its address (`ip addr`), and look again with `show_gids`."
        if named.isdecimal() and kind is None:
            return failed("setup", f"{message} {setting} names an empty slot.", action, Fault("roce-address"))
        if any(each.gid_index is not None for each in siblings):
            return warning("setup", f"{message} Other rails have one.", action, Fault("roce-address"))
        return noted(f"{message} No rail has one, as in a flat network, or where pods bring the addresses.")
    usable = f"GID {nic.gid_index} is {nic.gids[nic.gid_index]}."
    if not named.isdecimal() or kind in ROUTABLE_GIDS:
        return passed(usable)
    action = f"Set {_GID_INDEX} to {nic.gid_index}, or unset it: NCCL 2.21 and later choose by themselves."
    if kind is None:
        return failed("image", f"{setting} names an empty slot. {usable}", action, Fault("gid-index"))
    return noted(f"{setting} names a GID that works only in a flat network ({kind}). {usable}")


def _mtu(nic: Nic, siblings: Sequence[Nic]) -> Iterator[Finding]:
    """Only what RDMA makes of it counts: 4200 and 9000 are the same."""
    if nic.mtu is None:
        return
    seen = f"MTU {nic.mtu} gives RDMA {rdma_mtu(nic.mtu)} bytes"
    best = max([nic, *siblings], key=lambda each: each.mtu or 0)
    if best.mtu and rdma_mtu(best.mtu) > rdma_mtu(nic.mtu):
        message = f"{seen}, but {best.name} has MTU {best.mtu}, which gives {rdma_mtu(best.mtu)}."
        yield warning("setup", message, "Give every rail's interface and switch port the same MTU.", Fault("roce-mtu"))
    else:
        yield passed(f"{seen}.")


def settings(port: Port, nic: Nic, ports: Sequence[Port], image: Image) -> Finding:
    alike = [each.nic for each in ports if each.nic and each.declared == port.declared]
    siblings = [each for each in alike if each.kind == nic.kind and each.is_up]
    if not nic.is_up or nic.kind not in ("infiniband", "roce"):
        return skipped("It needs an InfiniBand or RoCE port that is up.")
    if nic.kind == "infiniband":
        return _partition(port, nic, siblings)
    found = worst([_address(nic, siblings, image), *_mtu(nic, siblings)])
    # Every ConnectX on Ethernet offers RoCE, used or not.
    if not port.declared and (found.note or found.outcome != "passed"):
        return skipped(f"{found.message} No SKU says whether jobs use it.")
    return found


def retransmits(port: Port, before: Nic, after: Nic | None, elapsed_s: float) -> Iterator[Finding]:
    """Packets are lost in switches far more often than on this node's cable, so they only warn."""
    grown = growths(before.retransmits, after.retransmits) if after else {}
    if not grown:
        return
    seconds = max(elapsed_s, _LEAST_S)
    most = {name: _MOST_TIMEOUTS_PER_S if "timeout" in name else _MOST_RETRANSMITS_PER_S for name in grown}
    counts = ", ".join(f"{name} {count}" for name, count in grown.items())
    message = f"RoCE lost or repeated packets during the run: {counts}."
    if port.declared and any(count / seconds > most[name] for name, count in grown.items()):
        tool = "dcb pfc show" if before.other_driver else "mlnx_qos"
        action = f"Check that the NIC (`{tool}`) and the switches agree on PFC and ECN, and that no other job ran."
        yield warning("setup", message, action, Fault("roce-retransmits"))
    elif not before.other_driver:  # A pass would hide that its error counters were not examined.
        yield passed(message)
