"""The rows of the contract's table."""

import pytest

from pytest_gpuaccept.judge.contract import clause_of, contract_of, contracts_of, hosts_of
from pytest_gpuaccept.record.contract import Clause, Judged
from pytest_gpuaccept.record.fleet import Fleet, Task
from pytest_gpuaccept.record.model import Check, Effort, LeftOut, Measurement, Remark, SkuIdentity, Waived
from tests.helpers.judged_records import GRANT, check, record

FABRIC = "fabric.allreduce.busbw"
WIDTH, H2D = Clause("gpus.pcie_width", "16"), Clause("pcie.h2d", "at least 20 GB/s", is_limit=True)
BEHIND = [Remark("warning", "", by_siblings=True)]
PASS = check("a.pass[node]")


def node(*checks, clauses=(), sha256="a", name="ours", **fields):
    return record(*checks, sku=SkuIdentity(name, sha256, clauses=list(clauses)), **fields)


def entry(value, metric="pcie.h2d", **fields):
    return Measurement(metric, value, "GB/s", **{"min": 20, "warn": 24, "judged": True, **fields})


def copy(gpu, value, outcome="passed", limit=None, **fields):
    return check(f"pcie.copy[gpu{gpu}]", outcome, measurements=[entry(value, **limit or {})], **fields)


def width(gpu, found, outcome="passed", name="pcie.width"):
    return check(f"{name}[gpu{gpu}]", outcome, clauses=[Judged("gpus.pcie_width", found, found == "16")])


def job(value, nodes, outcome="passed", metric=FABRIC):
    measured = [entry(value, metric, details={"nodes": nodes})]
    return Check(f"fabric.allreduce[{nodes}]", "fleet", outcome, measurements=measured)


def row(contract, index=0):
    result = contract.results[index]
    return result.state, result.worst, result.where, result.not_measured_on


def of_fleet(*nodes, checks=(), tasks=(), possible=None):
    records = {f"n{number}": each for number, each in enumerate(nodes, 1)}
    return contracts_of(Fleet(checks=list(checks), tasks=list(tasks)), records, possible)


@pytest.mark.parametrize(
    ("found", "settings", "state", "why"),
    [
        (copy(0, 24), {}, "met", ""),
        (copy(0, 24), {"strict": True}, "met", ""),
        (copy(0, 24, "failed"), {}, "met", ""),
        (copy(0, 23, "warning"), {}, "warning", "warns below 24"),
        (copy(0, 23, "warning", {"min": None}), {}, "warning", ""),
        (copy(0, 25, "warning", {"min": None, "max": 30, "higher_is_better": False}), {}, "warning", "warns above 24"),
        (copy(0, 23, "failed"), {}, "warning", "warns below 24"),
        (copy(0, 23, "failed"), {"strict": True}, "not met", "warns below 24"),
        (
            copy(0, 23, "failed", cause="image"),
            {"effort": Effort(fail_on_warnings=("image",))},
            "not met",
            "warns below 24",
        ),
        (copy(0, 19, "failed", besides_limits=BEHIND), {}, "not met", ""),
        (copy(0, 19, "warning"), {}, "warning", ""),
        (copy(0, 19, "waived", waiver=GRANT), {}, "waived", ""),
        (copy(0, 19, "error"), {}, "not measured", ""),
        (copy(0, 24, "failed", wrong_answers=True), {}, "not measured", ""),
        (copy(0, 23, "waived", waiver=Waived("", "", "", instead_of="warning")), {}, "waived", "warns below 24"),
        (copy(0, 24, "waived", waiver=Waived("", "", "", instead_of="warning")), {}, "met", ""),
        (copy(0, 23, "waived", waiver=GRANT), {}, "warning", "warns below 24"),
        (copy(0, 24, "warning", besides_limits=BEHIND), {}, "warning", "behind its siblings"),
        (copy(0, 24, limit={"judged": False}), {}, "not measured", ""),
        (copy(0, 24, limit={"metric": "site.fan"}), {}, "not measured", ""),
    ],
)
def test_the_state_of_a_limit(found, settings, state, why):
    own, _ = contract_of(node(found, clauses=[H2D], **settings)).results

    assert (own.clause, own.state, own.why_it_warns) == (H2D, state, why)


LOWER = {"min": None, "warn": None, "max": 30, "higher_is_better": False}


@pytest.mark.parametrize(
    ("checks", "expected"),
    [
        ([copy(0, 26), copy(1, 25)], ("met", "25 GB/s", "gpu1", "")),
        ([copy(0, 25, limit=LOWER), copy(1, 26, limit=LOWER)], ("met", "26 GB/s", "gpu1", "")),
        ([copy(0, 25), copy(1, 26, besides_limits=BEHIND)], ("warning", "26 GB/s", "gpu1", "")),
        ([copy(0, 10, "warning"), copy(1, 19, "waived")], ("waived", "19 GB/s", "gpu1", "")),
        ([copy(0, 10, "waived"), copy(1, 19, "failed")], ("not met", "19 GB/s", "gpu1", "")),
        ([copy(0, 19, "failed"), copy(1, 18, "failed"), copy(2, 25)], ("not met", "18 GB/s", "gpu1; also gpu0", "")),
        ([copy(0, 25), copy(1, 10, "error")], ("not measured", "25 GB/s", "gpu0", "gpu1")),
        ([copy(0, 19, "waived"), copy(1, 10, "error")], ("not measured", "19 GB/s", "gpu0", "gpu1")),
        ([copy(0, 19, "failed"), copy(1, 10, "error")], ("not met", "19 GB/s", "gpu0", "gpu1")),
        ([copy(0, 19, "failed"), check("pcie.copy[gpu1]", "error")], ("not met", "19 GB/s", "gpu0", "gpu1")),
        ([copy(0, 25), check("pcie.copy[gpu1]", "skipped")], ("met", "25 GB/s", "gpu0", "")),
        ([copy(0, 25), check("pcie.copy[gpu1]", "skipped", blocked=True)], ("not measured", "25 GB/s", "gpu0", "gpu1")),
        (
            [copy(0, 25), check("pcie.copy[gpu1]", "skipped", not_examined=True)],
            ("not measured", "25 GB/s", "gpu0", "gpu1"),
        ),
        ([copy(0, 25), check("pcie.copy[gpu1-small]"), check("a.b[gpu2]")], ("met", "25 GB/s", "gpu0", "")),
    ],
)
def test_a_limits_row_shows_the_worst_part_and_those_without_a_figure(checks, expected):
    assert row(contract_of(node(*checks, clauses=[H2D]))) == expected


@pytest.mark.parametrize(
    ("checks", "expected"),
    [
        ([], ("not measured", "", "", "")),
        ([width(0, "16")], ("met", "16", "", "")),
        ([width(0, "16"), width(1, "16")], ("met", "16", "all 2", "")),
        ([width(0, "16"), width(1, "8", "warning")], ("warning", "8", "gpu1", "")),
        ([width(0, "16"), width(1, "8", "waived")], ("waived", "8", "gpu1", "")),
        ([width(0, "16"), width(1, "16"), width(2, "8", "error")], ("not measured", "16", "", "gpu2")),
        (
            [width(n, str(n), "failed") for n in range(4)],
            ("not met", "0, 1 and 2 more", "gpu0, gpu1, gpu2 and 1 more", ""),
        ),
        ([width(0, "8", "failed"), check("pcie.width[gpu1]")], ("not met", "8", "gpu0", "gpu1")),
        ([width(0, "16"), width(0, "8", "failed", "a.b"), check("a.b[gpu1]")], ("not met", "8", "gpu0", "")),
        ([width(0, "x" * 121, "failed")], ("not met", "x" * 117 + "...", "gpu0", "")),
    ],
)
def test_a_keys_row_shows_what_was_found_where(checks, expected):
    assert row(contract_of(node(*checks, clauses=[WIDTH]))) == expected


def test_a_part_that_was_left_out_is_not_measured():
    run = node(copy(0, 25), clauses=[H2D], left_out=[LeftOut("pcie.copy[gpu1]", "-k", True)])

    assert row(contract_of(run)) == ("not measured", "25 GB/s", "gpu0", "gpu1")


FAILS, WAIVED = check("a.fails[gpu0]", "failed"), check("a.waived[gpu1]", "waived")
WARNS, ERRS = check("a.warns[gpu2]", "warning"), check("a.errs[gpu3]", "error")
GAPS = [check(f"a.{name}[node]", "warning", not_examined=True) for name in "bcde"]


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (node(PASS, width(0, "16")), ("met", "", "", "")),
        (node(), ("not measured", "", "", "")),
        (node(check("a.b[node]", "skipped")), ("not measured", "", "", "")),
        (node(PASS, check("a.b[node]", "skipped", not_examined=True)), ("met", "", "", "")),
        (node(WARNS, WAIVED, FAILS), ("not met", "a.fails", "gpu0", "")),
        (node(WARNS, WAIVED), ("waived", "a.waived", "gpu1", "")),
        (node(WARNS, *GAPS), ("warning", "a.warns", "gpu2", "")),
        (node(PASS, *GAPS), ("met", "not examined: a.b, a.c, a.d and 1 more", "", "")),
        (
            node(*(check(f"a.{name}[node]", "failed") for name in "bcde")),
            ("not met", "a.b, a.c, a.d and 1 more", "", ""),
        ),
        (node(PASS, ERRS), ("not measured", "", "", "gpu3")),
        (node(WAIVED, ERRS), ("not measured", "a.waived", "gpu1", "gpu3")),
        (node(FAILS, ERRS), ("not met", "a.fails", "gpu0", "gpu3")),
        (node(PASS, unfinished="it was killed"), ("not measured", "", "", "")),
        (node(PASS, partial=["one GPU"]), ("not measured", "", "", "")),
        (node(PASS, left_out=[LeftOut("a.b[node]", "-k", True)]), ("not measured", "", "", "")),
        (node(PASS, copy(0, 19, "failed"), clauses=[H2D]), ("met", "", "", "")),
        (node(PASS, copy(0, 25, "failed"), clauses=[H2D]), ("not met", "pcie.copy", "gpu0", "")),
    ],
)
def test_the_last_row_has_all_that_no_clause_accounts_for(run, expected):
    assert row(contract_of(run), -1) == expected


def test_the_users_clauses_lead_and_a_headline_figure_gets_a_row_of_its_own():
    shipped = Clause("stream.triad", "at least 1 GB/s", is_limit=True, shipped=True)
    results = contract_of(node(copy(0, 25, limit={"source": "derived"}), clauses=[shipped, WIDTH])).results
    headline = Clause("pcie.h2d", "at least 20 GB/s", "derived", is_limit=True, shipped=True)

    assert [result.clause for result in results] == [WIDTH, shipped, headline, Clause("checks", "no fault")]


def test_a_headline_figure_that_is_invalid_keeps_its_row():
    result = contract_of(node(copy(0, 19, "error"))).results[0]

    assert (result.clause, result.state) == (Clause("pcie.h2d", "", is_limit=True, shipped=True), "not measured")


@pytest.mark.parametrize(
    ("sku", "is_own", "lists_inventory"),
    [
        (SkuIdentity("ours"), True, False),
        (SkuIdentity("dgx-h100"), False, False),
        (SkuIdentity("ours", clauses=[], is_own=False), False, True),
        (SkuIdentity("dgx-h100", clauses=[], is_own=True), True, True),
    ],
)
def test_an_earlier_record_tells_whose_sku_it_is_by_the_name(sku, is_own, lists_inventory):
    contract = contract_of(record(sku=sku))

    assert (contract.is_own, contract.lists_inventory, contract.hosts) == (is_own, lists_inventory, ["n1"])


GENERAL, WIDE, NARROW = (
    Clause(FABRIC, "any"),
    Clause(FABRIC, "wide", nodes=(2, 8)),
    Clause(FABRIC, "narrow", nodes=(6, 9)),
)


@pytest.mark.parametrize(
    ("nodes", "derived", "clause"),
    [
        (1, False, GENERAL),
        (2, False, WIDE),
        (5, False, WIDE),
        (6, False, NARROW),
        (9, True, NARROW),
        (10, False, GENERAL),
        (10, True, None),
    ],
)
def test_a_job_falls_under_the_narrowest_range_of_nodes(nodes, derived, clause):
    assert (
        clause_of(entry(25, FABRIC, details={"nodes": nodes}, derived=derived), [H2D, WIDE, NARROW, GENERAL]) == clause
    )


@pytest.mark.parametrize(
    ("checks", "expected"),
    [
        ([[width(0, "16")], [width(0, "16")]], ("met", "16", "all 2 nodes", "")),
        ([[width(0, "16")], [width(3, "8", "failed")]], ("not met", "8", "n2 gpu3", "")),
        ([[width(0, "8", "failed")], [width(3, "8", "failed")]], ("not met", "8", "n[1-2]", "")),
        ([[width(0, "16")], []], ("not measured", "16", "", "n2")),
    ],
)
def test_a_fleets_row_names_its_hosts(checks, expected):
    assert [row(each) for each in of_fleet(*(node(*own, clauses=[WIDTH]) for own in checks))] == [expected]


def test_each_node_is_judged_by_its_own_strictness():
    lenient, strict = node(copy(0, 25), clauses=[H2D]), node(copy(0, 23, "failed"), clauses=[H2D], strict=True)

    assert row(of_fleet(lenient, strict)[0]) == ("not met", "23 GB/s", "n2 gpu0", "")


@pytest.mark.parametrize(
    ("possible", "missing"), [(None, ["n3", "n3"]), ({"n3": ["theirs"]}, ["", "n3"]), ({"n3": []}, ["", ""])]
)
def test_a_host_without_a_record_is_missing_from_each_sku_that_it_may_have(possible, missing):
    ours, theirs = (
        node(width(0, "16"), clauses=[WIDTH]),
        node(width(0, "16"), clauses=[WIDTH], sha256="b", name="theirs"),
    )
    contracts = of_fleet(ours, theirs, node(sha256=""), possible=possible)

    assert [each.hosts for each in contracts] == [["n1"], ["n2"]]
    assert [row(each)[3] for each in contracts] == [row(each, -1)[3] for each in contracts] == missing


def test_a_fleet_without_any_record_has_a_table_too():
    assert [each.hosts for each in of_fleet(node(sha256=""), node(sha256=""))] == [["n1", "n2"]]


@pytest.mark.parametrize(
    ("clause", "hosts", "expected"),
    [
        (GENERAL, ["n1", "n2", "n3"], ("met", "25 GB/s", "a job on 3 nodes", "")),
        (GENERAL, ["n1", "n2"], ("not measured", "25 GB/s", "n1 to n2", "n3")),
        (WIDE, ["n1", "n2"], ("met", "25 GB/s", "n1 to n2", "")),
        (WIDE, [], ("met", "25 GB/s", "the fleet", "")),
        (WIDE, ["x1", "x2"], ("not measured", "", "", "")),
    ],
)
def test_a_job_counts_for_the_nodes_that_took_part(clause, hosts, expected):
    done = job(25, 2)
    [contract] = of_fleet(*[node(clauses=[clause])] * 3, checks=[done], tasks=[Task("t", "pair", hosts, check=done)])

    assert row(contract) == expected


@pytest.mark.parametrize("metric", [FABRIC, "fabric.rail.write"])
@pytest.mark.parametrize(
    ("kind", "outcome", "counts"),
    [("rail", "passed", True), ("rack", "passed", True), ("rail", "failed", False), ("pair", "passed", False)],
)
def test_only_the_trials_of_rails_and_racks_that_passed_count(metric, kind, outcome, counts):
    tasks = [Task("t", kind, ["n1", "n2"], check=job(25, 2, outcome, metric)), Task("pending", kind)]
    [contract] = of_fleet(node(), node(), tasks=tasks)

    assert [result.clause.key for result in contract.results] == [metric] * counts + ["checks"]


def test_hosts_are_named_before_links_in_80_characters():
    links = [Check(f"fabric.link[n1+n{n}]", "fleet", "failed") for n in range(2, 12)]
    where = of_fleet(node(FAILS), node(FAILS), checks=links)[0].results[-1].where

    assert where.startswith("n[1-2], n1 to n2, n1 to n3") and len(where) == 80


@pytest.mark.parametrize(
    ("check_id", "hosts"), [("fabric.link[n1+n2]", ["n1", "n2"]), ("fabric.allreduce[2]", ["n3", "n4"]), ("a.b[c]", [])]
)
def test_the_hosts_of_a_check_are_those_of_its_link_or_its_job(check_id, hosts):
    fleet = Fleet(tasks=[Task("pending", "pair", ["n9"]), Task("t", "pair", ["n3", "n4"], check=job(25, 2))])

    assert hosts_of(Check(check_id, "fleet", "failed"), fleet) == hosts


def test_a_long_value_is_cut_for_the_table():
    found = check("pcie.copy[gpu0]", measurements=[Measurement("pcie.h2d", 25, "B" * 200, min=20, judged=True)])

    assert len(contract_of(node(found, clauses=[H2D])).results[0].worst) == 120
