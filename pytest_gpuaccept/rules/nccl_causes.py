"""What NCCL's own log says of why a job was slow or broke off. Live runs, fleets and imports all ask here."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.core.vendor import Vendor
from pytest_gpuaccept.judge.finding import Finding, failed
from pytest_gpuaccept.parsers.nccl_log import parse_warnings
from pytest_gpuaccept.rules import error_messages
from pytest_gpuaccept.spec.hosts import fold

_WITHOUT_GPUDIRECT = "without GPUDirect RDMA"  # The detail of a measurement that names those hosts.
_ENABLE_GPUDIRECT = "Check NCCL_NET_GDR_LEVEL, and in a VM NCCL_TOPO_FILE. It is not the cable."
_USE_RDMA = "Give the job /dev/infiniband, rdma-core and NCCL's network plugin, and check NCCL_IB_DISABLE."


def _reason(message: str, action: str, fault: Fault | None = None) -> Finding:
    return replace(failed("image", message, action, fault), explanation=message)


def gpudirect_details(hosts: Sequence[str]) -> dict[str, str]:
    return {_WITHOUT_GPUDIRECT: ", ".join(hosts)} if hosts else {}


def hosts_lacking_gpudirect(details: Mapping[str, object]) -> list[str]:
    return str(details[_WITHOUT_GPUDIRECT]).split(", ") if _WITHOUT_GPUDIRECT in details else []


def no_gpudirect(hosts: Sequence[str], vendor: Vendor) -> Finding | None:
    """It explains a slow figure, and is no finding by itself: some nodes are built without."""
    if not hosts:
        return None
    message = f"NCCL's log shows that GPUDirect RDMA is disabled on every NIC of {brief(fold(hosts), 200)}."
    return _reason(message, f"{vendor.advice.enable_peer_memory} {_ENABLE_GPUDIRECT}", Fault("gpudirect"))


def over_sockets() -> Finding:
    return _reason("NCCL's log shows that it used TCP sockets, but the SKU has RDMA NICs.", _USE_RDMA)


def failure_in(logs: Iterable[str]) -> Failure | None:
    """A rank's own error says only that the GPU or the network failed. NCCL's warning before it may say why."""
    warnings = [line for log in logs for line in parse_warnings(log) if error_messages.ends_a_job(line)]
    said = error_messages.telling_warning(warnings)
    return Failure("raised", said) if said else None
