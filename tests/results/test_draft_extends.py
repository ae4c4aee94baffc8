"""A draft extends the SKU that was used: whatever that fails or warns of, the draft does too."""

import json
import random
import shutil
from collections import defaultdict

import pytest
from msgspec.json import encode
from msgspec.structs import replace

from pytest_gpuaccept.judge.measurement import judge, measurement, with_limit
from pytest_gpuaccept.record.folder import SKU_FILE
from pytest_gpuaccept.record.identity import GpuIdentity, NodeIdentity
from pytest_gpuaccept.record.model import SEVERITY, Check, Record, SkuIdentity
from pytest_gpuaccept.results.draft import draft
from pytest_gpuaccept.runs.reading import stored_sku
from pytest_gpuaccept.simulation.figures import Figures
from pytest_gpuaccept.spec.flat import flattened
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS
from pytest_gpuaccept.spec.metrics import METRICS
from pytest_gpuaccept.spec.nvls import limit_as_measured
from pytest_gpuaccept.spec.provenance import values_of
from pytest_gpuaccept.spec.recognise import with_gpu_count
from pytest_gpuaccept.spec.sku import SKUS, load_sku
from pytest_gpuaccept.spec.wear import WEAR
from tests.helpers.cloned_runs import clone
from tests.helpers.workspace import H2D, RECORDS

CONTRACT = """
name: ours
extends: hgx-h100
recognise: {hosts: "n[1-9]"}
gpus: {ecc: true, pcie_width: 16}
memory: {total: 2 TiB, tolerance: 1%}
firmware: {bios: [1.4.2, "2.10"], nic: ">=20.39", bmc: []}
software: {driver: ">=535,<600"}
require: [kernel-log]
limits:
  pcie.h2d: {min: 48 GB/s, source: "contract: annex \\"B\\", größer #1"}
by_scale: {2-8: {fabric.allreduce.busbw: {min: 300 GB/s, size: 4 GiB}}}
"""
OF_ONE_NODE = [metric for metric in METRICS if "fabric." not in metric and metric not in WEAR]
LINKS = [{"transport": "P2P"}, {"transport": "NVLS, P2P"}]


def limit_of(sku, metric, details):
    return limit_as_measured(
        sku, sku.gpu_model, metric, sku.limit(metric), details | {"ranks": sku.declared.gpus.count}
    )


def healthy(sku, metric):
    try:
        return Figures(sku).healthy(metric)
    except LookupError:
        return 10


def some_limits(sku, chance):
    """As users write them: any of the bounds, on either side of what the node does."""
    limits = {"site.fans": {"max": 8}, "wear.remapped_rows": {"max": 4}}
    for metric in chance.sample(OF_ONE_NODE, 25):
        known, value = METRICS[metric], healthy(sku, metric)
        sign, (failing, other) = (1, ("min", "max")) if known.higher_is_better else (-1, ("max", "min"))
        fail = value * (1 - sign * chance.uniform(-0.1, 0.4))
        shapes = [
            {failing: fail},
            {"warn": fail},
            {failing: fail, "warn": fail * (1 + sign * 0.06)},
            {failing: fail, other: fail * (1 + sign * chance.uniform(0.01, 0.5))},
            {"reference": fail},
            {"reference": fail, "unsourced": True},
        ]
        size = (
            {"size": chance.choice(["256 MiB", "1 GB"])} if metric.endswith(".busbw") and chance.random() < 0.5 else {}
        )
        limits[metric] = "none" if chance.random() < 0.1 else chance.choice(shapes) | size
    return limits


def store_runs(folder, sku, chance):
    """Of nodes that measured some of the metrics, each near the healthy figure or well off it."""
    link, count = chance.choice(LINKS), sku.declared.gpus.count
    metrics = [*chance.sample(OF_ONE_NODE, 50), "nccl.allreduce.busbw"]
    levels = {metric: healthy(sku, metric) * chance.choice([0.7, 0.9, 1, 1, 1]) for metric in metrics}
    checks = []
    for metric, level in levels.items():
        limit = limit_of(sku, metric, link)
        details = link | {"size_bytes": (limit and limit.size_bytes) or 1 << 30}
        checks.append(
            Check(
                f"some.check[{metric}]",
                "node",
                "passed",
                measurements=[measurement(metric, [[level]], limit, details=details)],
            )
        )
    device_id = sku.gpu_model and sku.gpu_model.declared.pci_ids[0]
    node = NodeIdentity("n0", gpus=[GpuIdentity(f"gpu{n}", device_id=device_id) for n in range(count)])
    record = Record(node=node, sku=SkuIdentity(sku.name, sku.sha256), checks=checks, unfinished=None, started="2026")
    (original := folder / "original").mkdir()
    (original / "result.json").write_bytes(encode(record))
    (original / SKU_FILE).write_text(flattened(sku))

    def judged(record):
        for check, entry in record.measurements:
            check.outcome = judge(entry).outcome

    for number in range(chance.choice([1, 3, 9])):
        clone(original, folder / "runs" / f"n{number}", f"n{number}", judged)
    return folder / "runs"


def assert_as_hard(used, drafted):
    ours, theirs = values_of(drafted).fingerprints, values_of(used).fingerprints
    clauses = [key for key in theirs if "limits." not in key and not (used.is_only_gpus and key == "gpus.model")]
    assert {key: ours.get(key) for key in clauses} == {key: theirs[key] for key in clauses}
    assert drafted.is_only_gpus == used.is_only_gpus and drafted.declared.recognise == used.declared.recognise
    pairs = defaultdict(list)
    for metric in {*METRICS, *used.limits}:
        if "fabric." in metric:
            pairs[metric] += [(used.limit_at(metric, nodes), drafted.limit_at(metric, nodes)) for nodes in (2, 9, 40)]
        else:
            pairs[metric] += [(limit_of(used, metric, link), limit_of(drafted, metric, link)) for link in LINKS]
    for metric, was, now in ((metric, *pair) for metric, own in pairs.items() for pair in own if pair[0]):
        assert now and was.size_bytes in (None, now.size_bytes), metric
        for bound in filter(None, (was.min, was.max, was.warn)):
            for value in (bound * 0.999999, bound * 1.000001):
                entry = measurement(metric, [[value]], None)
                old, new = (judge(with_limit(entry, replace(each, beyond_peak=None))).outcome for each in (was, now))
                assert SEVERITY[new] >= SEVERITY[old], (metric, value, was, now)


def check_a_draft(folder, used, chance):
    text = draft(store_runs(folder, used, chance))
    (file := folder / "elsewhere" / "draft.yaml").parent.mkdir()
    file.write_text("\n".join(text.lines))
    assert_as_hard(used, with_gpu_count(load_sku(str(file)), used.declared.gpus.count))


@pytest.mark.parametrize("name", [*SKUS.files, *GPU_MODELS.files])
def test_no_shipped_sku_or_model_is_loosened(tmp_path, name):
    used = load_sku(name)

    check_a_draft(tmp_path, with_gpu_count(used, 8) if used.is_only_gpus else used, random.Random(name))


@pytest.mark.parametrize("seed", range(60))
def test_no_users_file_is_loosened(tmp_path, seed):
    chance = random.Random(seed)
    parent = chance.choice([*GPU_MODELS.files] if seed % 3 == 0 else [*SKUS.files])
    sku = load_sku(parent)
    values = {"extends": parent, "limits": some_limits(with_gpu_count(sku, 2) if sku.is_only_gpus else sku, chance)}
    if seed % 12 == 0:
        values = {"gpus": {"model": parent, "count": 2}, "recognise": {"hosts": "n[0-9]"}}
    (file := tmp_path / "ours.yaml").write_text(json.dumps(values))
    used = load_sku(str(file))
    file.unlink()

    check_a_draft(tmp_path, with_gpu_count(used, 2) if used.is_only_gpus else used, chance)


def test_a_contract_outlives_its_file_and_its_machine(workspace):
    workspace.write("site/ours.yaml", CONTRACT)
    assert workspace.run("run", node="site/ours.yaml").code == 0
    used = load_sku("site/ours.yaml")
    shutil.move(workspace.path / "run", workspace.path / "copied")
    shutil.rmtree(workspace.path / "site")

    drafted = load_sku(workspace.write("elsewhere/new.yaml", workspace.cli("sku", "draft", "copied").output))

    assert_as_hard(used, drafted)
    limit = drafted.limits["pcie.h2d"]
    assert (drafted.name, limit.min, drafted.declared.firmware.bmc) == ("ours", 48, ())
    assert limit.warn > 48 and limit.source.endswith('min is kept from: contract: annex "B", größer #1')


def test_a_limit_that_the_sample_misses_is_kept_and_named(workspace):
    workspace.write("ours.yaml", "extends: azure-nd96asr-v4\nlimits: {pcie.h2d: {min: 29 GB/s, source: contract}}")
    assert workspace.run("run", "", "--gpuaccept-sku=ours.yaml").code == 1

    output = workspace.cli("sku", "draft", "run").output

    assert "WARNING: pcie.h2d is itself short of 29 GB/s" in output and "1 would fail (simulated-node)" in output
    assert H2D in workspace.run("again", "", f"--gpuaccept-sku={workspace.write('new.yaml', output)}").findings()


@pytest.mark.parametrize("name", ["sealed-1", "sealed-node-1", "sealed-node-2", "sealed-fleet-1", "sealed-fleet-2"])
def test_the_folders_of_earlier_releases(workspace, name):
    output = workspace.cli("sku", "draft", RECORDS / name).output

    used = stored_sku(next((RECORDS / name).rglob(SKU_FILE)).parent)
    assert_as_hard(used, load_sku(workspace.write("draft.yaml", output)))
