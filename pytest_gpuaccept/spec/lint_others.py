"""Checks a plan or a file of waivers as a run would, for `gpuaccept sku check`."""

from collections.abc import Iterator
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.errors import BadInput, suggestion
from pytest_gpuaccept.core.shipped import FLEET_SUITES, shipped_checks
from pytest_gpuaccept.spec.plan import load_plan
from pytest_gpuaccept.spec.review import Review
from pytest_gpuaccept.spec.waivers import Waiver, load_waivers
from pytest_gpuaccept.spec.yamlfile import Mistakes


def _refused(error: BadInput) -> Review:
    return Review(mistakes=list(error.every)) if isinstance(error, Mistakes) else Review(problems=[str(error)])


def review_plan(reference: str) -> Review:
    try:
        load_plan(reference).verify(shipped_checks())
    except BadInput as error:
        return _refused(error)
    return Review()


def _why_unused(waiver: Waiver, day: date) -> Iterator[str]:
    entry = waiver.declared
    if entry.expires < day.isoformat():
        yield f"the waiver of {entry.check} expired on {entry.expires}, and waives nothing. Renew it, or remove it."
    check = CheckId.parse(entry.check)
    is_not_of_pytest = check.suite in (*FLEET_SUITES, "run")
    if not is_not_of_pytest and not any(fnmatchcase(name, check.name) for name in shipped_checks()):
        hint = suggestion(check.name, shipped_checks(), otherwise="Copy its id from the report.")
        yield f"{check.name} names no shipped check. Unless it is one of your own, this waives nothing. {hint}"


def review_waivers(file: Path, day: date) -> Review:
    """A run takes a waiver that can have no effect, so that is only a warning."""
    try:
        waivers = load_waivers(file)
    except BadInput as error:
        return _refused(error)
    return Review(warnings=[f"{each.origin}: warning: {why}" for each in waivers for why in _why_unused(each, day)])
