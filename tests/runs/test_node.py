"""A node's own folder: the runs that a new one follows, and the verdict that stands there."""

from datetime import date
from pathlib import Path

import pytest

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.record.fleet import Fleet, FleetNode
from pytest_gpuaccept.record.model import Effort, Rejudged
from pytest_gpuaccept.runs.node import History, as_it_stands
from tests.helpers.built_runs import (
    ASIDE,
    ASIDE_LATER,
    COPY,
    OTHER_SKU,
    RATE,
    WIDTH,
    burn_in,
    check,
    digest_of,
    failed,
    put,
    record,
    run,
    stored,
    waivers_of,
)

RETEST, FABRIC = "run.retest[node]", "fabric.allreduce[node]"
OWED = [run().failure(failed(RATE))]


def begun(folder, retest_of=None, elsewhere=()):
    put(folder / "result.json", new := record(unfinished="running", on=9))
    return History.before(new, folder, retest_of, elsewhere), new


def test_a_new_run_names_the_last_one_and_owes_every_failure(tmp_path):
    stored(tmp_path / ASIDE, failed(), on=2)
    last = stored(tmp_path / ASIDE_LATER, check(WIDTH), on=3)

    history, new = begun(tmp_path, elsewhere=[run(failed(RATE))])

    assert (new.follows, [each.check.id for each in new.owed]) == ([digest_of(last)], [RATE, COPY])
    assert (len(history.runs), history.attempt, history.has_later_run) == (3, None, False)


def test_a_damaged_run_cannot_be_named(tmp_path):
    put(tmp_path / ASIDE / "result.json", "{")

    assert begun(tmp_path)[1].follows == []


@pytest.mark.parametrize(
    ("last", "is_attempt"),
    [
        (record(on=2), True),
        (record(check(COPY), on=2, unfinished="killed"), True),
        (record(on=2, unfinished="refused"), False),
    ],
)
def test_a_retest_goes_on_from_the_last_run_that_got_somewhere(tmp_path, last, is_attempt):
    first, second = stored(tmp_path / ASIDE, failed()), put(tmp_path / ASIDE_LATER / "result.json", last)

    history, _ = begun(tmp_path, tmp_path)

    assert (history.attempt.path, history.has_later_run) == (second if is_attempt else first, False)


def test_the_folder_may_hold_a_later_run_than_the_one_that_is_named(tmp_path):
    put(stored(tmp_path / "named", failed()).with_name("fleet.json"))
    stored(tmp_path / "out" / ASIDE, failed(), on=2)

    assert begun(tmp_path / "out", tmp_path / "named")[0].has_later_run


@pytest.mark.parametrize(
    ("name", "why"), [("fleet.json", "holds a fleet"), ("notes", "holds no run"), ("result.json", "Run the whole plan")]
)
def test_what_cannot_be_retested(tmp_path, name, why):
    put(tmp_path / "named" / name, "{")

    with pytest.raises(BadInput, match=why):
        begun(tmp_path / "out", tmp_path / "named")


@pytest.mark.parametrize(("rejudged", "owed"), [(None, []), (Rejudged("0", "accepted", OTHER_SKU, ""), OWED)])
def test_only_a_rejudgement_is_taken_at_its_word_for_what_it_owes(rejudged, owed):
    History(Path(), []).settle(new := record(check(COPY), owed=OWED, rejudged=rejudged), (), date.min)

    assert (new.owed, [each.id for each in new.checks]) == (owed, [COPY] + [RETEST] * len(owed))


@pytest.mark.parametrize(
    ("cause", "keys", "waivers", "outcome"),
    [
        ("image", {}, (), "warning"),
        ("image", {"strict": True}, (), "failed"),
        ("image", {"strict": True}, waivers_of(COPY), "waived"),
        ("image", {"effort": Effort(fail_on_warnings=("image",))}, (), "failed"),
        ("image", {"effort": Effort(fail_on_warnings=("hardware",))}, (), "warning"),
        (None, {"effort": Effort(fail_on_warnings=("hardware",))}, (), "failed"),
    ],
)
def test_a_late_pass_warns_or_fails_but_only_in_a_retest(cause, keys, waivers, outcome):
    history = History(Path(), [run(failed(cause=cause))])
    retest, plain = (record(check(COPY), check(RATE), **keys) for _ in range(2))

    history.settle(retest, waivers, date.min, marks_flaky=True)
    history.settle(plain, waivers, date.min)

    assert [each.outcome for each in (*retest.checks, *plain.checks)] == [outcome, "passed", "passed", "passed"]


def test_a_note_is_entered_once():
    history, new = History(Path(), [run(burn_in=burn_in())]), record(notes=["Own."])
    for _ in range(2):
        history.settle(new, (), date.min)

    assert [each[:9] for each in new.notes] == ["Own.", "A burn-in"]


@pytest.mark.parametrize(
    ("latest", "errors"),
    [
        (record(check(WIDTH)), 1),
        (record(check(WIDTH), check(RETEST, "error", cause="setup")), 1),
        (record(check(COPY)), 0),
        (record(check(WIDTH), owed=OWED), 0),
        (record(check(WIDTH), imported=True), 0),
        (record(check(WIDTH), check("fleet.retest[node]", "warning")), 0),
    ],
)
def test_the_folder_holds_a_failure_against_a_record_that_does_not_know_of_it(tmp_path, latest, errors):
    stored(tmp_path / ASIDE, failed())

    found = as_it_stands(put(tmp_path / "result.json", latest))

    assert [each.id for each in found.checks].count(RETEST) == errors
    assert (found.verdict, len(found.owed)) == (("incomplete", 1) if errors else ("accepted", len(latest.owed)))


@pytest.mark.parametrize(
    ("home", "own", "found", "is_its_record", "is_added"),
    [
        ("nodes", check(COPY), failed(FABRIC, evidence=["log"]), True, True),
        ("nodes", check(COPY), failed(FABRIC), False, False),
        ("other", check(COPY), failed(FABRIC), True, False),
        ("nodes", failed(), failed(FABRIC), True, False),
        ("nodes", check(COPY), failed(), True, False),
        ("nodes", check(COPY), check(FABRIC, "warning"), True, False),
    ],
)
def test_the_fleet_around_it_holds_its_failures_against_it(tmp_path, home, own, found, is_its_record, is_added):
    file = stored(tmp_path / home / "n1", own)
    assert as_it_stands(file) == record(own)
    digest = digest_of(file) if is_its_record else "other"
    entry = FleetNode(hostname="n1", verdict="rejected", record_sha256=digest, findings=[found])
    put(tmp_path / "fleet.json", Fleet(nodes=[entry]))

    assert as_it_stands(file) == record(*[failed(FABRIC, of_fleet=True)] * is_added, own)
