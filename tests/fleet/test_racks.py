"""NVL72 racks: who is grouped, which way each job goes, and who is named."""

from pathlib import Path

import pynvml
import pytest

from pytest_gpuaccept.fleet.assessment import port_settings
from pytest_gpuaccept.fleet.launchers import direct
from pytest_gpuaccept.fleet.stages import routes
from pytest_gpuaccept.fleet.stages.jobs import Member, NodeGroup
from pytest_gpuaccept.fleet.transport import agent
from pytest_gpuaccept.fleet.transport.order import Order, Ranks, Slot
from pytest_gpuaccept.record.identity import NicIdentity, NodeIdentity, RackPlace
from pytest_gpuaccept.record.model import Check, Record, read_record
from pytest_gpuaccept.spec.sku import load_sku
from tests.helpers.cloned_runs import answering_with_clones
from tests.helpers.fleets import judged

GB200 = "azure-nd128isr-gb200-v6"
PLAN = str(Path(__file__).parents[1] / "data/plans/parts.yaml")
NVLINK, NICS = "fabric.nvlink.allreduce.busbw", "fabric.nic.allreduce.busbw"


def placed(record):
    rack, tray = divmod(int(record.node.hostname[1:]) - 1, 18)
    record.node.rack = RackPlace(f"cluster{rack}.7", f"<b>CHASSIS{rack}", tray + 1, tray)


@pytest.fixture
def racks(cli, original, monkeypatch):
    def run(hosts, *faults, change=placed, more=()):
        monkeypatch.setattr(direct, "Local", answering_with_clones(original(GB200, PLAN), change))
        options = [f"--hosts={hosts}", f"--simulate={GB200}", "--out=out", f"--plan={PLAN}", "--fabric=pairs", *more]
        return judged(cli("fleet", "run", *options, *(f"--fault={fault}" for fault in faults)))

    return run


def rack_results(run):
    of_racks = {key: check for key, check in run.checks.items() if ".rack_" in key}
    return {key: (check["outcome"], check["part"]) for key, check in of_racks.items()}


def blamed(run):
    return {host: list(run.findings(host)) for host in run.nodes if run.findings(host)}


@pytest.mark.skipif(not hasattr(pynvml, "c_nvmlPlatformInfo_v2_t"), reason="these bindings are too old")
def test_a_trays_record_has_its_domain_and_position(original):
    place = read_record(original(GB200, PLAN) / "result.json").node.rack

    assert place.domain.endswith(".32766") and (place.chassis_serial, place.slot, place.tray) == ("SIMRACK000001", 1, 0)


def test_each_rack_runs_both_ways_and_a_pair_across_racks_is_not_taken_for_slow(racks):
    run = racks("n[12-21]", more=["--strict"])

    assert run.code == 0 and not blamed(run) and "68 s for the racks" in run.output, run.output
    assert rack_results(run) == {
        f"fabric.rack_{way}[cluster{rack}.7]": ("passed", hosts)
        for way in ("nvlink", "nics")
        for rack, hosts in enumerate(("n[12-18]", "n[19-21]"))
    }
    [over_nvlink], [over_nics] = (
        run.checks[f"fabric.rack_{w}[cluster0.7]"]["measurements"] for w in ("nvlink", "nics")
    )
    assert over_nics["min"] < over_nics["value"] < over_nvlink["min"] < over_nvlink["value"]
    assert [list(rack["trays"]) for rack in run.fleet["racks"]][1] == ["n19", "n20", "n21"]
    page = (run.folder / "fleet.html").read_text()
    assert "Chassis &lt;b&gt;CHASSIS1" in page and "Over the NICs" in page


def test_a_slow_tray_and_a_slow_nic_are_named_and_the_rest_proven(racks, cli):
    run = racks("n[1-8]", "n3:slow-tray", "n6:slow-fabric")

    assert run.having("rejected") == ["n3", "n6"] and list(blamed(run)) == ["n3", "n6"], run.output
    tray = run.findings("n3")["fabric.rack_nvlink[node]"]
    assert (tray["cause"], tray["part"]) == ("hardware", "tray 2, slot 3, chassis <b>CHASSIS0")
    assert run.findings("n6")["fabric.allreduce[node]"]["measurements"][0]["metric"] == NICS
    assert set(rack_results(run).values()) == {("passed", "n[1-2,4-5,7-8]")}

    again = judged(cli("fleet", "retest", "out", "--fault=n[3,6]:none", "--repaired=n[3,6]: reseated"))

    assert again.code == 0 and set(rack_results(again).values()) == {("passed", "n[1-8]")}, again.output


def test_a_rack_that_is_slow_throughout_blames_no_tray(racks):
    run = racks("n[1-4]", "n[1-4]:slow-tray")

    assert run.code == 1 and not blamed(run)
    assert run.checks["fabric.rack_nvlink[cluster0.7]"]["outcome"] == "failed"


def test_a_rate_over_the_nics_is_not_taken_for_nvlinks(racks):
    run = racks("n[1-2]", "n2:no-mnnvl", more=["--strict"])

    check = run.checks["fabric.rack_nvlink[cluster0.7]"]
    assert (run.code, check["outcome"], check["measurements"]) == (0, "skipped", [])
    assert "NCCL did not use NVLink" in run.output


def test_a_sku_with_a_limit_for_nvlink_between_trays_asks_for_it(tmp_path):
    (sku := tmp_path / "own.yaml").write_text(f"name: own\nextends: {GB200}\nlimits: {{{NVLINK}: {{min: 600 GB/s}}}}")

    assert routes.NVLINK.missed_in({}, load_sku(str(sku))).outcome == "warning"


def test_a_site_that_has_mnnvl_off_is_told_so_and_passes(racks):
    def switched_off(record):
        placed(record)
        record.node.software["NCCL_MNNVL_ENABLE"] = "0"

    run = racks("n[1-2]", change=switched_off, more=["--strict"])

    assert run.code == 0 and list(rack_results(run)) == ["fabric.rack_nics[cluster0.7]"]
    assert any("NCCL_MNNVL_ENABLE is 0" in note for note in run.fleet["notes"])


def test_trays_whose_sku_declares_no_nics_are_held_to_those_found():
    nics = [NicIdentity("", rate_gbit_per_s=rate, is_up=True) for rate in (200, 400, 400, 200, 400, 400)]
    tray = Member("n1", "", "", None, None, {f"gpu{n}": Slot() for n in range(4)}, 0, 1, True, rails=nics)

    limit = routes.limit_of(routes.NICS, NodeGroup(None, None, load_sku("gb200-tray"), {"n1": tray}), 18)

    assert (limit.min, limit.warn) == (None, 120)


def test_the_ranks_get_the_orders_variables(tmp_path, monkeypatch):
    ranks = Ranks("collectives:run", {}, {"n1": [Slot()]}, "127.0.0.1", 20000)
    printing = ["-c", "import os; print(os.environ['NCCL_MNNVL_ENABLE'])"]
    monkeypatch.setattr(agent, "_torchrun", lambda *_: (printing, {"NCCL_MNNVL_ENABLE": "1"}))
    monkeypatch.setattr(agent.signal, "signal", lambda *_: None)
    monkeypatch.setattr(agent, "_say", lambda lines: True)

    agent._Agent("n1", Order(60, env={"NCCL_MNNVL_ENABLE": "0"}, ranks=ranks), False)._run(tmp_path, tmp_path)

    assert Path(tmp_path, "log.txt").read_text() == "0\n"


@pytest.mark.parametrize(
    ("sku", "metric", "trays", "healthy", "bad"),
    [
        (GB200, NVLINK, 18, 835, 600),  # CoreWeave's lowest; Azure's mark for a report.
        (GB200, NVLINK, 2, 680, 420),
        ("azure-nd128isr-gb300-v6", NVLINK, 16, 932, 600),
        ("azure-nd128isr-gb300-v6", NICS, 18, 180, 149),  # Azure's marks.
    ],
)
def test_the_limits_tell_published_figures_from_bad_ones(sku, metric, trays, healthy, bad):
    limit = load_sku(sku).limit_at(metric, trays)

    assert bad < limit.min <= limit.warn <= healthy


def test_a_node_in_another_partition_or_with_another_mtu_is_named():
    def node(keys, mtu):
        return Record(node=NodeIdentity("", nics=[NicIdentity("mlx5_0", is_up=True, partition_keys=keys, mtu=mtu)]))

    records = {
        "n1": node(["0x8001"], 9000),
        "n2": node(["0x8001", "0x8005"], 4200),
        "n3": node(["0x8002"], 9000),
        "n4": node(["0x8001"], 1500),
        "n5": node([], None),
    }

    found = dict(port_settings.differences(records))

    assert list(found) == ["n3", "n4"] and "0x8002" in found["n3"].message and "1500" in found["n4"].message


def test_what_nodes_have_noted_is_one_line_of_the_fleet(racks):
    def with_one_supply(record):
        if record.node.hostname != "n3":
            record.checks.append(Check("health.bmc_sensors[node]", "node", "passed", note="One supply."))

    run = racks("n[1-3]", change=with_one_supply, more=["--fabric=off", "--strict"])

    assert run.code == 0 and "health.bmc_sensors on n[1-2]: One supply." in run.fleet["notes"]
