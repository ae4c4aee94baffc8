"""Random sequences of real commands against a model of the rule: no false pass, and no good node that stays out.

SEQUENCES=50 runs more of them.
"""

import os
import random
import shutil
from dataclasses import dataclass, field, replace

import pytest

from tests.helpers.site import COPY, DCGM, ECC, FABRIC, FAN, MEMORY, Options

ACCEPTED, REJECTED, REFUSED, INCOMPLETE = 0, 1, 4, 10
SEEDS = range(int(os.environ.get("SEQUENCES", 5)))
SECONDS = {"look": 0, "short": 0.4, "long": 2}


@dataclass
class Model:
    """A failure stands until that check is measured again at least as hard, or a waiver in force covers it."""

    owed: set = field(default_factory=set)  # Each check with the options under which it failed.
    excused: set = field(default_factory=set)  # Each of those with a SKU under which the same figure has passed.
    sku: str | None = None
    failed: set = field(default_factory=set)  # In the latest run.
    stayed_out: bool = False  # Of the fabric's tests, for a failure of its own.

    def after(self, options, faults):
        measured = set() if options.plan == "look" else {ECC, COPY, MEMORY, DCGM}
        measured -= {COPY} if options.leaves_out_copies else set()
        measured -= {DCGM} if options.dcgm_level < 2 else set()
        measured |= {FAN} if options.has_checks else set()
        wrong = faults - ({COPY} if options.sku == "lax" else set()) - (set() if options.sku == "harsh" else {MEMORY})
        stayed_out = options.fabric and bool(wrong & measured - covered(options.waived))
        measured |= {FABRIC} if options.fabric and not stayed_out else set()

        def is_settled(check, then):
            is_as_long = check in (ECC, DCGM, FAN) or SECONDS[options.plan] >= SECONDS[then.plan]
            return check in measured and is_as_long and (options.sku or not then.sku)

        settled = {each for each in self.owed if is_settled(*each)}
        by_sku = {
            (check, then) for check, then in settled if check in faults & {COPY, MEMORY} and then.sku != options.sku
        }
        owed = self.owed - (settled - by_sku) | {(check, options) for check in wrong & measured}
        return Model(
            owed, self.excused | {(each, options.sku) for each in by_sku}, options.sku, wrong & measured, stayed_out
        )

    def code(self, waived):
        if self.failed - covered(waived):
            return REJECTED
        standing = {check for check, then in self.owed if ((check, then), self.sku) not in self.excused}
        return INCOMPLETE if self.stayed_out or standing - covered(waived) else ACCEPTED


def covered(waived):
    return set(waived) - {DCGM}  # No waiver covers a failed memory test.


class Operator:
    """Does anything, in any order."""

    def __init__(self, site, seed, *, has_fleet):
        self.site, self.chance, self.has_fleet = site, random.Random(seed), has_fleet
        self.checks = [ECC, COPY, MEMORY, DCGM, FAN, *[FABRIC] * has_fleet]
        self.model, self.options, self.faults_then, self.has_lost, self.done = Model(), Options(), set(), False, []

    def some(self, share):
        return tuple(check for check in self.checks if self.chance.random() < share)

    def expect(self, finished, code):
        """After a loss it may also be incomplete, or refuse a retest, where the model knows better."""
        self.done.append((self.options, sorted(self.site.faults), finished.code))
        allowed = (code, INCOMPLETE, REFUSED) if self.has_lost else (code,)
        assert finished.code in allowed, "\n".join([*map(str, self.done), finished.output])

    def tested(self, finished):
        if finished.code != REFUSED:
            self.faults_then = set(self.site.faults)
            self.model = self.model.after(self.options, self.faults_then)
        self.expect(finished, self.model.code(self.options.waived))

    def run(self):
        pick = self.chance.choice
        self.site.faults = set(self.some(0.25) if pick([0, 1]) else ())
        self.site.clock_ahead_s = pick([0, 0, 8 * 3600, -8 * 3600])
        self.options = Options(
            *(pick(["look", "short", "short", "long"]), pick([None, None, "harsh", "lax"]), pick([False, True])),
            *(pick([1, 2, 2]), pick([False, False, True]), self.has_fleet and pick([False, True]), self.some(0.15)),
        )
        if self.options.plan == "look":  # Its nodes would measure the fabric for the default time.
            self.options = replace(self.options, fabric=False)
        self.tested(self.site.fleet(self.options) if self.has_fleet else self.site.node(self.options))

    def retest(self):
        self.site.faults -= set(self.some(0.6))
        repaired = self.chance.random() < 0.5
        if self.has_fleet:
            return self.tested(self.site.fleet_retest(*["--repaired=n2: reseated"] * repaired))
        self.options = replace(self.options, waived=self.some(0.15), has_checks=self.chance.random() < 0.5)
        return self.tested(
            self.site.node(self.options, "--gpuaccept-retest=out", *["--gpuaccept-repaired=reseated"] * repaired)
        )

    def report(self):
        waived = self.some(0.4)
        out = [] if self.has_fleet else ["--out=report"]
        finished = self.site.workspace.cli("fleet", "report", "out", f"--waivers={self.site.waivers(waived)}", *out)
        self.options = replace(self.options, waived=waived) if self.has_fleet else self.options
        self.expect(finished, self.model.code(waived))
        if self.has_fleet and not self.has_lost:  # Its own folder shows the same, wherever it goes.
            shutil.rmtree(alone := self.site.out.with_name("alone"), ignore_errors=True)
            said = self.site.workspace.cli("verify", shutil.copytree(self.site.out / "nodes/n2", alone)).output
            assert ("the verdict is rejected" in said, "the verdict is incomplete" in said) == (
                finished.code == REJECTED,
                finished.code == INCOMPLETE,
            ), said

    def rejudge(self):
        options = replace(self.options, sku=self.chance.choice(["harsh", "lax"]))
        shutil.rmtree(self.site.out.with_name("again"), ignore_errors=True)
        finished = self.site.workspace.cli("verify", "out", f"--rejudge={options.sku}.yaml", "--out=again")
        live = self.model.after(options, self.faults_then).code(options.waived)
        assert finished.code or live == ACCEPTED, (self.done, options, finished.output)

    def lose_a_file(self):
        names = ("result.json", "fleet.json") if self.has_fleet else ("result.json", "SHA256SUMS")
        file = self.chance.choice(sorted(path for name in names for path in self.site.out.rglob(name)))
        self.done.append(file.relative_to(self.site.out))
        self.has_lost = self.has_lost or file.name != "fleet.json"
        file.unlink()

    def mend_all(self):
        """Then does as the results say."""
        self.site.faults = set()
        hardest = Options("long", "harsh", has_checks=True, fabric=self.has_fleet)
        finished = self.site.fleet(hardest) if self.has_fleet else self.site.node(hardest)
        for _ in range(4 if self.has_lost else 0):
            finished = self.site.follow_advice() if finished.code == INCOMPLETE else finished
        assert finished.code == ACCEPTED, "\n".join([*map(str, self.done), finished.output])


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("has_fleet", [False, True], ids=["node", "fleet"])
def test_the_verdict_is_the_models(site, has_fleet, seed):
    operator = Operator(site, seed, has_fleet=has_fleet)
    steps = [operator.run] * 5 + [operator.retest, operator.report] * 2 + [operator.rejudge, operator.lose_a_file]

    for step in (operator.run, *operator.chance.choices(steps, k=10)):
        operator.done.append(step.__name__)
        step()
    operator.mend_all()
