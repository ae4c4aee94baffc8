"""A SKU as the clauses of a contract."""

import pytest

from pytest_gpuaccept.judge.clauses import is_shipped_name, sku_identity
from pytest_gpuaccept.record.contract import Clause
from pytest_gpuaccept.spec.sku import Sku, load_sku
from pytest_gpuaccept.spec.sku_file import Gpus, SkuFile

FABRIC = "fabric.allreduce.busbw"


def identity(tmp_path, text, name="ours"):
    (file := tmp_path / "ours.yaml").write_text(f"name: {name}\n{text}\n")
    return sku_identity(load_sku(str(file)))


@pytest.mark.parametrize(
    ("text", "required"),
    [
        ("description: Ours", {}),
        ("gpus: {count: 8, nvlinks: 0, nvswitch: false, ecc: true}", {"gpus.count": "8", "gpus.ecc": "yes"}),
        ("gpus: {model: h100-sxm}", {"gpus.model": "NVIDIA H100 80GB HBM3"}),
        ("gpus: {model: h100-sxm}\ncpu: {model: 8480C}", {"gpus.model": "NVIDIA H100 80GB HBM3", "cpu.model": "8480C"}),
        ("memory: {total: 2 TiB, tolerance: 3%}", {"memory.total": "2048 GiB, less 3%"}),
        ("nics: {rate: 400 Gb/s}", {"nics.rate": "400 Gb/s"}),
        ("disks: {path: /scratch}\nrecognise: {hosts: [n1]}", {}),
        ("numa: {count: 2, distances: [[10, 21], [21, 10]]}", {"numa.count": "2", "numa.distances": "10, 21; 21, 10"}),
    ],
)
def test_each_key_that_asks_for_something_is_a_clause(tmp_path, text, required):
    assert identity(tmp_path, text).clauses == [Clause(*each) for each in required.items()]


@pytest.mark.parametrize(
    ("text", "limits"),
    [
        ("limits: {pcie.h2d: {min: 21, source: Annex}}", [Clause("pcie.h2d", "at least 21 GB/s", "Annex", True)]),
        ("limits: {pcie.h2d: {min: 21}}", [Clause("pcie.h2d", "at least 21 GB/s", "", True)]),
        ("limits: {pcie.h2d: none}", []),
        (f"by_scale: {{2-8: {{{FABRIC}: none}}}}", []),
        (
            f"by_scale: {{2-8: {{{FABRIC}: {{min: 21}}}}, 9-64: {{{FABRIC}: {{min: 11}}}}}}",
            [
                Clause(FABRIC, "at least 21 GB/s", "", True, nodes=(2, 8)),
                Clause(FABRIC, "at least 11 GB/s", "", True, nodes=(9, 64)),
            ],
        ),
        ("gpus: {model: h100-sxm}", []),
        (
            "gpu_model: {name: new, pci_ids: [2330], limits: {matmul.bf16: {min: 501}}}",
            [Clause("matmul.bf16", "at least 501 TFLOPS", "", True)],
        ),
    ],
)
def test_each_limit_of_the_file_is_a_clause(tmp_path, text, limits):
    assert [clause for clause in identity(tmp_path, text).clauses if clause.is_limit] == limits


def test_an_inherited_limit_is_marked_as_shipped(tmp_path):
    clauses = identity(tmp_path, "extends: dgx-h100\nlimits: {pcie.h2d: {min: 21}}").clauses
    shipped = {clause.key: clause.shipped for clause in clauses}

    assert (shipped["stream.triad"], shipped["pcie.h2d"], shipped["gpus.count"]) == (True, False, False)


@pytest.mark.parametrize(
    ("name", "text", "is_own"),
    [
        ("ours", "extends: dgx-h100", True),
        ("dgx-h100", "extends: dgx-h100", False),
        ("dgx-h100", "extends: dgx-h100\ngpus: {count: 4}", False),
        ("dgx-h100", "extends: dgx-h100\ncpu: {sockets: 4}", True),
    ],
)
def test_a_sku_is_the_users_by_its_name_or_by_a_value(tmp_path, name, text, is_own):
    assert identity(tmp_path, text, name).is_own is is_own


def test_a_shipped_sku_and_one_without_a_file_are_not_the_users():
    bare = sku_identity(Sku(SkuFile("ours", description="D", source="S", gpus=Gpus(count=4))))

    assert (bare.is_own, bare.clauses, bare.description, bare.source) == (False, [Clause("gpus.count", "4")], "D", "S")
    assert sku_identity(load_sku("dgx-h100")).is_own is False


@pytest.mark.parametrize("name", ["dgx-h100", "h100-sxm", "unlisted", "none", "ours"])
def test_the_names_that_are_not_the_users(name):
    assert is_shipped_name(name) == (name != "ours")
