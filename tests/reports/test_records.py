"""The record is a contract. The files in records/ were written by releases, and are never edited or replaced."""

import json
import shutil

import jsonschema
import msgspec
import pytest

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.record.fleet import read_fleet
from pytest_gpuaccept.record.model import read_record
from pytest_gpuaccept.spec.sku import load_sku
from tests.helpers.docs import validate
from tests.helpers.workspace import A100, H2D, RECORDS

READERS = {"result": read_record, "fleet": read_fleet}
SAMPLES = ["result-1-earliest.json", "result-1.json", "fleet-1.json"]


def within(part, whole):
    if isinstance(part, dict):
        return all(key in whole and within(value, whole[key]) for key, value in part.items())
    return len(part) == len(whole) and all(map(within, part, whole)) if isinstance(part, list) else part == whole


@pytest.mark.parametrize("name", SAMPLES)
def test_a_version_1_file_opens_whole_and_fits_the_schema(name):
    kind, stored = name.partition("-")[0], json.loads((RECORDS / name).read_text())
    again = json.loads(msgspec.json.encode(READERS[kind](RECORDS / name)))

    assert within(stored, again)
    validate(stored, kind)
    validate(again, kind)
    for wrong in ({"verdict": "fine"}, {"schema_version": 2}):
        with pytest.raises(jsonschema.ValidationError):
            validate(stored | wrong, kind)


def test_todays_record_fits_the_schema(workspace):
    validate(workspace.run("out", "slow-h2d", workspace.waivers()).record, "result")


def test_every_command_takes_the_earliest_record(workspace):
    (workspace.path / "old").mkdir()
    shutil.copy(RECORDS / "result-1-earliest.json", workspace.path / "old/result.json")
    workspace.write("lax.yaml", "limits: {pcie.h2d: {min: 5 GB/s}}")

    assert "a release that did not seal" in workspace.cli("verify", "old").output
    assert workspace.cli("diff", "old", RECORDS / "result-1.json").code == 0
    assert workspace.cli("bundle", "old").code == 0
    assert "pcie.h2d: {min: 10 GB/s" in workspace.cli("sku", "draft", "old").output
    assert workspace.cli("verify", "old", "--rejudge", "lax.yaml", "--out", "out").verdict == "accepted"
    assert "1 rejected" in workspace.cli("fleet", "report", "old", "--out", "report").output
    retest = workspace.run("out", "", "--gpuaccept-retest=old", "--gpuaccept-sku=lax.yaml", node="aws-g5-xlarge")
    assert [attempt["verdict"] for attempt in retest.record["attempts"]] == ["rejected"]


@pytest.mark.parametrize("kind", READERS)
def test_a_newer_version_is_refused_and_a_further_key_is_not(workspace, kind):
    stored = json.loads((RECORDS / f"{kind}-1.json").read_text())
    file = workspace.path / workspace.write(f"new/{kind}.json", json.dumps(stored | {"later": [1]}))
    assert READERS[kind](file).summary == stored["summary"]

    file.write_text(json.dumps({"schema_version": 2, "verdict": {"shape": "another"}}))
    commands = [
        ["verify", "new"],
        ["bundle", "new"],
        *[["diff", "new", "new"], ["sku", "draft", "new"]] * (kind != "fleet"),
    ]
    for command in commands:
        done = workspace.cli(*command)
        assert done.code == 4 and "version 2, from a newer release. Upgrade" in done.output, command

    file.write_text(json.dumps(stored)[:500])
    with pytest.raises(BadInput, match="not a whole"):
        READERS[kind](file)


def test_a_sku_whose_values_did_not_change_keeps_the_sha256_of_the_first_release():
    """Stored records and --require-sku know a SKU by it."""
    assert load_sku("cpu-only").sha256 == "71fac1e85dcfcadb2a78c02b3ef9bafc57e8a89fd3f6298e2d30eccf49a9fb0f"


def as_the_first_release_left_it(folder):
    stored = json.loads((folder / "result.json").read_text())
    del stored["plan_sha256"], stored["effort"], stored["sku"]["edition"]
    stored["version"] = "0.1.0"
    stored["sku"]["sha256"] = "e03645a1a2135c29d4361dd964dd5bf32d4ccc28e6102790892861a3f04f25b1"
    (folder / "result.json").write_text(json.dumps(stored))
    for file in (*folder.glob("resolved-*"), folder / "SHA256SUMS"):
        file.unlink()


def test_an_old_run_is_rejudged_and_retested_though_its_sku_has_gained_limits_by_scale(workspace):
    as_the_first_release_left_it(workspace.run("old", "slow-h2d").folder)
    workspace.write("lax.yaml", f"extends: {A100}\nlimits: {{pcie.h2d: {{min: 5 GB/s}}}}")

    assert workspace.cli("verify", "old", "--rejudge", "lax.yaml", "--out", "out").verdict == "accepted"
    assert workspace.run("again", "", "--gpuaccept-retest=old").checks[H2D]["flaky"]
