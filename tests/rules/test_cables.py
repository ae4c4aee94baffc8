"""What mlxlink says of a cable, and what is made of it."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_gpuaccept.bench import rdma
from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import Nic
from pytest_gpuaccept.judge.finding import Stop, failed
from pytest_gpuaccept.parsers.mlxlink import parse_mlxlink
from pytest_gpuaccept.rules import cables
from pytest_gpuaccept.rules.parts import Port
from pytest_gpuaccept.spec.plan import load_plan
from pytest_gpuaccept.spec.sku import load_sku
from tests.helpers.workspace import A100

SAMPLE = (Path(__file__).parents[1] / "data/samples/mlxlink.txt").read_text()
RX, RAW, RATE, ERRORS = "Rx Power", "Raw Physical BER", "Effective Physical BER", "Effective Physical Errors"
LATER = {"Time Since": "603.0"}
BAD_SIGNAL = {"Status Opcode": "15", "Recommendation": "\x1b[31mBad signal integrity\x1b[0m"}


def report(changes):
    text = SAMPLE
    for start, value in changes.items():
        text, count = re.subn(rf"(?m)^({start}.*?: ).*", rf"\g<1>{value}", text)
        assert count == 1
    return parse_mlxlink(text)


def test_the_recorded_link_is_healthy_also_behind_error_text(recorded):
    text = (recorded / "mlxlink/cx7-400g-ethernet-healthy.json").read_text()
    link = parse_mlxlink(text)

    assert link.errors == {"raw": (5e-10, 3017647 + 15132549 + 7368641 + 9233545), "effective": (0, 0)}
    assert link.light_dbm["Rx"] == ((3.583, 3.253, 3.233, 2.658), (-9.914, 6.999))
    assert (link.state, link.serial, link.temperature_c) == ("Active", "S00XXX000000", ((61,), (-10, 80)))
    assert cables.light("p", link).outcome == cables.error_rates("p", link).outcome == "passed"
    assert parse_mlxlink(f"-W- Something {{else}}\n{text}\n-E- and more") == link


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("-E- Failed to open device: mlx5_0, Permission denied", "Permission denied"),
        ('{"status": {"code": 1, "message": "No such device"}}', "No such device"),
        ('{"result": {"output": {"Operational Info": {"State"', "damaged"),
        ('{"result": []}', "damaged"),
        (SAMPLE.replace("1E-9", "1E-"), "not a number"),
        (SAMPLE * 2, "several ports"),
        ("State: Active", "no link state"),
    ],
    ids=range(7),
)
def test_output_that_says_nothing_of_one_link_is_refused(text, said):
    with pytest.raises(ParseError, match=said):
        parse_mlxlink(text)


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({}, "passed"),
        ({RX: "0.4,-10.5,0.1,0.6 [-10.4..5.4]"}, "failed"),
        ({RX: "0.4,-inf,0.1,0.6 [-10.4..5.4]"}, "failed"),
        ({RX: "0.4,5.5,0.1,0.6 [-10.4..5.4]"}, "failed"),
        ({RX: "-40,-40,-40,-40 [-10.4..5.4]"}, "passed"),  # The link is active, so there is no such sensor.
        ({RX: "0.4,-9.6,0.1,0.6 [-10.4..5.4]"}, "warning"),
        ({RX: "-40,-40,0.1,0.6 [-10.4..5.4]", "Width": "2x"}, "passed"),
        ({RX: "-40,-40,-40,0.6 [-10.4..5.4]", "Width": "2x"}, "failed"),
        ({RX: "N/A", "Tx Power": "0,0,0,0 [0..0]", "Temperature": "0 [0..0]"}, "skipped"),
        ({"Temperature": "66 [-5..75]"}, "passed"),
        ({"Temperature": "71 [-5..70]"}, "failed"),
    ],
)
def test_light_and_heat(changes, outcome):
    found = cables.light("mlx5_0", report(changes))

    assert found.outcome == outcome and "SAMPLE0042" in found.message


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        ({}, LATER | {"Raw Physical Errors": "4020000,1005000,1206000,1005000"}, "passed"),
        ({}, LATER | {"Raw Physical Errors": "900000000,1005000,1206000,1005000"}, "failed"),
        ({}, LATER | {ERRORS: "2", RATE: "3E-16"}, "warning"),
        ({}, LATER | {ERRORS: "500", RATE: "7E-14"}, "failed"),
        ({}, LATER | {"Symbol Errors": "500", "Symbol BER": "7E-14"}, "failed"),
        ({ERRORS: "70000", RATE: "1E-11"}, LATER, "warning"),  # They are old.
        ({ERRORS: "70000", RATE: "1E-11"}, {}, "failed"),  # No time has passed to show that.
        ({ERRORS: "70000", RATE: "1E-11"}, {"Time Since": "0.2", ERRORS: "0", RATE: "15E-255"}, "passed"),
        ({RATE: "1E-9"}, LATER, "failed"),  # A counter that stays at zero proves nothing.
        (None, {RAW: "2E-5"}, "failed"),
        (None, BAD_SIGNAL, "passed"),
        (None, BAD_SIGNAL | {RAW: "3E-7"}, "failed"),
        (None, {"Status Opcode": "1030"}, "warning"),
        (None, {"State": "Polling"}, "failed"),
    ],
)
def test_error_rates(before, after, outcome):
    earlier = None if before is None else report(before)

    found = cables.error_rates("mlx5_0", report((before or {}) | after), earlier, 200)

    assert found.outcome == outcome and "SAMPLE0042" in found.message


def test_a_report_without_rates_is_not_a_pass():
    found = cables.error_rates("mlx5_0", parse_mlxlink(SAMPLE.partition("Physical Counters")[0]))

    assert (found.outcome, found.needs) == ("skipped", "mlxlink")


def test_ports_that_udev_has_renamed_are_examined(workspace):
    names = [f"ibp{26 + n}s0" for n in range(8)]
    sku = workspace.write("sku.yaml", f"extends: {A100}\nnics: {{names: {names}}}")

    run = workspace.run("out", "dim-lane", plan=workspace.write("plan.yaml", "checks: [cables]"), node=sku)

    assert list(run.findings()) == ["cables.light[ibp29s0]"], run.output


def test_any_finding_on_a_port_names_its_cable(workspace):
    plan = workspace.write("plan.yaml", "checks: [inventory.nic_link, cables]")

    run = workspace.run("out", "nic-down", plan=plan)

    serials = [nic["cable_serial"] for nic in run.record["node"]["nics"]]
    [finding] = run.findings().values()
    assert len(set(serials)) == 8 and finding["part"].endswith(f"cable {serials[3]}")


@pytest.mark.parametrize(("declared", "outcome"), [(True, "failed"), (False, "skipped")])
def test_a_failed_transfer_in_standard_counts_only_on_a_declared_port(monkeypatch, declared, outcome):
    def failing(*_):
        raise Stop(failed("hardware", "An RDMA transfer failed."))

    monkeypatch.setattr(rdma, "_loopback", failing)
    bench = SimpleNamespace(plan=load_plan("standard"), sku=load_sku(A100))

    with pytest.raises(Stop) as stop:
        rdma.loopback(bench, Port("mlx5_0", Nic("mlx5_0", "roce", state="ACTIVE"), declared=declared), "host")

    assert stop.value.finding.outcome == outcome


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "verdict"),
    [
        ("require: [all]", "accepted"),
        ("require: [perftest]", "incomplete"),
        ("require: [mlxlink]", "incomplete"),
        ("checks: [inventory.gpu_count, rdma.loopback]", "incomplete"),
    ],
)
def test_a_strict_standard_run_needs_the_tools_only_if_they_are_asked_for(workspace, keys, verdict):
    others = "[software, health, stream, latency, pcie, gpu, p2p, matmul, nccl, dcgm, inventory.n*]"
    plan = workspace.write("plan.yaml", f"extends: standard\nexclude: {others}\n{keys}")

    run = workspace.run("out", "no-perftest,no-mlxlink", "--gpuaccept-strict", "-v", plan=plan, node=A100)

    assert run.verdict == verdict, run.output
    assert "ib_write_bw is not on the PATH" in run.output
