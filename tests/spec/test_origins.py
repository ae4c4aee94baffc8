"""A copy of a user's file cites the lines that the user wrote."""

import pytest

from pytest_gpuaccept.fleet.transport.input_files import InputFiles, stored_folder
from pytest_gpuaccept.spec.flat import flattened, without_secrets
from pytest_gpuaccept.spec.lint import unit_warnings
from pytest_gpuaccept.spec.plan import load_plan
from pytest_gpuaccept.spec.sku import load_sku
from pytest_gpuaccept.spec.waivers import load_waivers

FILES = {
    "card.yaml": "# Ours.\n\nextends: h100-sxm\nlimits:\n  pcie.d2h: {min: 40 GB/s}\n",
    "site base.yml": "\nextends: hgx-h100\n\nmemory: {total: 2 TB}\ngpus:\n  model: card.yaml\n",
    "order.yaml": """\
# Überprüft.
extends: site base.yml
description: the word is hunter2secret
nics: {kind: infiniband, count: 8, rate: 400 Gb/s}

limits:
  pcie.h2d: {min: 45 GB/s}
by_scale:
  2-8:
    fabric.allreduce.busbw: {min: 300 GB/s}
""",
    "our plan.yml": "# Ours.\nextends: standard\n\nmin_time: 2 s\n",
    "our waivers.yml": "waivers:\n\n"
    + "  - node: n1\n    check: pcie.*\n    reason: hunter2secret\n\n    approver: Me\n    expires: 2099-01-31\n" * 2,
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, "utf-8")


def cited(sku):
    limits = [sku.limit(metric) for metric in ("pcie.h2d", "pcie.d2h", "matmul.bf16", "nccl.allreduce.busbw")]
    limits += [sku.limit_at("fabric.allreduce.busbw", nodes) for nodes in (2, 16)]
    keys = ("gpus.count", "gpus.model", "gpus.nvlinks", "memory.total", "nics.rate", "software.driver")
    return [limit.origin for limit in limits] + [sku.origin(key) for key in keys]


def copy_of(content, tmp_path):
    (tmp_path / "copy.yaml").write_bytes(content)
    return load_sku("copy.yaml")


def test_a_copy_of_a_copy_cites_what_the_users_sku_cites(tmp_path):
    own = load_sku("order.yaml")
    sent = copy_of(flattened(own).encode(), tmp_path)
    stored = copy_of(without_secrets(flattened(sent).encode(), ["hunter2secret"]), tmp_path)

    assert cited(own)[:2] == ["order.yaml:7", "card.yaml:5"] and "site base.yml:4" in cited(own)
    assert cited(own) == cited(sent) == cited(stored)
    assert sent.sha256 == own.sha256 and "hunter2secret" not in stored.declared.description
    assert unit_warnings(sent.tree)[0].startswith("site base.yml:4: ")


def test_a_copy_that_somebody_edits_is_their_own_file(tmp_path):
    text = flattened(load_sku("order.yaml")).replace("45 GB/s", "46 GB/s")
    line = next(n for n, line in enumerate(text.splitlines(), 1) if "46 GB/s" in line)

    assert copy_of(text.encode(), tmp_path).limit("pcie.h2d").origin == f"copy.yaml:{line}"


def test_all_that_a_fleet_sends_cites_the_users_lines(tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_PASSWORD", "hunter2secret")
    (tmp_path / "skus").mkdir()
    (tmp_path / "skus/rack a.yml").write_text("extends: ../order.yaml\nrecognise: {hosts: n1}\n")
    given = InputFiles()
    sku, folder, plan = given.sku("order.yaml"), given.sku("skus"), given.plan("our plan.yml", ["n1"])
    waivers = given.waivers(tmp_path / "our waivers.yml")
    given.save(tmp_path)

    [of_folder] = stored_folder(tmp_path, folder).skus.values()
    assert cited(load_sku(sku)) == cited(load_sku("order.yaml"))
    assert cited(of_folder) == cited(load_sku("skus/rack a.yml"))
    assert load_plan(plan).tree.find("min_time").origin == "our plan.yml:4"
    assert [each.origin for each in load_waivers(tmp_path / waivers)] == ["our waivers.yml:3", "our waivers.yml:9"]
    assert b"hunter2secret" not in b"".join(given.files.values())


@pytest.mark.parametrize(("old", "new", "differs"), [("limits:", "# New.\nlimits:", False), ("45", "46", True)])
def test_a_run_goes_on_after_a_comment_has_moved_the_lines(tmp_path, old, new, differs):
    (first := InputFiles()).sku("order.yaml")
    (tmp_path / "order.yaml").write_text(FILES["order.yaml"].replace(old, new), "utf-8")
    (again := InputFiles()).sku("order.yaml")

    assert bool(first.complete_from(again)) == differs
