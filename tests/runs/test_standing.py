"""What stands after runs that are built by hand."""

from datetime import date
from pathlib import Path

import pytest

from pytest_gpuaccept.record.model import Boot, Effort, SkuIdentity
from pytest_gpuaccept.runs.standing import standing
from tests.helpers.built_runs import (
    BURN_IN,
    COPY,
    GRANT,
    OTHER_SKU,
    RATE,
    WIDTH,
    burn_in,
    check,
    day,
    failed,
    node,
    rate,
    run,
    waivers_of,
)

LOST, SWAP, REBOOT = "run.lost[node]", "run.swap[gpu0]", "run.reboot[node]"
SWAPPED, BRIEF = node(uuids="CB"), {"plan": "brief", "plan_sha256": "plan-2"}
OWED = [run(failed()).failure(failed())]
OWED_LOSS = [run().failure(failed(LOST))]


def after(*runs, waivers=()):
    return standing(runs, waivers, date(2020, 1, 9))


def look(**keys):
    """A run that loads nothing."""
    return run(check(WIDTH), **BRIEF | keys)


def cut():
    return run(boot=Boot("first", 1), burn_in=burn_in())


def settling(found):
    (error,) = found.to_settle("run.retest[node]", Path("my out"))
    return error


@pytest.mark.parametrize(
    ("runs", "owed"),
    [
        ([run(failed())], []),
        ([run(check(COPY)), look()], []),
        ([run(failed()), look()], [COPY]),
        ([run(failed()), look(imported=True)], []),
        ([run(failed()), run(check(COPY))], []),
        ([run(failed()), run(check(COPY)), look()], []),
        ([run(check(COPY)), run(failed()), look()], [COPY]),
        ([run(with_others=[failed()]), look()], [COPY]),
        ([look(owed=OWED)], [COPY]),
        ([run(check(COPY), owed=OWED)], []),
        ([run(check(COPY)), look(owed=OWED)], [COPY]),
        ([run(failed(), at="elsewhere"), look(owed=OWED), look()], [COPY]),
        ([run(failed(), effort=Effort(2)), run(failed()), look()], [COPY, COPY]),
        ([run(damage="cut"), look()], [LOST]),
        ([run(damage="cut"), run(check(COPY))], []),
        ([run(check(COPY), damage="cut"), look(node=SWAPPED)], [LOST]),
        ([look(on=1), look(owed=OWED_LOSS)], []),
        ([look(on=2), look(owed=OWED_LOSS)], [LOST]),
        ([look(on=1), look(owed=OWED)], [COPY]),
        ([run(check(COPY)), look(node=SWAPPED)], [SWAP]),
        ([run(check(WIDTH)), look(node=SWAPPED)], []),
        ([run(check(COPY)), run(check(COPY), node=SWAPPED)], []),
        ([run(check(COPY)), run(check(COPY)), look(node=SWAPPED)], [SWAP]),
        ([cut(), look(boot=Boot("second", 1))], [REBOOT]),
        ([cut(), run(check(BURN_IN), boot=Boot("second", 1))], []),
    ],
)
def test_what_is_owed(runs, owed):
    found = after(*runs)

    assert [each.check.id for each in found.owed] == owed
    assert [each for each, _ in found.unsettled] == found.owed
    assert bool(found.to_settle("run.retest[node]", Path())) is bool(owed)


def test_the_error_names_the_first_failure_the_others_and_the_command():
    found = after(run(failed(), failed(RATE), plan="quick"), look())
    error = settling(found)

    assert (error.id, error.outcome, error.cause) == ("run.retest[node]", "error", "setup")
    assert error.message.startswith(f"{COPY} failed in the run of {day(1)}, and it has not been tested since. Slow.")
    assert f"Not settled either: {RATE}." in error.message
    assert error.action == "Test it again: pytest --gpuaccept --gpuaccept-plan=quick '--gpuaccept-out=my out'"
    assert [each.id for each in found.earlier_failures] == [COPY, RATE]


def test_a_fleets_command_names_its_own_folder():
    first = run(failed())
    first.fleet_command = "gpuaccept fleet retest"
    error = settling(after(first, look(), waivers=waivers_of(RATE)))

    assert error.action == "Test it again, with your waivers: gpuaccept fleet retest"
    assert "Not settled either" not in error.message


@pytest.mark.parametrize(
    ("first", "begins"),
    [
        (run(damage="cut"), f"The record of its run of {day(1)}, of plan mine, is damaged: cut."),
        (run(check(COPY)), "gpu0 was swapped: serial A is now C. It has not been through plan mine."),
        (cut(), "A burn-in that began at"),
    ],
)
def test_a_debt_is_not_called_a_failure(first, begins):
    found = after(first, look(node=SWAPPED, boot=Boot("second", 1)))

    assert settling(found).message.startswith(begins)
    assert (found.owed[0].check.outcome, found.owed[0].check.cause) == ("error", "setup")
    assert found.notes == found.earlier_failures == []


def test_a_cut_is_noted_unless_the_error_says_it():
    assert "was cut off" in after(cut(), look(boot=Boot("first", 2))).notes[0]
    assert "was cut off" in after(run(failed()), cut(), look(boot=Boot("second", 1))).notes[0]


@pytest.mark.parametrize(
    ("earlier", "waivers", "is_covered"),
    [
        (failed(), waivers_of(COPY), True),
        (failed(), waivers_of(RATE), False),
        (failed(cut_short=True), waivers_of(COPY), False),
    ],
)
def test_a_waiver_covers_an_earlier_failure_which_is_still_owed(earlier, waivers, is_covered):
    found = after(run(earlier), look(on=2), waivers=waivers)

    assert [(c.id, c.outcome, c.carried_from) for c in found.checks[1:]] == [(COPY, "waived", day(1))] * is_covered
    assert (len(found.owed), bool(found.unsettled)) == (1, not is_covered)


@pytest.mark.parametrize(("waivers", "outcome"), [(None, "waived"), ((), "failed"), (waivers_of(RATE), "failed")])
def test_the_latest_runs_waivers_hold_until_a_file_replaces_them(waivers, outcome):
    stored = check(COPY, "waived", waiver=GRANT)

    for latest in (run(stored), run(with_others=[stored])):
        found = after(latest, waivers=waivers)
        assert (found.checks[0].outcome, found.unsettled) == (outcome, [])


def test_a_waiver_does_not_accept_the_rest_of_a_check_that_never_ran():
    latest = run(failed(cut_short=True))

    assert "its waiver came too late" in settling(after(latest, waivers=waivers_of(COPY))).message
    assert not after(latest).unsettled


@pytest.mark.parametrize(
    ("runs", "is_flaky", "repair"),
    [
        ([run(failed()), run(check(COPY))], True, None),
        ([run(check(COPY)), run(check(COPY))], False, None),
        ([run(failed()), run(failed())], False, None),
        ([run(check(COPY), owed=OWED)], True, None),
        ([run(check(COPY), owed=OWED, repaired="riser")], False, "riser"),
        ([run(check(COPY, "warning", flaky=True)), run(check(COPY))], True, None),
        ([run(check(COPY, "warning", flaky=True)), look()], False, None),
        ([run(failed()), run(check(COPY, "warning", flaky=True))], False, None),
        ([run(failed()), run(check(COPY, repaired="riser"))], False, "riser"),
        ([run(failed()), run(check(COPY), repaired="riser")], False, "riser"),
        ([run(failed()), look(repaired="riser"), run(check(COPY))], False, "riser"),
        ([run(failed(), repaired="riser"), run(check(COPY))], True, None),
        ([run(check(COPY, repaired="riser")), run(check(COPY), repaired="cable")], False, "riser"),
        ([run(failed()), run(check(COPY), node=SWAPPED)], False, None),
        ([run(failed()), look(node=node(software={"driver": "580"})), run(check(COPY))], False, None),
        ([run(failed(), effort=Effort(2)), run(check(COPY))], False, None),
        ([run(failed(), effort=Effort(2)), run(check(COPY), repaired="riser")], False, None),
    ],
)
def test_a_late_pass_is_flaky_or_repaired_or_explained(runs, is_flaky, repair):
    found = after(*runs)

    assert (list(found.flaky), found.checks[0].repaired) == ([COPY] * is_flaky, repair)


def test_a_pass_that_was_cut_from_the_record_is_still_late():
    for note, flaky in ((None, [COPY]), ("riser", [])):
        latest = run(check(COPY), repaired=note)
        latest.record.checks = []
        found = after(run(failed()), latest)
        assert (list(found.flaky), found.checks) == (flaky, [])


def milder(value, outcome="passed", **keys):
    return run(check(COPY, outcome, measurements=rate(value, 1)), sku=OTHER_SKU, **keys)


@pytest.mark.parametrize(
    ("later", "is_owed", "is_noted"),
    [
        ([milder(5)], False, True),
        ([milder(5), look(sku=OTHER_SKU)], False, True),
        ([milder(5), look()], True, False),
        ([milder(5), look(sku=SkuIdentity("third", "sku-3", named=True))], True, False),
        ([milder(10)], False, False),
        ([milder(10), look()], False, False),
        ([milder(5), milder(10)], False, False),
        ([milder(0.5, "failed")], False, False),
    ],
)
def test_another_sku_lifts_a_failure_only_while_it_is_kept_to(later, is_owed, is_noted):
    found = after(run(failed(measurements=rate(5))), *later)
    note = f"{COPY} failed under SKU ours (sku-1). That is lifted under another SKU, other (sku-2)."

    assert (bool(found.owed), found.notes) == (is_owed, [note] * is_noted)
