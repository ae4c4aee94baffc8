"""The first screen of a node's page: the findings, the picture of the node, and the headline figures."""

import gzip

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.bench.identity import switches_above
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import not_examined
from pytest_gpuaccept.parsers.kernel_log import scan_kernel_log
from pytest_gpuaccept.parsers.lspci import parse_lspci
from pytest_gpuaccept.record.identity import GpuIdentity, NicIdentity, NodeIdentity, NumaIdentity
from pytest_gpuaccept.record.model import Check, Failure, Measurement, Record, Remark, UnusedLimit, read_record
from pytest_gpuaccept.record.verdict import conclude, regroup
from pytest_gpuaccept.reports import answer
from pytest_gpuaccept.reports.certificate import render_certificate
from pytest_gpuaccept.reports.picture import picture_of
from pytest_gpuaccept.rules import kernel_events
from pytest_gpuaccept.rules.pcie_tree import Endpoint
from pytest_gpuaccept.runs.run import Run
from tests.helpers.workspace import RECORDS

SICK = "dgx-h100:narrow-uplink,nvlink-down=6,nic-down"


def node_with(gpus, *checks, nics=()):
    """Its GPUs are keywords of their identities. Each has passed one check."""
    parts = [GpuIdentity(f"gpu{n}", **{"numa_node": 0} | own) for n, own in enumerate(gpus)]
    node = NodeIdentity("n1", cpu="x", gpus=parts, nics=list(nics), numa_nodes=[NumaIdentity(0, "0-7")])
    fine = [Check(f"health.sram[{part.name}]", part.name, "passed") for part in (*parts, *nics)]
    regroup(record := Record(node=node, checks=[*fine, *checks], unfinished=None))
    conclude(record)
    return record


def slow_copy(gpu, value, outcome="warning", fault=None):
    entry = Measurement("pcie.h2d", value, "GB/s", min=20, warn=40, judged=True, source="far.csv:1")
    message = f"pcie.h2d {entry}, should be >= 40 GB/s (far.csv:1)."
    check = Check(f"pcie.host_to_device[{gpu}]", gpu, outcome, "hardware", message, "Reseat it.", [entry])
    return replace(check, fault_key=fault or f"{gpu}:pcie", part=f"serial S-{gpu}")


def shapes(record, *kinds):
    return [shape for cell in picture_of(record).cells if cell.kind in kinds for shape in cell.shapes]


def marked(record, *kinds):
    return [(shape.name, shape.state.words) for shape in shapes(record, *kinds) if shape.state.words]


def test_like_warnings_are_one_finding_that_gives_each_part():
    record = node_with([{}] * 8, *(slow_copy(f"gpu{n}", 30 + n) for n in range(8)))

    [card] = answer.cards(record.findings, record)
    header, _, rest = render_certificate(record).partition("<header")[2].partition("</header>")

    assert (card.parts, card.sources) == ("gpu[0-7]", ["far.csv:1"])
    assert card.message == "gpu0: Copy from host to GPU: 30 GB/s, should be >= 40 GB/s."
    assert card.subjects[7] == ("gpu7", "serial S-gpu7", "37 GB/s")
    assert 'class="is-warning"' in header and "ACCEPTED with 8 warnings" in header and rest.count("Reseat it.") == 1


def test_findings_that_differ_in_more_than_a_figure_each_keep_their_words():
    said = {"gpu0": "Xid 48.", "gpu1": "Xid 95."}
    record = node_with([{}] * 2, *(Check(f"health.xid[{gpu}]", gpu, "failed", "hardware", said[gpu]) for gpu in said))

    [card] = answer.cards(record.findings, record)

    assert (card.message, card.subjects[1].found) == ("gpu0: Xid 48.", "Xid 95.")


def test_a_part_behind_its_siblings_is_said_to_be_slow_at_what():
    behind = replace(
        slow_copy("gpu0", 45), message="It lags.", besides_limits=[Remark("warning", "", by_siblings=True)]
    )
    record = node_with([{}], behind)

    assert answer.cards(record.findings, record)[0].message == "Copy from host to GPU: 45 GB/s. It lags."


def test_a_slow_pair_is_named_and_marks_its_links_but_neither_gpu():
    entry = Measurement("p2p.slowest", 90, "GB/s", min=200, details={"pair": "gpu2 to gpu0"})
    slow = Check("p2p.slowest_pair[node]", "node", "failed", "hardware", measurements=[entry], fault_key="node:nvlink")
    record = node_with([{"nvlinks": 10 + n, "nvswitch": True} for n in range(3)], slow)

    assert answer.cards(record.findings, record)[0].parts == "gpu2 to gpu0"
    assert marked(record, "wire", "gpu") == [("10 NVLinks", "failed"), ("12 NVLinks", "failed")]


def test_a_fault_of_the_image_on_every_gpu_is_not_laid_on_the_first():
    checks = (Check(f"health.ecc_mode[gpu{n}]", f"gpu{n}", "failed", "image", "Off.", fault_key="ecc") for n in (0, 1))
    record = node_with([{}] * 2, *checks)

    assert [card.parts for card in answer.cards(record.findings, record)] == ["gpu0, gpu1"]
    assert marked(record, "gpu") == [("gpu0", "failed (image)"), ("gpu1", "failed (image)")]


def test_a_warning_of_the_image_does_not_hide_one_of_the_hardware():
    checks = (Check(f"health.{cause}[gpu0]", "gpu0", "warning", cause) for cause in ("image", "hardware"))

    assert marked(node_with([{}], *checks), "gpu") == [("gpu0", "warning")]


@pytest.mark.parametrize(("cause", "words"), [("hardware", "missing"), ("image", "failed (image)")])
def test_a_nic_without_a_driver_is_not_called_missing(cause, words):
    record = node_with([], Check("inventory.nic_present[nic0]", "nic0", "failed", cause), nics=[NicIdentity("nic0")])

    assert marked(record, "nics") == [("nic0", words)]


def test_a_part_whose_earlier_failure_stands_gets_no_tick(tmp_path):
    record = node_with([{}] * 3, Check("run.retest[node]", "node", "error", "setup"))
    owed = slow_copy("gpu1", 10, "failed"), Check("run.swap[gpu2]", "gpu2", "error", "setup")
    record.owed = [Failure(check, "", Run(tmp_path, record).terms) for check in owed]

    assert marked(record, "gpu") == [("gpu1", "failed earlier"), ("gpu2", "not measured")]
    assert answer.cards(record.findings, record)[0].parts == "an earlier run"


def test_a_fatal_error_of_an_nvswitch_marks_it():
    log = scan_kernel_log(["nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): 23001, Fatal, Link 32 egress DST-VC credit"])
    found = check_of("health.kernel_log[node]", kernel_events.of_node(log, {}))

    assert marked(node_with([{"nvswitch": True}] * 2, found), "fabric", "gpu") == [("NVSwitch", "failed")]


def test_an_uplink_that_was_slow_under_load_is_not_called_by_its_best_generation():
    slow = Check("pcie.uplinks[node]", "node", "failed", "hardware", switches=("a",))
    record = node_with([{"switches": ("a",)}], slow)
    record.node.uplinks = {"a": "Gen5 x16"}

    assert marked(record, "wire") == [("", "failed")]


def test_there_is_something_to_do_while_a_limit_of_the_users_was_not_measured():
    record = node_with([{}])
    of_the_site = node_with([{}], check_of("run.site_limits[node]", not_examined("site", "No check measured it.")))
    unused = replace(record, unused_limits=[UnusedLimit("disk.read", "ours.yaml:3", None)])

    assert ["Nothing to do" in render_certificate(each) for each in (record, of_the_site, unused)] == [
        True,
        False,
        False,
    ]


def test_a_bad_host_link_and_a_missing_gpu_are_drawn_as_such():
    link = {"pcie_generation": 5, "pcie_width": 16}
    record = node_with([link, link, {"state": "missing"}], slow_copy("gpu1", 10, "failed"))

    assert marked(record, "wire") == [("Gen5 x16", "failed")]
    assert marked(record, "gpu") == [("gpu1", "failed"), ("gpu2", "missing")]


def test_a_link_that_was_slow_under_load_is_not_called_by_its_best_generation():
    slow = Check("pcie.link[gpu0]", "gpu0", "warning", "hardware", fault_key="gpu0:pcie")

    assert marked(node_with([{"pcie_generation": 5, "pcie_width": 16}], slow), "wire") == [("x16", "warning")]


def test_a_bad_uplink_of_a_nested_switch_marks_only_the_parts_behind_it():
    gpus = [{"switches": ("outer", inner), "pcie_width": width} for inner, width in (("a", 16), ("b", 8))]
    uplink = Check("health.pcie_uplinks[node]", "node", "failed", "hardware", fault_key="uplink", switches=("b",))
    record = node_with(gpus, uplink, slow_copy("gpu1", 10, "failed", "uplink"))

    assert [shape.name for shape in shapes(record, "switch")] == ["3 PCIe switches"]
    assert marked(record, "wire", "gpu") == [("x8", "failed"), ("gpu1", "affected")]


@pytest.mark.parametrize(
    ("gpus", "fabric", "arcs"),
    [
        ([{"nvlinks": 0}], [], 0),
        ([{}, {}], [], 0),
        ([{"nvlinks": 0}] * 2, ["PCIe only"], 0),
        ([{"nvlinks": 18, "nvswitch": True}] * 16, ["NVSwitch"], 0),
        ([{"nvlinks": 6}] * 4, ["NVLink"], 0),
        ([{"nvlinks": 12, "nvlink_peers": (f"gpu{n ^ 1}",)} for n in range(4)], [], 2),
    ],
)
def test_only_what_is_known_of_the_links_between_gpus_is_drawn(gpus, fabric, arcs):
    record = node_with(gpus)

    assert [shape.name for shape in shapes(record, "fabric")] == fabric
    assert len(shapes(record, "arc")) == arcs and not shapes(record, "switch")


def test_a_crowd_of_like_nics_is_one_and_a_bad_one_stands_apart():
    nics = [NicIdentity(f"efa{n}", "efa", is_up=n != 31) for n in range(32)]
    record = node_with([], Check("inventory.nic_link[efa31]", "efa31", "failed", "hardware"), nics=nics)

    assert [(shape.name, shape.state.words) for shape in shapes(record, "nics")] == [
        ("31 NICs: efa[0-30]", ""),
        ("efa31", "failed"),
    ]


def test_a_headline_is_drawn_against_its_limits_with_the_other_parts():
    [gauge] = answer.gauges(node_with([{}] * 2, slow_copy("gpu0", 50, "passed"), slow_copy("gpu1", 30)))
    limits = dict(gauge.limits)

    assert (gauge.name, gauge.where, gauge.state.words) == ("Copy from host to GPU", "gpu1, lowest of 2", "warning")
    assert 0 < limits["fails"] < gauge.length < limits["warns"] < gauge.others[0] < 100


def test_a_record_of_an_earlier_release_is_drawn_without_the_links_that_it_lacks():
    old = read_record(RECORDS / "result-1.json")

    assert {shape.name for shape in shapes(old, "gpu")} == {gpu.name for gpu in old.node.gpus}
    assert not shapes(old, "switch", "fabric", "arc")


def test_a_real_servers_root_ports_are_no_switches(recorded):
    listing = gzip.decompress((recorded / "lspci/8xh100-bare-metal-vvv.txt.gz").read_bytes()).decode()
    bus = {device.address: device for device in parse_lspci(listing)}

    def above(address):
        device = bus[address]
        return switches_above(Endpoint("x", device, tuple(bus[each] for each in device.upstream), hidden=False))

    assert above("0000:19:00.0") == above("0000:1a:00.0") == ("0000:16:00.0",)
    assert above("0000:01:00.0") == ()


def test_a_run_records_its_links_and_the_picture_blames_only_what_is_at_fault(original):
    record = read_record(original(SICK, "quick") / "result.json")

    assert marked(record, "wire") == [("Gen5 x8", "failed"), ("16 NVLinks", "failed")]
    assert marked(record, "gpu") == [("gpu6", "failed")]
    assert ("mlx5_3", "failed") in marked(record, "nics") and len(shapes(record, "switch")) == 4
    assert answer.parts_to_see(answer.cards(record.findings, record)) == "mlx5_3, PCIe switch 00f0:03:00.0, gpu6"


def test_a_run_records_which_gpus_a_bridge_joins(original):
    record = read_record(original("azure-nc96ads-a100-v4", "software") / "result.json")

    assert [gpu.nvlink_peers for gpu in record.node.gpus] == [("gpu1",), ("gpu0",), ("gpu3",), ("gpu2",)]
    assert all(gpu.switches is None for gpu in record.node.gpus)


@pytest.mark.service
def test_the_first_screen_says_what_to_do_and_a_phone_needs_no_sideways_scroll(original, chromium):
    with chromium(original(SICK, "quick") / "report.html") as page:
        for width, height in ((1280, 800), (390, 844)):
            page.set_viewport_size({"width": width, "height": height})
            step = page.locator("#findings p", has_text="Next:").first.bounding_box()

            assert step["y"] + step["height"] < height
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("meta[name=viewport]").count() == 1
