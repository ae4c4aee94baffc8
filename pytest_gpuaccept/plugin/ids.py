"""Which checks an id names: as a report prints it, or as `--collect-only` does."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import pytest

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.errors import suggestion
from pytest_gpuaccept.core.shipped import FLEET_SUITES, SUITES, shipped_checks
from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.spec.plan import PLANS, Plan, load_plan

SHIPPED_PREFIX = "gpuaccept/"  # Of pytest's ids for the shipped checks.
_OF_A_REPORT = re.compile(r"[\w-]+\.(?!py$)\w+(\[.*\])?(#\d+)?")
_OF_PYTEST = re.compile(rf"{SHIPPED_PREFIX}test_(\w+)\.py(?:::test_(\w+).*)?")
_NO_TESTS = {
    "run": "It tells of the run as a whole, and is no test.",
    **dict.fromkeys(FLEET_SUITES, "Only `gpuaccept fleet` makes that check."),
}


def looks_like_an_id(word: str) -> bool:
    return "::" in word or bool(_OF_A_REPORT.fullmatch(word) or _OF_PYTEST.fullmatch(word))


def _is_a_sites_path(word: str) -> bool:
    """Also `checks/test_fans.py::test_speed`, which adds that one check to the plan."""
    file, separator, _ = word.partition("::")
    return os.path.lexists(file) and not (separator and Path(file).resolve().is_relative_to(SUITES))


def ids_among(arguments: Iterable[object]) -> list[str]:
    """Of pytest's positional arguments. A path that exists is a path, whatever it looks like."""
    return [word for word in map(str, arguments) if looks_like_an_id(word) and not _is_a_sites_path(word)]


def paths_among(arguments: Iterable[object]) -> list[str]:
    """The others, which bring the site's checks."""
    words = [str(word) for word in arguments]
    ids = ids_among(words)
    return [word for word in words if word not in ids]


class NoMatch(NamedTuple):
    why: str
    action: str


class Named(NamedTuple):
    """A check of this run."""

    id: str
    component: str


class Ids:
    def __init__(self, checks: Mapping[pytest.Item, Named], folder: Path) -> None:
        """`folder` is the one in which pytest was started."""
        self.checks, self._folder = checks, folder
        self._by_name: dict[str, list[pytest.Item]] = defaultdict(list)
        for item, check in checks.items():
            self._by_name[CheckId.parse(check.id).name].append(item)

    def spellings(self) -> Iterable[str]:
        for item, check in self.checks.items():
            yield from (check.id, CheckId.parse(check.id).name, item.nodeid)

    def _of_pytest(self, word: str) -> set[pytest.Item]:
        file, separator, rest = word.partition("::")
        path, found = Path(os.path.realpath(self._folder / file)), set()
        in_file = {each for each in {item.path for item in self.checks} if each.resolve() == path}
        for item in self.checks:
            own_file, _, own_rest = item.nodeid.partition("::")
            is_named = not separator or own_rest == rest or own_rest.startswith((f"{rest}[", f"{rest}::"))
            if is_named and (own_file == file or item.path in in_file):
                found.add(item)
        return found

    def _of_subject(self, name: str, subject: str) -> set[pytest.Item]:
        """`gpu3-bf16` is one check. `gpu3` is all of that GPU, and `bf16` all of that kind, unless one is so named."""
        own = {item: self.checks[item] for item in self._by_name.get(name, ())}
        if exact := {item for item, check in own.items() if CheckId.parse(check.id).subject == subject}:
            return exact
        return {
            item
            for item, check in own.items()
            if subject and subject in (check.component, CheckId.parse(check.id).parameter(check.component))
        }

    def named_by(self, word: str) -> set[pytest.Item]:
        """Empty unless every part of a list such as `pcie.link[gpu0, gpu1]` is there."""
        if exact := {item for item, check in self.checks.items() if word in (check.id, item.nodeid)}:
            return exact
        name, subjects = CheckId.parse(word)
        if "::" in name or _OF_PYTEST.fullmatch(word):
            return self._of_pytest(word)
        if word == name or re.search(r" and \d+ more$", subjects):  # A report cuts a long list short.
            return set(self._by_name.get(name, ()))
        each = [self._of_subject(name, subject.strip()) for subject in subjects.split(",")]
        return set().union(*each) if all(each) else set()

    @staticmethod
    def name_in(word: str) -> str:
        """SUITE.CHECK, also of pytest's id for a shipped check."""
        shipped = _OF_PYTEST.fullmatch(word)
        return f"{shipped[1]}.{shipped[2]}" if shipped and shipped[2] else CheckId.parse(word).name

    def why_no_match(self, word: str, plan: Plan) -> NoMatch:
        name = self.name_in(word)
        if items := self._by_name.get(name):
            subjects = some(CheckId.parse(self.checks[item].id).subject for item in items)
            return NoMatch(f"Here {name} is there only for {subjects}.", "Name one of those, or the check alone.")
        listing = "`--collect-only -q` lists this node's checks."
        if name.startswith(SHIPPED_PREFIX) and (SUITES / name.removeprefix(SHIPPED_PREFIX)).is_file():
            return NoMatch(f"Plan {plan.name} has no check of that suite for this node.", listing)
        if name in shipped_checks() and plan.includes(name):
            return NoMatch("This node, its SKU or its level of DCGM gives it nothing to check.", listing)
        if name in shipped_checks():
            plans = [each for each in PLANS.files if load_plan(each).includes(name)]
            hint = f"Add --gpuaccept-plan with one of these: {', '.join(plans)}." if plans else "Add it to your plan."
            return NoMatch(f"It is not in plan {plan.name}.", hint)
        if why := _NO_TESTS.get(CheckId(name).suite):
            return NoMatch(why, "Follow the next step of its finding.")
        hint = suggestion(name, {*shipped_checks(), *self._by_name}, otherwise=listing)
        return NoMatch("There is no such check.", f"{hint} For a check of your own, name its folder too.")
