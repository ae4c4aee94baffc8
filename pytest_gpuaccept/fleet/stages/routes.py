"""Which way a job between the trays of an NVL72 rack must go. Left alone, NCCL takes NVLink and never the NICs."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.fleet.running.engine import Reply
from pytest_gpuaccept.fleet.stages.jobs import NodeGroup
from pytest_gpuaccept.judge.finding import Finding, error, noted, warning
from pytest_gpuaccept.parsers.nccl_log import used_mnnvl
from pytest_gpuaccept.spec.limits import Limit
from pytest_gpuaccept.spec.metrics import RACK_NIC_ALLREDUCE, RACK_NVLINK_ALLREDUCE
from pytest_gpuaccept.spec.rack_limits import of_found_nics
from pytest_gpuaccept.spec.sku import Sku

_IMEX = (
    "Check that nvidia-imex runs for the job (`nvidia-imex-ctl -N`), that it has an IMEX channel, and NCCL's version."
)


class Route(NamedTuple):
    metric: str
    mnnvl: bool | None = None  # None leaves the choice to NCCL.

    @property
    def env(self) -> dict[str, str]:
        return {} if self.mnnvl is None else {"NCCL_MNNVL_ENABLE": str(int(self.mnnvl))}

    def missed_in(self, replies: Mapping[str, Reply], sku: Sku) -> Finding | None:
        """If the job went the other way, its rate says nothing of this one."""
        went_over_nvlink = any(used_mnnvl(reply.log) for reply in replies.values())
        if self.mnnvl is None or self.mnnvl == went_over_nvlink:
            return None
        if self.mnnvl:
            message = "NCCL did not use NVLink between the trays, so that was not measured."
            if any(self.metric in limits for limits in (sku.limits, *sku.by_scale.values())):
                return warning("image", message, _IMEX)
            return replace(noted(f"{message} {_IMEX}"), outcome="skipped")  # Sites may start IMEX only for their jobs.
        message = "NCCL used NVLink although NCCL_MNNVL_ENABLE was 0, so the NICs were not measured."
        return error("setup", message, "Look for a wrapper that sets it again, and read the task's logs.")


ANY = Route("fabric.allreduce.busbw")
NVLINK, NICS = Route(RACK_NVLINK_ALLREDUCE, mnnvl=True), Route(RACK_NIC_ALLREDUCE, mnnvl=False)


def limit_of(route: Route, group: NodeGroup, nodes: int) -> Limit | None:
    member = group.any
    if route == NICS and group.sku.declared.nics.count is None and route.metric not in group.sku.limits:
        rates = sorted((nic.rate_gbit_per_s or 0 for nic in member.rails if nic.is_up), reverse=True)
        found = of_found_nics(rates[: len(member.slots)]) if any(rates) else None
        return group.sku.limit_at(route.metric, nodes) or found
    return group.sku.limit_at(member.metric(route.metric), nodes)


def of_pairs(group: NodeGroup) -> Route:
    """Pairs are there to find a bad NIC or cable. They can be compared only if all take the same way."""
    members = group.members.values()
    return NICS if any(each.domain for each in members) and all(each.has_rdma for each in members) else ANY
