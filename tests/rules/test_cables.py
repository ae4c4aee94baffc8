"""What mlxlink says of a cable, and what is made of it."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_gpuaccept.bench import rdma
from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import Nic
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.judge.finding import Stop, failed
from pytest_gpuaccept.parsers.mlxlink import BitErrors, Levels, PortReport, parse_mlxlink
from pytest_gpuaccept.rules import cables
from pytest_gpuaccept.rules.parts import Port
from pytest_gpuaccept.spec.plan import load_plan
from pytest_gpuaccept.spec.sku import load_sku
from pytest_gpuaccept.spec.sku_file import Nics
from tests.helpers.gists import gist, sku_with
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


def link(state="Active", **facts):
    return PortReport(state, **facts)


@pytest.mark.parametrize(
    ("lanes", "limits", "state", "expected", "words", "weakest"),
    [
        ((0, -10.1), (-10, 5), "Active", "failed hardware", "lane 1 is -10.1 dBm, outside", -10.1),
        ((0, -10), (-10, 5), "Active", "warning hardware", "within 1 dB", -10),
        ((0, -9.1), (-10, 5), "Active", "warning hardware", "within 1 dB", -9.1),
        ((4, -9, 0), (-10, 5), "Active", "passed", "is -9 to 4 dBm", -9),
        ((4.1, 0), (-10, 5), "Active", "warning hardware", "lane 0", 0),
        ((5, 0), (-10, 5), "Active", "warning hardware", "lane 0", 0),
        ((5.1, 0), (-10, 5), "Active", "failed hardware", "lane 0", 0),
        ((1, -30, 0), None, "Active", "passed", "-30 dBm or more", -30),
        ((-40, -40), (-10, 5), "Active", "skipped", "not measured", None),
        ((-39.9, -50), (-10, 5), "Active", "failed hardware", "outside", -40),
        ((-40, -40), (-10, 5), "Polling", "failed hardware", "outside", -40),
    ],
)
def test_the_edges_of_light(lanes, limits, state, expected, words, weakest):
    read = link(state, light_dbm={"Rx": Levels(lanes, limits)})

    found = cables.light("p", read)

    assert (gist(found), found.fault) == (expected, Fault("link", "p")) and words in found.message
    assert (cables.weakest_light(read, "Rx"), cables.weakest_light(read, "Tx")) == (weakest, None)


@pytest.mark.parametrize(
    ("celsius", "limits", "expected"),
    [
        (64.9, None, "skipped"),
        (65, None, "noted"),
        (74.9, (0, 80), "noted"),
        (75, (0, 80), "failed hardware"),
        (75, None, "failed hardware"),
        (69.9, (0, 70), "noted"),
        (70, (0, 70), "failed hardware"),
    ],
)
def test_the_edges_of_heat(celsius, limits, expected):
    assert gist(cables.light("p", link(temperature_c=Levels((20, celsius), limits)))) == expected


@pytest.mark.parametrize(
    ("read", "ending"),
    [
        (link(gbit_per_s=400), None),
        (link(), None),
        (link("Polling", gbit_per_s=200), None),
        (link(gbit_per_s=399), "). The cable reports no serial."),
        (link(gbit_per_s=200, width=2, serial="S"), "Its width is 2x. The cable's serial is S."),
        (link(gbit_per_s=200, serial="S", part_number="P"), "serial is S, part P."),
    ],
)
def test_an_active_link_needs_the_skus_rate(read, ending):
    found = cables.too_slow("p", read, sku_with(nics=Nics(rate=400)))

    assert gist(found) == (ending and "failed hardware")
    assert not ending or found.message.endswith(ending)


@pytest.mark.parametrize(
    ("kind", "rate", "opcode", "expected"),
    [
        ("raw", 9.9e-6, 0, "passed"),
        ("raw", 1e-5, 0, "failed hardware"),
        ("effective", 9.9e-13, 0, "passed"),
        ("effective", 1e-12, 0, "failed hardware"),
        ("symbol", 9.9e-13, 0, "passed"),
        ("symbol", 1e-12, 0, "failed hardware"),
        ("raw", 9.9e-8, 15, "passed"),
        ("raw", 1e-7, 15, "failed hardware"),
        ("symbol", 0, 15, "failed hardware"),
        ("raw", 0, 14, "warning hardware"),
        ("raw", None, 0, "skipped setup"),
    ],
)
def test_the_edges_of_average_rates(kind, rate, opcode, expected):
    assert gist(cables.error_rates("p", link(errors={kind: BitErrors(rate, None)}, status_opcode=opcode))) == expected


@pytest.mark.parametrize(
    ("kind", "average", "counts", "minutes", "expected", "words"),
    [
        # At 100 Gb/s, ten minutes are 6e13 bits. The clock may be a tenth of a minute short.
        ("symbol", 0, (5, 5), (5, 15), "passed", "rate is 0."),
        ("symbol", 0, (5, 6), (5, 15), "warning hardware", "1 new symbol errors during the run."),
        ("symbol", 0, (5, 65), (5, 15), "warning hardware", "60 new"),
        ("symbol", 0, (5, 66), (5, 15), "failed hardware", "61 new"),
        ("symbol", 0, (5, 6), (5, 5), "failed hardware", "1 new"),
        ("raw", 0, (5, 66), (5, 15), "passed", "rate is 0."),
        ("symbol", 1e-12, (5, 9), (5, 15), "warning hardware", "Only 4 came"),
        ("symbol", 1.01e-12, (5, 10), (5, 15), "warning hardware", "Only 5 came"),
        ("symbol", 1.1e-12, (5, 11), (5, 15), "failed hardware", "since the counters were cleared"),
        ("symbol", 9e-13, (5, 5), (5, 15), "passed", "rate is 9e-13."),
        ("symbol", 0, (5, 999), (15, 14.5), "passed", "rate is 0."),
        ("symbol", 1e-11, (5, 4), (5, 15), "failed hardware", "since the counters were cleared"),
        ("symbol", 0, (None, 999), (5, 15), "passed", "rate is 0."),
        ("symbol", 0, (5, 999), (None, 15), "passed", "rate is 0."),
        ("symbol", 0, (5, 999), (5, None), "passed", "rate is 0."),
    ],
)
def test_the_edges_of_errors_during_the_run(kind, average, counts, minutes, expected, words):
    before, after = (link(errors={kind: BitErrors(average, counts[n])}, minutes_since_clear=minutes[n]) for n in (0, 1))

    found = cables.error_rates("p", after, before, 100)

    assert gist(found) == expected and words in found.message
    assert cables.error_rates("p", after, before) == cables.error_rates("p", after)


def test_a_link_that_is_not_active_is_the_hardwares_fault():
    found = cables.error_rates("p", link("Polling", recommendation="Cable is unplugged", status_opcode=1024))

    assert gist(found) == "failed hardware" and "says: Cable is unplugged (opcode 1024)" in found.message
