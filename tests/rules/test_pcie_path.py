"""The PCIe path: on recorded servers, on changed copies of a small one, and through a run."""

import gzip
from pathlib import Path

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import PciDevice, PciLink
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.parsers.lspci import parse_lspci
from pytest_gpuaccept.probes.pci_config import Config, read_config
from pytest_gpuaccept.rules import pcie_path, peer_traffic
from pytest_gpuaccept.simulation.pcie import config_space
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import Gpus, Nics, Platform, SkuFile
from pytest_gpuaccept.vendors.nvidia.vendor import VENDOR as NVIDIA
from tests.helpers.gists import clauses, gist, sku_with
from tests.helpers.pcie_servers import FULL, IDLE, NARROW, OLDER, UNLISTED, ends_of, everywhere, server, uplink

SAMPLE = (Path(__file__).parents[1] / "data/samples/lspci.txt").read_text()


DECLARED = Sku(SkuFile(gpus=Gpus(pcie_generation=5, pcie_width=16), nics=Nics(rate=400)))


def captured(recorded, name):
    return gzip.decompress((recorded / f"lspci/{name}-vvv.txt.gz").read_bytes()).decode()


def test_the_recorded_h100_server_passes_in_spite_of_its_downgraded_links(recorded):
    text = captured(recorded, "8xh100-bare-metal")
    ends = ends_of(bus := parse_lspci(text))
    sku = Sku(replace(DECLARED.declared, platform=Platform("off")))
    seen = {device.address: device.link for device in bus if device.link}

    assert sum(device.link != device.best_link for device in bus) == 16
    assert sum(bool(device.acs_redirects) for device in bus) == 4
    assert [(len(end.bridges), end.device.read_request_bytes) for end in ends if end.gpu] == [(3, 4096)] * 8
    assert pcie_path.uplinks_at_rest(ends, sku).message == "Read 8 uplinks."
    assert pcie_path.uplinks_under_load(ends, sku, seen).message == "Read 8 uplinks."
    assert [pcie_path.nic_link(end.name, ends, sku).message for end in ends if end.nic].count("Gen5 x16.") == 8
    assert peer_traffic.acs(ends, sku).outcome == "passed"

    narrowed = [replace(each, link=NARROW) if each.address == "0000:38:00.0" else each for each in bus]
    found = pcie_path.uplinks_at_rest(ends_of(narrowed), UNLISTED)
    assert (found.outcome, found.message) == (
        "failed",
        "The PCIe link from bridge 0000:37:01.0 to switch 0000:38:00.0 is Gen5 x8, where Gen5 x16 is possible, "
        "while others like it are Gen5 x16. Behind it: gpu1, nic3.",
    )


def test_the_recorded_vm_is_not_examined(recorded):
    ends = ends_of(parse_lspci(captured(recorded, "8xa100-azure-vm")), rate=200)
    findings = [rule(ends, DECLARED) for rule in (pcie_path.uplinks_at_rest, peer_traffic.acs, peer_traffic.iommu)]
    findings += [pcie_path.nic_link(end.name, ends, DECLARED) for end in ends if end.nic]

    assert [end.device.link for end in ends if end.gpu] == [OLDER] * 8
    assert len(findings) >= 11 and {(each.outcome, each.needs) for each in findings} == {("skipped", "pcie-path")}


@pytest.mark.parametrize("text", [SAMPLE, SAMPLE.replace("\t", "    ").replace("\n", "\r\n"), f"$ lspci\n{SAMPLE}"])
def test_lspci_gives_the_facts_of_sysfs(text):
    *bridges, gpu, nic = parse_lspci(text)

    above = ("0000:00:01.0", "0000:01:00.0", "0000:02:00.0")
    facts = {"link": IDLE, "best_link": FULL, "read_request_bytes": 4096}
    assert gpu == PciDevice("0000:03:00.0", NVIDIA.pci_vendor, 0x2330, 0x030200, 1, "nvidia", 16, above, **facts)
    assert [bridge.acs_redirects for bridge in bridges] == [False, False, True, None]
    assert (nic.is_nic, nic.answers, nic.upstream[-1]) == (True, False, "0000:02:01.0")


@pytest.mark.parametrize(("text", "said"), [("command not found", "no device"), (SAMPLE * 2, "twice")])
def test_other_text_is_refused(text, said):
    with pytest.raises(ParseError, match=said):
        parse_lspci(text)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (config_space(0x1D, 2), Config(True, True, 512)),
        (config_space(0x11), Config(True, False, 4096)),
        (config_space(0x1D)[:64], Config()),
        (config_space(0x1D)[:0x144], Config(True, None, 4096)),
        (bytes(0x100) + (0x10010001).to_bytes(4, "little"), Config(True, False)),
        (b"\xff" * 64, Config(answers=False)),
    ],
    ids=["redirects", "validates", "no root", "cut", "loop", "gone"],
)
def test_configuration_space(tmp_path, content, expected):
    (tmp_path / "config").write_bytes(content)

    assert read_config(tmp_path / "config") == expected


@pytest.mark.parametrize(
    ("bus", "unlisted", "declared"),
    [
        (server(**uplink(NARROW)), "failed", "failed"),
        (server(1, **uplink(NARROW)), "passed", "failed"),
        (server(**uplink(NARROW, numbers=(0, 1))), "passed", "failed"),
        (server(1, **uplink(NARROW, NARROW)), "passed", "failed"),
        (server(**uplink(OLDER, OLDER)), "passed", "failed"),
        (server(**uplink(OLDER, OLDER, (0, 1))), "passed", "passed"),
        (server(**uplink(IDLE)), "passed", "passed"),
        (server(**uplink(PciLink(6, 16), PciLink(6, 32))), "passed", "passed"),
        (server(root1={"aer": {"fatal": 1}}), "failed", "failed"),
        (server(**everywhere(link=None)), "skipped", "skipped"),
        (server(**everywhere(link=PciLink(1, 1)) | {f"root{n}": {"vendor": 0x1B36} for n in (0, 1)}), *["skipped"] * 2),
    ],
    ids=["one", "lone", "all", "x8 slot", "old slot", "old slots", "idle", "enough", "fatal", "unread", "emulated"],
)
def test_an_uplink_at_rest(bus, unlisted, declared):
    assert [pcie_path.uplinks_at_rest(ends_of(bus), sku).outcome for sku in (UNLISTED, DECLARED)] == [
        unlisted,
        declared,
    ]


def test_a_slow_uplink_explains_only_the_parts_behind_it_and_is_not_hidden_by_a_narrow_one():
    ends, seen = ends_of(server(3, **uplink(NARROW))), {"switch0": NARROW, "switch1": OLDER, "switch2": FULL}

    reasons = [pcie_path.slow_uplink(f"gpu{n}", ends, DECLARED, seen) for n in range(3)]

    assert reasons == [
        pcie_path.uplinks_at_rest(ends, DECLARED),
        pcie_path.uplinks_under_load(ends, DECLARED, seen),
        None,
    ]
    assert reasons[0].fault != reasons[1].fault


@pytest.mark.parametrize(
    ("changes", "rate", "outcomes"),
    [
        ({"nic0": {"link": OLDER}}, 400, ["warning", "failed"]),
        ({"nic0": {"link": OLDER}}, 200, ["passed", "passed"]),
        ({"nic0": {"link": OLDER}, "nicport0": {"best_link": OLDER}}, 400, ["passed", "failed"]),
        ({"nic0": {"link": OLDER, "best_link": OLDER}}, 400, ["passed", "passed"]),
        ({"nic0": {"link": None}, "nicport0": {"link": NARROW}}, 400, ["warning", "failed"]),
        ({"nic0": {"read_request_bytes": 512}}, 400, ["passed", "passed"]),
        ({"nicport0": {"aer": {"fatal": 2}}}, 400, ["failed", "failed"]),
    ],
    ids=["slow", "enough", "old slot", "half of a card in two slots", "virtual function", "small reads", "fatal"],
)
def test_a_nics_link(changes, rate, outcomes):
    ends, skus = ends_of(server(**changes), rate=rate), (UNLISTED, Sku(SkuFile(nics=Nics(rate=rate))))

    assert [pcie_path.nic_link("nic0", ends, sku).outcome for sku in skus] == outcomes


def test_a_narrow_link_with_nothing_to_compare_it_with_is_noted():
    ends = ends_of(server(1, nic0={"link": NARROW}, **uplink(NARROW)))

    for found in (pcie_path.nic_link("nic0", ends, UNLISTED), pcie_path.uplinks_at_rest(ends, UNLISTED)):
        assert found.outcome == "passed" and "x8" in found.note


def needing(generation=None, width=None, rate=None, unsourced=()):
    return sku_with(gpus=Gpus(pcie_generation=generation, pcie_width=width), nics=Nics(rate=rate), unsourced=unsourced)


@pytest.mark.parametrize(
    ("bus", "sku", "expected", "words", "key"),
    [
        (server(**uplink(NARROW)), DECLARED, "failed hardware", "too little for gpus.pcie_width", "gpus.pcie_width"),
        (server(**uplink(OLDER, OLDER)), DECLARED, "failed hardware", "Gen4 x16, while others", "gpus.pcie_generation"),
        (
            server(1, **uplink(NARROW)),
            needing(5),
            "failed hardware",
            "Gen5 x16 is possible. Behind",
            "gpus.pcie_generation",
        ),
        (server(1, **uplink(NARROW)), needing(rate=400), "failed hardware", "too little for nics.rate", "nics.rate"),
        (
            server(1, **uplink(NARROW, NARROW)),
            needing(5, 16),
            "failed hardware",
            "is Gen5 x8. Behind",
            "gpus.pcie_width",
        ),
        (server(1, **uplink(NARROW, NARROW)), needing(5), "passed", "seems to be built this way", None),
        (server(1, **uplink(NARROW, NARROW)), needing(3, 16, 400), "passed", "seems to be built this way", None),
        (server(1, **uplink(NARROW)), needing(5, 16, unsourced=("gpus",)), "noted", "To have it judged", None),
        (server(**uplink(NARROW)), UNLISTED, "failed hardware", "Behind it: gpu0, nic0.", None),
        (server(**uplink(NARROW, numbers=(0, 1))), UNLISTED, "passed", "seems to be built this way", None),
        (server(**uplink(NARROW) | {"switch1": {"device": 7}}), UNLISTED, "noted", "To have it judged", None),
        (server(**uplink(NARROW), gpu1={"device": 7}), UNLISTED, "noted", "To have it judged", None),
        (server(**uplink(NARROW), nic1={"device": 7}), UNLISTED, "failed hardware", "others like it", None),
        (server(switch0={"link": NARROW}, root0={"best_link": None}), UNLISTED, "failed hardware", "is possible", None),
        (server(**uplink(NARROW, None)), UNLISTED, "passed", "Gen5 x8, while others", None),
        (server(**uplink(None)), DECLARED, "passed", "Read 1 uplink of 2.", None),
        (server(**everywhere(link=None)), DECLARED, "skipped setup", "do not report their links", None),
        (
            server(root1={"aer": {"fatal": 1}}, switch1={"aer": {"fatal": 2}}),
            UNLISTED,
            "failed hardware",
            "3 fatal",
            None,
        ),
        (server(root1={"aer": {"nonfatal": 9}}), UNLISTED, "passed", "Read 2 uplinks.", None),
    ],
)
def test_why_an_uplink_is_judged_so(bus, sku, expected, words, key):
    found = pcie_path.uplinks_at_rest(ends_of(bus), sku)

    assert gist(found) == expected and words in found.message
    assert [judged.key for judged in found.clauses] == ([key] if key else [])
    assert bool(found.switch) == (found.fault == Fault("pcie-uplink")) == found.is_bad


@pytest.mark.parametrize(
    ("changes", "sku"),
    [
        ({}, needing(4, 16)),
        ({}, needing(5, 8)),
        ({"gpuport0": {"best_link": OLDER}}, UNLISTED),
        ({"gpu0": {"best_link": None, "link": OLDER}}, UNLISTED),
        ({"gpu0": {"best_link": None, "link": None}, "gpuport0": {"best_link": None}}, needing(5, 16)),
        ({"gpu0": {"best_link": OLDER}, "nic0": {"best_link": None, "link": None}}, needing(rate=400)),
    ],
)
def test_a_narrow_uplink_is_not_judged_if_it_carries_what_its_parts_can_use(changes, sku):
    ends = ends_of(server(**uplink(NARROW), **changes), rate=200)

    assert pcie_path.uplinks_at_rest(ends, sku).message == "Read 2 uplinks."


def test_an_uplink_of_nics_alone_keeps_its_speed_at_rest_and_is_not_read_under_load():
    ends = [end for end in ends_of(server(**uplink(IDLE))) if end.name != "gpu0"]

    assert pcie_path.uplinks_at_rest(ends, DECLARED).switch == "switch0"
    assert pcie_path.uplinks_under_load(ends, DECLARED, {"switch0": IDLE, "root1": FULL}).message == "Read 1 uplink."


@pytest.mark.parametrize(
    ("bus", "seen", "expected", "fault"),
    [
        (server(), {"root0": FULL, "root1": FULL}, "passed", None),
        (server(), {"root0": OLDER, "switch0": FULL, "root1": FULL}, "failed hardware", "pcie-uplink-under-load"),
        (server(**uplink(NARROW)), {"root0": NARROW, "root1": FULL}, "failed hardware", "pcie-uplink"),
        (server(), {}, "skipped setup", "unexamined"),
    ],
)
def test_an_uplink_under_load(bus, seen, expected, fault):
    found = pcie_path.uplinks_under_load(ends_of(bus), DECLARED, seen)

    assert (gist(found), found.fault and found.fault.kind) == (expected, fault)


@pytest.mark.parametrize(
    ("ends", "expected", "words"),
    [
        ((), "skipped", "no GPU or fabric NIC"),
        (ends_of(server(), virtual=True), "skipped setup", "hidden or emulated"),
        (
            ends_of(server(1, gpu0={"upstream": ("root0",)}, nic0={"upstream": ("root0", "switch0")})),
            "skipped",
            "No PCIe switch",
        ),
    ],
)
def test_why_there_is_no_uplink_to_judge(ends, expected, words):
    found = pcie_path.uplinks_at_rest(ends, DECLARED)

    assert gist(found) == expected and words in found.message


def test_each_switch_of_a_cascade_has_an_uplink():
    ends = ends_of(server(1, gpu0={"upstream": ("a", "b", "c", "d", "e")}))[:1]

    assert [(each.port.address, each.switch.address) for each in pcie_path.uplinks(ends)] == [("c", "d"), ("a", "b")]


@pytest.mark.parametrize(
    ("ends", "expected", "words"),
    [
        (ends_of(server(nic0={"link": OLDER}), rate=254), "passed", "Gen4 x16."),
        (ends_of(server(nic0={"link": OLDER}), rate=255), "warning hardware", "carries 252 Gb/s, needs 255 Gb/s"),
        (ends_of(server(nic0={"link": IDLE}), rate=None), "passed", "Gen1 x16."),
        (ends_of(server(nic0={"link": OLDER}, nic1={"link": OLDER})), "noted", "may be wired that way"),
        (ends_of(server(nic0={"link": OLDER}, nic1={"device": 7})), "noted", "may be wired that way"),
        (ends_of(server(nic0={"link": OLDER}, nic1={"link": None})), "noted", "may be wired that way"),
        (ends_of(server(nic0={"link": OLDER}, nicport0={"best_link": OLDER})), "passed", "slot allows no more"),
        (
            ends_of(server(nic0={"link": OLDER}, nicport0={"best_link": OLDER}), virtual=True),
            "warning hardware",
            "faster",
        ),
        (ends_of(server(nic0={"read_request_bytes": 512})), "passed", "MaxReadReq is 512; 4096 is advised"),
        (ends_of(server(nic0={"answers": False})), "failed hardware", "fallen off"),
        (ends_of(server(nic0={"aer": {"fatal": 1}})), "failed hardware", "1 fatal error"),
        (ends_of(server(switch0={"aer": {"fatal": 1}})), "passed", "Gen5 x16."),
        (ends_of(server(nic0={"link": None}), virtual=True), "skipped setup", "hidden or emulated"),
        (ends_of(server(**everywhere(link=None))), "skipped setup", "does not report"),
        (ends_of(server(), kind="efa"), "skipped setup", "does not report"),
        (ends_of(server())[:2], "skipped", "not in use"),
    ],
)
def test_why_a_nics_link_is_judged_so(ends, expected, words):
    found = pcie_path.nic_link("nic0", ends, UNLISTED)

    assert gist(found) == expected and words in found.message
    assert (found.fault == Fault("pcie", "nic0")) == (found.cause == "hardware")


def test_the_skus_rate_counts_before_the_ports_own():
    ends = ends_of(server(nic0={"link": OLDER}), rate=100)

    found = pcie_path.nic_link("nic0", ends, needing(rate=400))

    assert (gist(found), clauses(found)) == ("failed hardware", [("nics.rate", "PCIe Gen4 x16", False)])
    assert gist(pcie_path.nic_link("nic0", ends, needing(rate=400, unsourced=("nics.rate",)))) == "warning hardware"


def test_each_nic_is_judged_by_its_own_link():
    ends = ends_of(server(nic0={"link": OLDER}, nic1={"read_request_bytes": 4096}))

    assert pcie_path.nic_link("nic1", ends, UNLISTED).message == "Gen5 x16."
