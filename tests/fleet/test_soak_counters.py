"""The agent's readings of a simulated machine, through the real probes, and what the soak makes of them."""

import pytest

from pytest_gpuaccept.core.facts import Counters, Nic
from pytest_gpuaccept.fleet.stages.jobs import Member
from pytest_gpuaccept.fleet.stages.soak_counters import growth
from pytest_gpuaccept.fleet.transport.order import Slot
from pytest_gpuaccept.fleet.transport.readings import Reader, Reading, readings_in
from pytest_gpuaccept.record.identity import GpuIdentity, NicIdentity
from pytest_gpuaccept.simulation.machine import machine_of, world_of
from tests.helpers.cloned_runs import A100

PORT = "sys/class/infiniband/mlx5_ib3/ports/1"
XID = "4,{0},{0},-;NVRM: Xid (PCI:{1}): 79, pid=1, GPU has fallen off the bus.\n"


@pytest.fixture
def watched(tmp_path):
    """Takes what is done to the machine's files between two readings. The log has an old Xid, and a port old errors."""

    def watch(change, hidden=()):
        world = world_of(A100, None)[0]
        world.hidden = hidden
        probes = machine_of(world, tmp_path / "node", tmp_path).probes
        root, reader = probes.root.path, Reader(probes, has_gpus=True, look_every_s=0)
        (root / "dev/kmsg").write_text(XID.format(1, world.gpus[0].address[:-2]))
        for file in root.glob(f"{PORT}/counters/symbol_error"):
            file.write_text("500")
        reader.read()
        change(root, world)
        reader.look()
        reader.read()
        reader.save(tmp_path)
        readings = readings_in(tmp_path)
        seen = readings.taken[0].counters.driver.gpus
        gpus = [GpuIdentity(f"gpu{gpu.index}", pci_address=gpu.pci_address, uuid=gpu.uuid) for gpu in seen]
        ports = [NicIdentity(nic.name, pci_address=nic.address) for nic in world.nics]
        member = Member("n1", "n1", A100, None, None, {"gpu0": Slot()}, 0, 1, True, gpus=gpus, ports=ports)
        found = {each.check_id: each.finding.outcome for each in growth(member, *readings.taken, 10 * 3600)}
        return {key: outcome for key, outcome in found.items() if outcome != "passed"}, list(readings.changed_at)

    return watch


def test_only_what_is_new_counts(watched):
    def change(root, world):
        (root / PORT / "counters/link_downed").write_text("1")
        with (root / "dev/kmsg").open("a") as log:
            log.write(XID.format(2, world.gpus[5].address[:-2]))

    found = {"fabric.soak_port[mlx5_ib3]": "failed", "fabric.soak_counters[gpu5]": "failed"}
    assert watched(change) == (found, ["mlx5_ib3"])


def test_a_pod_that_gets_other_virtual_functions_has_lost_no_port():
    def reading(*names, **counters):
        nics = (Nic(name, "roce", state="ACTIVE", counters={"link_downed": counters.get(name, 0)}) for name in names)
        return Reading(0, Counters(nics=tuple(nics)), only_ports=True)

    def failed(before, after):
        return [each.check_id for each in growth(member, before, after) if each.finding.is_bad]

    member = Member("n1", "n1", A100, None, None, {}, 0, 1, True, ports=[NicIdentity("a"), NicIdentity("b")])
    assert failed(reading("a", "b"), reading("a", "c")) == []
    assert failed(reading("a", "c"), reading("a", "c", c=1)) == ["fabric.soak_port[c]"]
    assert failed(reading("a"), reading("a")) == ["fabric.soak_port[b]"]


def test_a_job_that_is_shown_no_port_blames_no_cable(watched):
    assert watched(lambda *_: None, ("sys/class/infiniband",))[0] == {"fabric.soak_counters[node]": "error"}


@pytest.mark.parametrize(("count", "found"), [(503, {}), (530, {"fabric.soak_port[mlx5_ib3]": "warning"})])
def test_a_few_errors_in_ten_hours_are_no_warning(watched, count, found):
    assert watched(lambda root, _: (root / PORT / "counters/symbol_error").write_text(str(count)))[0] == found


def test_what_can_no_longer_be_read_is_not_clean(watched):
    def change(root, _):
        for file in (root / "dev/kmsg", *(root / PORT).glob("counters/*")):
            file.unlink()

    assert watched(change)[0] == {"fabric.soak_port[mlx5_ib3]": "error", "fabric.soak_counters[node]": "warning"}
