"""The shipped SKUs and GPU models, and `gpuaccept sku`."""

import json

import jsonschema
import pytest
import yaml

from pytest_gpuaccept.spec.gpu_model import GPU_MODELS, load_gpu_model, shipped_gpu_models
from pytest_gpuaccept.spec.plan import PLANS
from pytest_gpuaccept.spec.sku import SKUS, load_sku, shipped_skus


def test_every_shipped_limit_has_a_source_and_every_id_one_model():
    for declared in (each.declared for each in (*shipped_skus(), *shipped_gpu_models())):
        assert all(entry.source for entry in declared.limits.values() if entry), declared.name
    ids = [each for model in shipped_gpu_models() for each in model.declared.pci_ids]
    assert len(ids) == len(set(ids))


def test_a_reference_warns_5_and_fails_15_percent_below(tmp_path):
    (file := tmp_path / "ours.yaml").write_text("limits: {stream.triad: {reference: 300 GB/s}}")
    limit = load_sku(str(file)).limit("stream.triad")

    assert (limit.warn, limit.min, limit.derived) == (285, 255, False)


def test_the_ceiling_rises_with_the_cards_own_clock():
    model = load_gpu_model(GPU_MODELS.locate("rtx-4090"))

    assert model.ceiling("matmul.bf16", 3105) == pytest.approx(165.2 * 3105 / 2521, rel=1e-3)
    assert model.ceiling("nccl.allreduce.busbw") is None


def test_all_shipped_files_pass_sku_check(cli):
    run = cli("sku", "check")

    assert (run.code, run.output.count(": ok")) == (0, len([*SKUS.files, *GPU_MODELS.files, *PLANS.files]))


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ("matmul.bf16: {min: 624}", "above the physical peak of 312"),
        ("pcie.h2d: {min: 48}", "above the physical peak of 31.5"),
        ("rdma.gpu.write: {min: 380}", "above the physical peak of 200"),
        ("memory.latency: {min: 200 ns}", "Write 'max'"),
        ("matmul.fp8: {min: 500}", "does not have this precision"),
        ("cpu.matmul.fp32: {min: 1}", "only a cpu-only node"),
        ("nccl.allreduce.busbw: {min: 200, size: 1 TiB}", "do not fit"),
        ("stream.triad: {min: 280000}", "beyond any machine"),
        ("stream.triad: {min: 280 MB/s}", "absurdly far below"),
        ("gpu.memory.triad: {min: 137.5}", "absurdly far below"),
        ("matmul.bf16: {min: 250 GFLOPS}", "absurdly far below"),
        ("nccl.allreduce.busbw: {min: 2.3}", "absurdly far below"),
    ],
)
def test_sku_check_rejects_impossible_and_absurd_limits(cli, tmp_path, entry, says):
    (tmp_path / "ours.yaml").write_text(f"extends: azure-nd96asr-v4\nlimits:\n  {entry}")
    run = cli("sku", "check", "ours.yaml")

    assert run.code == 4
    assert "ours.yaml:3" in run.output and says in run.output


def test_list_and_show(cli):
    shown = cli("sku", "show", "Standard_ND96amsr_A100_v4").output

    assert all(name in cli("sku", "list").output for name in ("dgx-b200", "cpu-only", "h200"))
    assert [
        line.split()[1].partition(":")[0]
        for line in shown.splitlines()
        if line.startswith(("gpus.model", "gpus.count"))
    ] == ["azure-nd96amsr-a100-v4.yaml", "azure-nd96asr-v4.yaml"]
    assert "derived: 62%" in shown


@pytest.mark.parametrize(("kind", "shelf"), [("sku", SKUS), ("gpu", GPU_MODELS), ("plan", PLANS)])
def test_the_schema_admits_the_shipped_files_and_no_unknown_key(cli, kind, shelf):
    validator = jsonschema.Draft202012Validator(json.loads(cli("sku", "schema", kind).output))
    for path in shelf.files.values():
        validator.validate(yaml.safe_load(path.read_text()))

    assert not validator.is_valid({"limts": {}})
    assert not validator.is_valid({"limits": {"stream.traid": {"min": 1}}})


@pytest.mark.parametrize(
    "arguments", [[], ["sku"], ["sku", "show", "nothing"], ["import", "stream", "absent.txt"], ["sku", "draft"]]
)
def test_a_bad_command_line_exits_4(cli, arguments):
    assert cli(*arguments).code == 4
