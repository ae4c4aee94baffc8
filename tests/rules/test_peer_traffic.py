"""ACS and the IOMMU."""

import dataclasses

import pytest

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.facts import GpuStatus
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.results.draft import draft
from pytest_gpuaccept.rules import peer_traffic
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.spec.sku import Sku, load_sku
from pytest_gpuaccept.spec.sku_file import Platform, SkuFile
from tests.helpers.gists import clauses, gist, sku_with
from tests.helpers.pcie_servers import UNLISTED, ends_of, everywhere, server

CONTRACT = Sku(SkuFile(platform=Platform("off", ("passthrough", "off"))))


ON, TRANSLATED = {"acs_redirects": True}, {"iommu": "translated"}


@pytest.mark.parametrize(
    ("rule", "ends", "outcomes"),
    [
        ("acs", ends_of(server()), ["passed", "passed"]),
        ("acs", ends_of(server(nicport1=ON)), ["warning", "failed"]),
        ("acs", ends_of(server(nicport1=ON), kind="ethernet"), ["passed", "failed"]),
        ("acs", ends_of(server(nicport1=ON), virtual=True), ["passed", "failed"]),
        ("acs", ends_of(server(root0=ON)), ["passed", "failed"]),
        ("acs", ends_of(server(1, root0=ON)), ["passed", "passed"]),
        ("acs", ends_of(server(gpuport0={"acs_redirects": None})), ["skipped", "error"]),
        ("acs", ends_of(server(), virtual=True), ["skipped", "error"]),
        ("iommu", ends_of(server(**everywhere(iommu="off"))), ["passed", "passed"]),
        ("iommu", ends_of(server(gpu1=TRANSLATED)), ["warning", "failed"]),
        ("iommu", ends_of(server(gpu1=TRANSLATED), kind="ethernet"), ["warning", "failed"]),
        ("iommu", ends_of(server(gpu1=TRANSLATED), kind="ethernet", nvlinks=(True,)), ["passed", "failed"]),
        ("iommu", ends_of(server(gpu1=TRANSLATED), virtual=True), ["passed", "failed"]),
        ("iommu", ends_of(server(**everywhere(iommu="off")), virtual=True), ["skipped", "error"]),
        ("iommu", ends_of(server(nic0={"iommu": None})), ["skipped", "error"]),
    ],
)
def test_settings_warn_where_they_harm_and_fail_against_the_sku(rule, ends, outcomes):
    findings = [getattr(peer_traffic, rule)(ends, sku) for sku in (UNLISTED, CONTRACT)]

    assert [found.outcome for found in findings] == outcomes
    assert "hardware" not in [found.cause for found in findings]


def test_a_mistake_in_platform_is_named(tmp_path):
    (file := tmp_path / "ours.yaml").write_text("platform: {acs: OFF, iommu: [passthru]}")

    with pytest.raises(BadInput, match=r"ours.yaml:1: iommu: .*passthrough"):
        load_sku(str(file))


@pytest.mark.slow
def test_a_drafted_platform_rejects_acs_and_explains_the_slow_gpudirect(gpuaccept, pytester):
    healthy = gpuaccept("-k", "acs or iommu or gpu_count or triad", simulate="dgx-h100", plan="standard")
    (file := pytester.path / "ours.yaml").write_text("\n".join(draft(healthy.folder).lines))
    assert load_sku(str(file)).declared.platform == Platform("off", ("passthrough",))

    run = gpuaccept("-k", "acs or loopback", simulate="dgx-h100:acs-on", sku=file, plan="full")

    assert (list(run.findings()), run.record["causes"]) == (["health.acs[node]"], ["setup"]), run.output
    assert any(check["consequence_of"] for key, check in run.checks.items() if key.endswith("-gpu]"))


@pytest.mark.parametrize("rule", [peer_traffic.acs, peer_traffic.iommu])
def test_an_ethernet_adapter_that_merely_offers_roce_brings_no_warning(rule):
    bus = server(**everywhere(acs_redirects=True, iommu="translated"))
    ends = ends_of(bus, kind="roce", nvlinks=(True,), declared=False)

    assert rule(ends, UNLISTED).outcome == "passed" and peer_traffic.hindrance(ends, UNLISTED)
    assert rule(ends_of(bus, kind="roce", nvlinks=(True,)), UNLISTED).outcome == "warning"


def platform(acs=None, *iommu, unsourced=()):
    return sku_with(platform=Platform(acs, iommu), unsourced=unsourced)


def only(ends, *names):
    return [end for end in ends if end.name in names]


def with_gpu(ends, name, **facts):
    gpu = Gpu(0, name, GpuStatus(0, **facts))
    return [dataclasses.replace(end, gpu=gpu) if end.name == name else end for end in ends]


REDIRECTED, CLEAN = ends_of(server(nicport1=ON)), ends_of(server())
UNREAD = ends_of(server(gpuport0={"acs_redirects": None, "iommu": None}, gpu0={"iommu": None}))


@pytest.mark.parametrize(
    ("ends", "sku", "expected", "words", "mode"),
    [
        (CLEAN, platform("off"), "passed", "nothing on the 8 bridges", "off"),
        (CLEAN, platform("on"), "failed setup", "Turn ACS and the IOMMU on", "off"),
        (REDIRECTED, platform("on"), "passed", "1 bridge: nicport1. Behind: nic1.", "on"),
        (REDIRECTED, platform("off"), "failed setup", "Turn ACS off", "on"),
        (REDIRECTED, platform("off", unsourced=("platform",)), "warning setup", "unsourced", "on"),
        (REDIRECTED, UNLISTED, "warning setup", "slow or hang", None),
        (only(REDIRECTED, "nic0", "nic1"), UNLISTED, "passed", "nicport1", "on"),
        (only(REDIRECTED, "gpu1", "nic1"), UNLISTED, "warning setup", "nicport1", None),
        (with_gpu(REDIRECTED, "gpu1", c2c_links=(44.7,)), UNLISTED, "passed", "nicport1", "on"),
        (UNREAD, platform("off"), "error setup", "only root", None),
        (UNREAD, platform("off", unsourced=("platform",)), "skipped setup", "only root", None),
        (ends_of(server(**everywhere(upstream=()))), UNLISTED, "skipped setup", "hidden or emulated", None),
        (ends_of(server(), virtual=True)[:1], platform("off"), "skipped", "No peer traffic", None),
        (ends_of(server(1, nic0={"upstream": ("root0", "switch0", "gpuport0")})), UNLISTED, "skipped", "No peer", None),
    ],
)
def test_acs(ends, sku, expected, words, mode):
    found = peer_traffic.acs(ends, sku)

    assert gist(found) == expected and words in found.message + found.action
    assert clauses(found) == ([("platform.acs", mode, expected == "passed")] if mode else [])


MIXED = ends_of(server(gpu1=TRANSLATED))
GPUS_ALONE = only(MIXED, "gpu0", "gpu1")


@pytest.mark.parametrize(
    ("ends", "sku", "expected", "words", "mode"),
    [
        (CLEAN, platform(None, "off", "passthrough"), "passed", "is passthrough.", "passthrough"),
        (CLEAN, platform(None, "off", "translated"), "failed image", "intel_iommu=off", "passthrough"),
        (MIXED, platform(None, "passthrough"), "failed image", "translated for gpu1.", "translated"),
        (
            MIXED,
            platform(None, "passthrough", unsourced=("platform.iommu",)),
            "warning image",
            "unsourced",
            "translated",
        ),
        (
            MIXED,
            platform(None, "passthrough", "translated"),
            "passed",
            "passthrough and translated",
            "passthrough, translated",
        ),
        (GPUS_ALONE, UNLISTED, "warning image", "slow or hang", None),
        (with_gpu(GPUS_ALONE, "gpu0", nvlinks=(True,)), UNLISTED, "warning image", "slow or hang", None),
        (
            with_gpu(with_gpu(GPUS_ALONE, "gpu0", mig=True), "gpu1", mig=True),
            UNLISTED,
            "passed",
            "",
            "passthrough, translated",
        ),
        (with_gpu(MIXED, "gpu0", c2c_links=(44.7,)), UNLISTED, "passed", "", "passthrough, translated"),
        (UNREAD, UNLISTED, "skipped setup", "cannot be read", None),
        (
            ends_of(server(**everywhere(iommu="off")), virtual=True),
            UNLISTED,
            "skipped setup",
            "hidden or emulated",
            None,
        ),
        ((), platform(None, "off"), "skipped", "no GPU", None),
    ],
)
def test_the_iommu(ends, sku, expected, words, mode):
    found = peer_traffic.iommu(ends, sku)

    assert gist(found) == expected and words in found.message + found.action
    assert clauses(found) == ([("platform.iommu", mode, expected == "passed")] if mode else [])


@pytest.mark.parametrize(
    ("ends", "sku", "fault"),
    [
        (CLEAN, platform("on", "translated"), None),
        (REDIRECTED, platform("on"), None),
        (REDIRECTED, platform("off"), Fault("platform.acs")),
        (MIXED, UNLISTED, Fault("platform.iommu")),
        (ends_of(server(nicport1=ON, gpu1=TRANSLATED)), UNLISTED, Fault("platform.acs")),
    ],
)
def test_only_a_setting_that_is_on_and_unwanted_explains_slow_traffic(ends, sku, fault):
    found = peer_traffic.hindrance(ends, sku)

    assert (found and found.fault) == fault
