"""What is said of a burn-in that did not reach its end."""

import pytest

from pytest_gpuaccept.record.model import Boot, SkuIdentity
from pytest_gpuaccept.runs.cut_off import notes, reboot_under
from tests.helpers.built_runs import burn_in, run

FIRST = Boot("first", 1)
SAME, REBOOTED = run(boot=Boot("first", 2)), run(boot=Boot("second", 1))
REFUSED, DAMAGED = run(boot=FIRST, sku=SkuIdentity()), run(boot=FIRST, damage="cut")
CUT = run(boot=FIRST, burn_in=burn_in())


@pytest.mark.parametrize(
    ("first", "later", "stands"),
    [
        (CUT, [REBOOTED], True),
        (CUT, [REFUSED, DAMAGED, REBOOTED], True),
        (CUT, [SAME, REBOOTED], False),
        (CUT, [run()], False),
        (CUT, [], False),
        (run(burn_in=burn_in()), [REBOOTED], False),
        (run(boot=FIRST), [REBOOTED], False),
        (run(boot=FIRST, burn_in=burn_in("interrupted")), [REBOOTED], False),
    ],
)
def test_only_the_next_run_on_the_node_shows_a_reboot_under_a_burn_in(first, later, stands):
    assert bool(reboot_under(first, later)) is stands


def test_a_reboot_blames_no_part_and_cannot_be_waived():
    found = reboot_under(CUT, [REBOOTED]).check

    assert (found.id, found.outcome, found.cause, found.no_result) == ("run.reboot[node]", "error", "setup", True)
    assert "The node has rebooted since. The cause is not known" in found.message


@pytest.mark.parametrize(
    ("course", "following", "ending"),
    [
        (burn_in(), SAME, "its run never ended. The node has not rebooted since."),
        (burn_in("interrupted"), REBOOTED, "it was interrupted. The node has rebooted since."),
        (burn_in(), run(), "has rebooted since is not known."),
        (burn_in(temperature_c=81.2), SAME, "readings were 81 C on the hottest GPU."),
        (burn_in(power_w=700), SAME, "readings were 700 W on all GPUs together."),
        (burn_in(temperature_c=81, power_w=700), SAME, "GPU and 700 W on all GPUs together."),
    ],
)
def test_the_note_says_how_it_ended(course, following, ending):
    (note,) = notes([run(boot=FIRST, burn_in=course), following])

    assert "cut off after 10 min of " in note and note.endswith(ending)


@pytest.mark.parametrize(
    ("runs", "count"),
    [
        ([CUT, REFUSED, SAME], 1),
        ([CUT, SAME, REBOOTED], 0),
        ([CUT, REFUSED], 0),
        ([CUT], 0),
        ([run(burn_in=burn_in("stopped")), SAME], 0),
    ],
)
def test_only_the_first_run_since_says_it(runs, count):
    assert len(notes(runs)) == count
