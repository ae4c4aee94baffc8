"""Entering what a fleet found into a node's own folder."""

import os
from datetime import date

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.record.model import read_record
from pytest_gpuaccept.record.seal import inspect
from pytest_gpuaccept.runs.amend import Amendment, amend, of_rejected_fleet
from tests.helpers.built_runs import COPY, GRANT, check, digest_of, failed, put, run, sealed, stored, waivers_of

FABRIC = "fabric.allreduce[node]"


def amended(fleet, file, checks=(), owed=(), waivers=()):
    return amend({file: Amendment([*checks], [*owed], waivers, date.min)}, fleet, None)


@pytest.fixture
def file(tmp_path):
    return stored(tmp_path / "nodes/n1", check(COPY))


@pytest.mark.parametrize(
    ("found", "warns"),
    [
        (failed("fabric.link[n1+n2]"), True),
        (failed("fabric.link[n2+n3]"), False),
        (failed("scaling.hpl[all]"), True),
        (check("scaling.hpl[all]", "error"), False),
    ],
)
def test_a_node_is_warned_of_what_rejected_its_fleet(found, warns):
    checks = [(each.id, each.outcome, each.cause) for each in of_rejected_fleet("n1", [found])]

    assert checks == [("fleet.rejected[node]", "warning", "hardware")] * warns


@pytest.mark.parametrize(
    ("own", "keys", "changes"),
    [
        (check(COPY), {}, False),
        (check(COPY), {"checks": [check(FABRIC)]}, True),
        (check(COPY), {"owed": [run().failure(failed())]}, True),
        (check(FABRIC, of_fleet=True), {"checks": [check(FABRIC)]}, False),
        (check(FABRIC, of_fleet=True), {}, True),
        (failed(), {"waivers": waivers_of(COPY)}, True),
        (check(COPY, "waived", waiver=replace(GRANT, origin="other.yaml")), {"waivers": waivers_of(COPY)}, False),
        (check(COPY, "waived", waiver=GRANT), {}, True),
    ],
)
def test_a_record_is_written_only_if_it_would_show_something_else(tmp_path, own, keys, changes):
    before = digest_of(file := stored(tmp_path / "nodes/n1", own))

    assert amended(tmp_path, file, **keys) == (changes, [])
    assert (digest_of(file) != before) is changes


def test_the_nodes_own_files_are_kept_and_the_folder_is_sealed_again(tmp_path, file):
    put(tmp_path / "tasks/pair/log", "slow")
    digests, evidence = [], sealed(file.parent) / "evidence"
    for found in (check(FABRIC), failed(FABRIC, evidence=["tasks/pair"])):
        digests.append(digest_of(file))
        amended(tmp_path, file, [found])

    record = read_record(file)

    assert (record.verdict, record.replaces) == ("rejected", digests)
    assert record.checks == [failed(FABRIC, of_fleet=True, evidence=["evidence/fleet-tasks-pair-log"]), check(COPY)]
    assert digest_of(evidence / "own-result.json") == digests[0] and (evidence / "own-SHA256SUMS").exists()
    assert (evidence / "fleet-tasks-pair-log").read_text() == "slow"
    assert not inspect(file.parent).problems
    assert all(FABRIC in file.with_name(name).read_text() for name in ("junit.xml", "report.html"))


def test_a_broken_seal_is_not_hidden(tmp_path, file):
    put(sealed(file.parent) / "added")

    assert amended(tmp_path, file, [failed(FABRIC)]) == (False, [])


def test_nothing_is_written_through_a_link(tmp_path, file):
    file.with_name("evidence").symlink_to(put(tmp_path / "other/file").parent)

    assert amended(tmp_path, file, [failed(FABRIC)]) == (False, [])


def test_a_run_further_down_is_left_alone(tmp_path, file):
    below = stored(tmp_path / "below/nodes/n2")

    assert amend(dict.fromkeys([below, file], Amendment([failed(FABRIC)], [], (), date.min)), tmp_path, None)[0]
    assert (read_record(below).verdict, read_record(file).verdict) == ("incomplete", "rejected")


@pytest.mark.parametrize("name", ["n1", "evidence"])
def test_a_read_only_folder_is_named(tmp_path, file, monkeypatch, name):
    file.with_name("evidence").mkdir()
    monkeypatch.setattr(os, "access", lambda path, _: path.name != name)

    changed, (note,) = amended(tmp_path, file, [failed(FABRIC)])

    assert not changed and "n1 is read-only" in note


@pytest.mark.parametrize(("names", "notes"), [([], 1), (["evidence/own-result.json"], 0)])
def test_it_is_said_where_a_nodes_own_signature_went(tmp_path, file, names, notes):
    for name in ("SHA256SUMS.sig", *names):
        put(file.parent / name)

    _, said = amended(tmp_path, file, [failed(FABRIC)])

    assert ["Its signature is in evidence/own-SHA256SUMS.sig" in each for each in said] == [True] * notes
