"""A certificate meets a demand for its SKU and plan, however the shipped files have changed since.

sealed-1 is of release 0.1, under ours.yaml. sealed-node-2 is of release 0.2, under contract.yaml and copies.yaml.
"""

import hashlib
import shutil
from dataclasses import replace

import pytest

from pytest_gpuaccept.core.shipped import PACKAGE
from pytest_gpuaccept.record.model import read_record
from pytest_gpuaccept.results import demands
from pytest_gpuaccept.spec.flat import flattened
from pytest_gpuaccept.spec.own_limits import own_limits
from pytest_gpuaccept.spec.plan import PLANS, load_plan
from pytest_gpuaccept.spec.provenance import is_copy_of
from pytest_gpuaccept.spec.sku import EDITION, SKUS, load_sku
from tests.helpers.workspace import RECORDS

NODE = "azure-nc24ads-a100-v4"
RELEASES = [("sealed-1", "ours.yaml", 1), ("sealed-node-2", "contract.yaml", 2)]
PLAN_OF_RELEASE_0_1 = """\
checks: [inventory, software, health, stream, latency, pcie, gpu, p2p, matmul, nccl.allreduce, dcgm]
exclude: [pcie.all_at_once]
dcgm_level: '2'
name: ours
min_time: 1 s
"""


def loaded(tmp_path, text, load=load_sku, name="file"):
    (file := tmp_path / f"{name}.yaml").write_text(text)
    return load(str(file))


@pytest.mark.parametrize(("folder", "file", "edition"), RELEASES)
def test_a_certificate_of_an_earlier_release_meets_a_demand_for_the_users_file(workspace, folder, file, edition):
    done = workspace.cli("verify", RECORDS / folder, "--require-sku", RECORDS / file)

    assert read_record(RECORDS / folder / "result.json").sku.sha256 != load_sku(str(RECORDS / file)).sha256
    assert "its SKU" not in done.output and "whole:" in done.output
    assert f"older than today's: edition {edition}" in done.output


@pytest.mark.parametrize(("folder", "file", "edition"), RELEASES)
@pytest.mark.parametrize(
    ("old", "new", "is_met"),
    [
        ("20 GB/s", "20000 MB/s", True),
        ("20 GB/s", "21 GB/s", False),
        ("limits:", "limits:\n  pcie.d2h: {min: 3}", False),
        ("limits:", "cpu: {count: 48}\nlimits:", False),
        ("  pcie.h2d: {min: 20 GB/s, source: contract}\n", "  stream.triad: none\n", False),
        (NODE, "azure-nc48ads-a100-v4", False),
    ],
)
def test_but_not_one_for_other_values_under_the_same_name(tmp_path, folder, file, edition, old, new, is_met):
    (changed := tmp_path / file).write_text((RECORDS / file).read_text().replace(old, new))

    unmet = demands.sku(str(changed))(read_record(RECORDS / folder / "result.json"), RECORDS / folder)
    assert (unmet is None) == is_met and (is_met or "has other values" in unmet)


@pytest.mark.parametrize(("folder", "file", "edition"), RELEASES)
def test_what_an_earlier_release_shipped_is_not_the_users_own(folder, file, edition):
    stored = load_sku(str(RECORDS / folder / "resolved-sku.yaml"))

    assert own_limits(stored).keys() == own_limits(load_sku(str(RECORDS / file))).keys() < stored.limits.keys()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("count: '24'", "count: '12'"),
        ("numa: {count: '1'}\n", ""),
        ("warn: 250 ns", "warn: 900 ns"),
        ("\nname", "\nunsourced: [cpu]\nname"),
    ],
)
@pytest.mark.parametrize("is_of_today", [False, True])
def test_a_shipped_value_that_somebody_changed_in_a_copy_is_theirs(tmp_path, old, new, is_of_today):
    wanted = load_sku(str(RECORDS / "contract.yaml"))
    text = flattened(wanted) if is_of_today else (RECORDS / "sealed-node-2/resolved-sku.yaml").read_text()

    assert is_copy_of(wanted, loaded(tmp_path, text)) and old in text
    assert not is_copy_of(wanted, loaded(tmp_path, text.replace(old, new)))


def test_todays_copy_outlasts_a_release_that_changes_adds_and_drops_shipped_values(tmp_path, monkeypatch):
    ours = f"name: ours\nextends: {NODE}\nlimits: {{pcie.h2d: {{min: 20}}}}"
    copies = {text: flattened(loaded(tmp_path, text)) for text in (ours, f"name: {NODE}\nextends: {NODE}")}
    before, read = loaded(tmp_path, ours), SKUS.read
    (later := tmp_path / "later.yaml").write_text("cpu: {count: 25}\nlimits: {stream.triad: {min: 9}}")

    def next_release(path):
        tree = read(path)
        entries = {key: each for key, each in tree.entries.items() if key != "numa"} | moved(read(later), path).entries
        return replace(tree, value=entries) if path.stem == NODE else tree

    def moved(tree, path):
        return replace(
            tree, value={key: moved(each, path) for key, each in tree.entries.items()} or tree.value, file=path
        )

    assert [*own_limits(before)] == ["pcie.h2d"]
    monkeypatch.setattr(SKUS, "read", next_release)
    for text, copy in copies.items():
        assert is_copy_of(loaded(tmp_path, text), stored := loaded(tmp_path, copy, name="copy"))
        assert [*own_limits(stored)] == ["pcie.h2d"] * (text == ours)
    assert loaded(tmp_path, ours).sha256 != before.sha256
    assert not is_copy_of(load_sku(NODE), loaded(tmp_path, copies[ours]))


def test_every_shipped_file_and_its_copy_agree(tmp_path):
    for names, load in ((SKUS.files, load_sku), (PLANS.files, load_plan)):
        for name in names:
            ours = loaded(tmp_path, f"extends: {name}", load)
            assert is_copy_of(ours, loaded(tmp_path, flattened(ours), load, "copy")), name


@pytest.mark.parametrize(
    ("old", "new", "is_met"), [("", "", True), ("1 s", "2 s", False), ("'2'", "'1'", False), ("pcie, ", "", False)]
)
def test_a_users_plan_is_recognised_though_its_parent_has_gained_checks(tmp_path, old, new, is_met):
    ours = loaded(tmp_path, "name: ours\nextends: standard\nmin_time: 1 s\n", load_plan)

    assert is_copy_of(ours, loaded(tmp_path, PLAN_OF_RELEASE_0_1.replace(old, new), load_plan, "copy")) == is_met


def test_the_fingerprints_of_the_earlier_releases_never_change():
    assert hashlib.sha256((PACKAGE / "spec/released.json").read_bytes()).hexdigest()[:16] == "d515f7a6ea141763"


def test_todays_certificate_is_not_called_older(workspace):
    workspace.real("out")

    assert "older" not in workspace.cli("verify", "out").output


def test_a_rejudgement_applies_todays_limits(workspace):
    shutil.copytree(RECORDS / "sealed-1", workspace.path / "old")
    again = workspace.cli("verify", "old", "--rejudge", RECORDS / "ours.yaml", "--out", "out")

    assert (again.verdict, again.record["sku"]["edition"]) == ("accepted", EDITION)
    assert again.measurement("gpu.memory_bandwidth[gpu0]")["min"] == 0.75 * 1490
