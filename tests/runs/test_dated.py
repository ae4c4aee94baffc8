"""Which run in dated folders a new one goes on from."""

import os
import time

import pytest

from pytest_gpuaccept.record.model import SkuIdentity
from pytest_gpuaccept.runs import dated
from tests.helpers.built_runs import BURN_IN, COPY, burn_in, check, failed, node, put, record, run

CUT, WHOLE, NOW = record(burn_in=burn_in(), unfinished="killed"), record(failed()), 2e9


def folders(home, *records):
    """Written in that order, though their names say otherwise."""
    files = [put(home / f"2020010{9 - n}T000000Z-n1/result.json", each) for n, each in enumerate(records)]
    for n, file in enumerate(files):
        os.utime(file, (n, n))
    return files


def unsettled(home):
    return [each.path for each in dated.DatedRuns(home, "n1").unsettled()]


def owing(load):
    return record(owed=[run(check(load)).failure(failed())])


@pytest.mark.parametrize(
    ("records", "goes_on"),
    [
        ([], False),
        ([CUT], True),
        ([WHOLE], False),
        ([CUT, WHOLE], False),
        ([CUT, record(sku=SkuIdentity())], True),
        ([CUT, record(node=node("n1-2"))], True),
        ([record(unfinished="killed")], False),
        ([record(burn_in=burn_in("interrupted"))], True),
        ([record(burn_in=burn_in("stopped"))], False),
        ([record(burn_in=burn_in("stopped"), unfinished="killed")], True),
        ([owing(BURN_IN)], True),
        ([owing(COPY)], False),
    ],
)
def test_only_a_burn_in_that_was_cut_off_or_is_owed_goes_on(tmp_path, records, goes_on):
    files = folders(tmp_path, *records)
    (tmp_path / "20200101T000000Z-n1").mkdir()

    assert unsettled(tmp_path) == files[:1] * goes_on


def test_a_run_that_still_goes_on_is_passed_over(tmp_path, monkeypatch):
    first, second = folders(tmp_path, CUT, CUT)
    monkeypatch.setattr(dated, "is_being_written", lambda folder: folder == second.parent)

    assert unsettled(tmp_path) == [first]


@pytest.mark.parametrize(
    ("ahead_s", "has_link", "goes_on"), [(300, True, False), (301, True, True), (301, False, False)]
)
def test_the_link_tells_the_latest_if_the_clock_was_set_back(tmp_path, monkeypatch, ahead_s, has_link, goes_on):
    cut, whole = folders(tmp_path, CUT, WHOLE)
    os.utime(whole, (NOW + ahead_s, NOW + ahead_s))
    if has_link:
        (tmp_path / "latest").symlink_to(cut.parent)
    monkeypatch.setattr(time, "time", lambda: NOW)

    assert unsettled(tmp_path) == [cut] * goes_on
