"""The order of a host's runs."""

import time
from itertools import permutations
from pathlib import Path

import pytest

from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.record.model import Boot
from pytest_gpuaccept.runs.order import as_moved_aside, in_order, is_in_the_future, place_of
from tests.helpers.built_runs import ASIDE, ASIDE_LATER, COPY, check, failed, run

FUTURE, PASS = "2999-01-01T00:00:00Z", check(COPY)


def test_the_place_of_what_was_moved_aside():
    assert place_of(Path("a", ASIDE, "n1", f"{ASIDE}-2", "earlier-notes")) == Path("a/n1/earlier-notes")


def test_what_was_moved_aside_first_sorts_first():
    names = [ASIDE, f"{ASIDE}-2", f"{ASIDE}-10", ASIDE_LATER, ""]
    backwards = names[::-1]

    assert sorted(backwards, key=lambda name: as_moved_aside(Path("out", name, "a.json"))) == names


@pytest.mark.parametrize(("ahead_s", "is_future"), [(-1000, False), (300, False), (301, True)])
def test_clocks_may_differ_by_five_minutes(monkeypatch, ahead_s, is_future):
    monkeypatch.setattr(time, "time", lambda: 2e9)

    assert is_in_the_future(utc(2e9 + ahead_s)) is is_future


ORDERS = {
    "clock": [run(at="b", on=1), run(at="a", on=2), run(at="c", on=3)],
    "the worse of a tie is last": [run(PASS, at="b"), run(at="c"), run(failed(), at="a")],
    "names": [run(on=3, sha256="1"), run(on=2, sha256="2", follows="1"), run(on=1, sha256="3", follows="12")],
    "a name that was replaced": [run(on=2, sha256="1", replaces=["0"]), run(on=1, follows="0")],
    "its own name or an unknown one": [run(on=1, sha256="1", follows="19"), run(on=2)],
    "a circle": [run(on=1, sha256="1", follows="2"), run(on=2, sha256="2", follows="1")],
    "the clock among the free": [run(on=2, sha256="1"), run(on=1, follows="1"), run(on=3)],
    "moved aside": [run(at=f"a/{ASIDE}", on=3), run(at=f"a/{ASIDE_LATER}", on=2), run(at="a", on=1)],
    "uptime": [run(on=2, boot=Boot("x", 1)), run(on=1, boot=Boot("x", 2))],
    "another boot": [run(on=1, boot=Boot("x", 2)), run(on=2, boot=Boot("y", 1))],
    "names before places": [run(at="a", on=2, sha256="1"), run(at=f"a/{ASIDE}", on=1, follows="1")],
    "places before uptime": [run(at=f"a/{ASIDE}", on=2, boot=Boot("x", 2)), run(at="a", on=1, boot=Boot("x", 1))],
    "history": [run(on=2, is_history=True, boot=Boot("x", 2)), run(on=1, boot=Boot("x", 1))],
    "a pass in the future": [run(PASS, started=FUTURE), run(failed())],
    "a failure in the future": [run(PASS), run(failed(), started=FUTURE)],
    "one": [run()],
    "none": [],
}


@pytest.mark.parametrize("runs", ORDERS.values(), ids=ORDERS)
def test_what_tells_the_order(runs):
    for given in permutations(runs):
        assert in_order(given) == runs


def test_places_tell_nothing_of_runs_that_were_read_at_different_times():
    runs = [run(at="a", on=1), run(at=f"a/{ASIDE}", on=2)]

    assert in_order(runs[::-1], by_place=False) == runs


@pytest.mark.parametrize(
    ("kept", "copy"),
    [
        (run(at="a/nodes/n1", sha256="1"), run(at="z", sha256="1")),
        (run(at="a", sha256="2", replaces=["1"]), run(at="nodes/n1", sha256="1")),
        (run(at="a", sha256="1"), run(at=f"a/{ASIDE}", sha256="1")),
    ],
)
def test_a_copy_counts_once(kept, copy):
    assert in_order([kept, copy]) == in_order([copy, kept]) == [kept]
    assert in_order([kept, copy], by_place=False) == [copy]
