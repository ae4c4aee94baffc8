"""A fleet's journal, and when it can be trusted."""

import pytest

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.record.fleet import Task
from pytest_gpuaccept.runs.journal import Soaked, SoakFault, read_journal, trusted_journal
from tests.helpers.built_runs import check, day, failed, journal, put, sealed

FAULTS = [SoakFault("n2", number, day(1), failed()) for number in (1, 2, 3)]


@pytest.mark.parametrize("name", ["", ".", "..", "a/b"])
def test_no_name_may_lead_to_another_folder(name):
    for keys in (
        {"hosts": ["n1", name]},
        {"tasks": [Task(name, "pair")]},
        {"tasks": [Task("pair", "pair", [name])]},
        {"tasks": [Task("pair", "pair", folder=f"tasks/{name}")]},
        {"settings": {"kept_as": name or "/"}},
    ):
        with pytest.raises(ValueError, match="cannot be the name"):
            journal(**keys)


@pytest.mark.parametrize(("via", "arguments"), [("kubernetes", ["-n"]), ("slurm", [])])
def test_only_kubernetes_gives_the_sites_arguments_to_kubectl(via, arguments):
    assert journal(settings={"via": via, "site_arguments": ["-n"]}).settings.kubectl_arguments == arguments


@pytest.mark.parametrize(("in_a_row", "rounds"), [(0, []), (1, [3]), (3, [1, 2, 3])])
def test_the_faults_since_the_last_job_that_passed(in_a_row, rounds):
    assert [each.round for each in Soaked(faults=FAULTS, failed_in_a_row=in_a_row).latest_faults] == rounds


@pytest.mark.parametrize(("keys", "doubted"), [({}, False), ({"faults": FAULTS}, True), ({"is_retested": True}, True)])
def test_a_node_that_is_in_doubt(keys, doubted):
    assert Soaked(**keys).is_in_doubt is doubted


@pytest.mark.parametrize(
    ("keys", "ids"),
    [
        ({}, []),
        ({"tests_fabric": True}, ["fabric.allreduce[node]"]),
        ({"tests_rails": True}, ["fabric.rails[node]"]),
        ({"tests_soak": True}, ["fabric.soak[node]", "fabric.soak_counters[node]"]),
    ],
)
def test_a_host_awaits_what_is_planned_until_it_has_a_finding(keys, ids):
    book = journal(**keys)
    for each in ids:
        book.find("n1", check(each))

    assert (book.awaited("n1"), book.awaited("n2")) == ([], ids)


def test_a_kind_keeps_its_suffix_and_a_note_is_made_once():
    book = journal()
    for text in "aba":
        book.note(text)

    assert [book.suffix_of(kind) for kind in "abacb"] == ["", "-kind2", "", "-kind3", "-kind2"]
    assert (book.kinds, book.notes) == (["a", "b", "c"], ["a", "b"])


def test_the_bad_links():
    checks = [failed("fabric.link[n1+n2]"), check("fabric.link[n1+n3]", "warning"), failed("fabric.pairs[all]")]

    assert journal(checks=checks).bad_links() == [["n1", "n2"]]


def test_a_folder_without_a_journal_or_with_a_newer_one(tmp_path):
    with pytest.raises(BadInput, match="holds no fleet run"):
        read_journal(tmp_path)
    with pytest.raises(BadInput, match="is missing"):
        trusted_journal(tmp_path)
    put(tmp_path / "fleet-run.json", journal(schema_version=2))
    with pytest.raises(BadInput):
        read_journal(tmp_path)


@pytest.mark.parametrize(
    ("finished", "name", "content", "why"),
    [
        (True, "fleet.html", "other", None),
        (True, "SHA256SUMS", None, None),
        (True, "SHA256SUMS", "cut", "cannot be trusted"),
        (True, "fleet-run.json", journal(finished=True, notes=["edited"]), "fleet-run.json changed"),
        (True, "given/sku.yaml", "other", "given/sku.yaml changed"),
        (True, "given/sku.yaml", None, "given/sku.yaml changed or went missing"),
        (False, "given/sku.yaml", None, None),
    ],
)
def test_a_finished_run_must_be_as_it_was_sealed(tmp_path, finished, name, content, why):
    put(tmp_path / "fleet-run.json", book := journal(finished=finished))
    put(tmp_path / "given/sku.yaml")
    put(tmp_path / "fleet.html")
    (sealed(tmp_path) / name).unlink()
    if content:
        put(tmp_path / name, content)

    if why:
        with pytest.raises(BadInput, match=why):
            trusted_journal(tmp_path)
    else:
        assert trusted_journal(tmp_path) == book


def test_a_new_journal_is_of_format_1_and_no_node_has_failed_in_it():
    assert (journal().schema_version, Soaked().failed_in_a_row) == (1, 0)
