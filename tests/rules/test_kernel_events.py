"""Whose finding an event of the kernel log is, and how bad."""

import pytest

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.parsers.kernel_log import Event, KernelLog
from pytest_gpuaccept.parsers.kernel_messages import MESSAGES
from pytest_gpuaccept.rules import kernel_events
from tests.helpers.parts import (
    FAILED,
    IMAGE_FAILED,
    IMAGE_WARNING,
    PASSED,
    SETUP_ERROR,
    SETUP_FAILED,
    SETUP_WARNING,
    WARNING,
    address,
    verdict,
)

A, B, NOWHERE = address(0), address(1), "unknown"
LOST, OTHER_LOST, DRIVER = Fault("lost", "gpu0"), Fault("lost", "gpu1"), Fault("driver")


def xid(code, at=A, line="the line", **fields):
    return Event("xid", code, at, line, "gpu", 1, **fields)


def sxid(code, **fields):
    return Event("sxid", code, B, "the line", "pcie", 1, **fields)


def reboot(at=A):
    return xid(154, at, fatal_lines=1, recoveries={2})


def row(name, at=A, lines=1):
    return Event(name, 0, at, "the line", MESSAGES[name].part, lines)


def log_of(*events, during_run=False, **fields):
    keyed = {(event.kind, event.code, event.address): event for event in events}
    return KernelLog(keyed, during_run=frozenset(keyed if during_run else ()), **fields)


@pytest.mark.parametrize(("options", "words"), [({}, "Run as root"), ({"sandboxed": True}, "Only the provider")])
def test_a_log_that_cannot_be_read_is_not_examined(options, words):
    found = kernel_events.unreadable("denied", **options)

    assert (verdict(found), found.needs) == (SETUP_WARNING, "kernel-log") and words in found.action


@pytest.mark.parametrize(
    ("events", "options", "expected", "fault", "words"),
    [
        ([], {}, PASSED, None, "no fault"),
        ([xid(79, B), row("nic-hung")], {}, PASSED, None, "no fault"),
        ([xid(48)], {}, FAILED, "gpu0:memory", '"the line"'),
        ([xid(63, fatal_lines=1)], {}, FAILED, "gpu0:memory", "Xid 63"),
        ([xid(38, fatal_lines=1)], {}, IMAGE_WARNING, "gpu0:xid", "Xid 38"),
        ([xid(31, fatal_lines=1)], {}, PASSED, "gpu0:xid", "unmapped address.$"),
        ([xid(45)], {}, PASSED, "gpu0:xid", "Xid 45"),
        ([xid(45, line="caused by previous Xid 79")], {}, SETUP_WARNING, "gpu0:xid", "earlier Xid"),
        ([xid(43, line="caused by previous Xid 79")], {}, PASSED, "gpu0:xid", "Xid 43"),
        ([reboot()], {}, SETUP_FAILED, "reboot", "Xid 154"),
        ([reboot(), xid(48)], {}, FAILED, "gpu0:memory", "Xid 154"),
        ([xid(154, recoveries={5})], {}, SETUP_WARNING, "imex", "Xid 154"),
        ([row("fallen")], {}, FAILED, "gpu0:lost", f"1 time on {A}"),
        ([row("gpu-unknown")], {}, SETUP_WARNING, "gpu0:xid", "1 time"),
        ([row("iommu", lines=2)], {}, IMAGE_WARNING, "gpu0:iommu", "2 times"),
        ([row("iommu", lines=3)], {}, IMAGE_FAILED, "gpu0:iommu", "3 times"),
        ([row("init")], {}, SETUP_WARNING, "gpu0:lost", "1 time"),
        ([row("init", lines=2)], {}, SETUP_FAILED, "gpu0:lost", "2 times"),
        ([row("init", lines=2), row("one-of-several")], {}, FAILED, "gpu0:lost", "2 times"),
        ([row("init", lines=2), row("one-of-several")], {"live": True}, SETUP_WARNING, "gpu0:lost", "2 times"),
        ([row("init"), row("one-of-several")], {}, SETUP_WARNING, "gpu0:lost", "1 time"),
        ([row("init", lines=2), row("init", B), row("one-of-several")], {}, SETUP_FAILED, "gpu0:lost", "2 times"),
        ([row("init", lines=2), row("wrong-module", NOWHERE)], {}, IMAGE_FAILED, "driver", "2 times"),
        ([row("init", lines=2), row("wrong-module", NOWHERE)], {"live": True}, SETUP_WARNING, "gpu0:lost", "2 times"),
        ([row("init", lines=2), row("amd-no-firmware", NOWHERE)], {}, SETUP_FAILED, "gpu0:lost", "2 times"),
        ([row("fallen"), row("wrong-module", NOWHERE)], {}, FAILED, "gpu0:lost", "1 time"),
        ([row("gpu-unknown"), row("wrong-module", NOWHERE)], {}, SETUP_WARNING, "gpu0:xid", "1 time"),
        ([row("amd-hang")], {}, SETUP_WARNING, "gpu0:xid", "1 time"),
        ([row("amd-hang")], {"during_run": True}, FAILED, "gpu0:xid", "during the run"),
        ([row("amd-complaint")], {"during_run": True}, SETUP_WARNING, "gpu0:xid", "during the run"),
        ([row("fallen")], {"during_run": True}, FAILED, "gpu0:lost", "1 time"),
    ],
)
def test_the_events_of_a_gpu(events, options, expected, fault, words):
    found = kernel_events.of_gpu(log_of(*events, **options), "gpu0", A)

    assert (verdict(found), found.fault and str(found.fault)) == (expected, fault) and words in found.message + "$"


@pytest.mark.parametrize(("code", "is_said"), [(79, False), (48, True)])
def test_xid_79_already_says_that_the_gpu_has_fallen_off(code, is_said):
    found = kernel_events.of_gpu(log_of(xid(code), row("fallen")), "gpu0", A)

    assert f"Xid {code}" in found.message and ("Logged" in found.message) == is_said


@pytest.mark.parametrize(
    ("event", "broken", "lost", "expected", "fault", "blocked"),
    [
        (reboot(), A, None, SETUP_FAILED, Fault("reboot"), False),
        (reboot(), B, None, PASSED, None, False),
        (reboot(), B, OTHER_LOST, FAILED, OTHER_LOST, True),
        (reboot(), A, LOST, SETUP_FAILED, LOST, False),
        (xid(154), B, OTHER_LOST, WARNING, Fault("xid", "gpu0"), False),
        (xid(48), B, LOST, FAILED, Fault("memory", "gpu0"), False),
    ],
)
def test_xid_154_goes_under_the_gpu_that_broke(event, broken, lost, expected, fault, blocked):
    found = kernel_events.of_gpu(log_of(event), "gpu0", A, broken, lost)

    assert (verdict(found), found.fault, found.blocked) == (expected, fault, blocked)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([xid(48), xid(79, B)], B),
        ([xid(48), xid(48, B)], A),
        ([xid(63), row("init", lines=2), xid(154, fatal_lines=1), row("nic-hung"), xid(79, address(2))], None),
    ],
)
def test_the_gpu_that_explains_a_reboot(events, expected):
    assert kernel_events.first_broken(log_of(*events), [A, B]) == expected


def test_the_addresses_of_one_kind_of_part():
    assert kernel_events.addresses_of(log_of(xid(48, B), xid(79, B), row("nic-hung")), "gpu") == [B]


@pytest.mark.parametrize(
    ("programs", "suspects"),
    [(["a", "a"], 0), (["a", "a", "ab"], 1), (["a", "ab", "ab"], 0), (["a", "b", "c"], 0), ([*"abcde"] * 3, 4)],
)
def test_three_programs_must_fault_on_one_sm_and_two_of_them_on_no_other(programs, suspects):
    log = log_of()
    log.sm_faults.sms_by_program[A] = {f"job{n}": set(sms) for n, sms in enumerate(programs)}
    found = kernel_events.of_gpu(log, "gpu0", A)

    assert (verdict(found), found.message.count("3 different programs")) == (WARNING if suspects else PASSED, suspects)


@pytest.mark.parametrize(
    ("names", "live", "reported", "expected", "fault"),
    [
        ([], False, None, PASSED, None),
        (["nic-probe", "nic-hung"], False, None, FAILED, Fault("link", "ib0")),
        (["nic-probe"], False, DRIVER, SETUP_FAILED, DRIVER),
        (["nic-probe"], True, None, PASSED, None),
    ],
)
def test_the_events_of_a_nic(names, live, reported, expected, fault):
    found = kernel_events.of_nic(log_of(*map(row, names), live=live), "ib0", A, reported)

    assert (verdict(found), found.fault) == (expected, fault)


@pytest.mark.parametrize(
    ("events", "options", "expected", "fault"),
    [
        ([xid(79), row("iommu"), row("nic-hung", "nic"), row("iommu", "nic")], {}, PASSED, None),
        ([xid(79, B)], {}, FAILED, None),
        ([xid(79, B)], {"lost_fault": LOST}, FAILED, LOST),
        ([sxid(20034)], {}, FAILED, Fault("sxid")),
        ([sxid(20034)], {"lost_fault": LOST}, FAILED, LOST),
        ([row("iommu", B, 3)], {}, IMAGE_WARNING, None),
        ([row("iommu", B, 3)], {"live": True}, PASSED, None),
        ([row("aer-fatal", B)], {"lost_fault": LOST}, FAILED, LOST),
        ([row("aer", B, 99)], {}, PASSED, None),
        ([row("aer", B, 100)], {}, WARNING, None),
        ([row("memory", NOWHERE)], {}, FAILED, Fault("host-memory")),
        ([row("wrong-module", NOWHERE)], {}, IMAGE_FAILED, DRIVER),
        ([row("wrong-module", NOWHERE)], {"live": True}, PASSED, None),
        ([row("wrong-module", NOWHERE)], {"live": True, "absence_fault": LOST}, IMAGE_FAILED, LOST),
        ([row("machine-check", NOWHERE)], {"absence_fault": LOST}, FAILED, None),
        ([row("lost", NOWHERE), xid(79)], {}, FAILED, LOST),
        ([row("lost", NOWHERE), xid(63)], {}, FAILED, None),
        ([row("lost", NOWHERE), xid(79)], {"lost_fault": OTHER_LOST}, FAILED, OTHER_LOST),
        ([row("aer-fatal", B), row("memory", NOWHERE)], {"lost_fault": LOST}, FAILED, Fault("host-memory")),
        ([row("aer-fatal", B), row("machine-check", NOWHERE)], {"lost_fault": LOST}, FAILED, None),
        ([row("machine-check", NOWHERE), row("memory", NOWHERE)], {}, FAILED, Fault("host-memory")),
        ([reboot(B), row("memory", NOWHERE)], {}, FAILED, Fault("host-memory")),
    ],
)
def test_the_events_that_are_the_nodes(events, options, expected, fault):
    faults = {name: each for name, each in options.items() if name != "live"}
    found = kernel_events.of_node(log_of(*events, live="live" in options), {A: "gpu0"}, ["nic"], **faults)

    assert (verdict(found), found.fault) == (expected, fault) and "on unknown" not in found.message


@pytest.mark.parametrize(
    ("name", "of_the_gpu", "expected"),
    [
        ("amd-hang", row("amd-hang"), PASSED),
        ("amd-hang", row("amd-lost"), PASSED),
        ("amd-hang", row("amd-worn"), SETUP_WARNING),
        ("amd-hang", xid(79), SETUP_WARNING),
        ("amd-reset-failed", row("amd-lost"), FAILED),
        ("driver-unknown", row("fallen"), SETUP_WARNING),
    ],
)
def test_a_line_of_a_hang_that_names_no_gpu_adds_nothing_to_one_that_does(name, of_the_gpu, expected):
    log = log_of(Event(name, 0, NOWHERE, "the line", "driver", 1), of_the_gpu)

    assert verdict(kernel_events.of_node(log, {A: "gpu0"})) == expected


def test_a_damaged_log_is_no_pass():
    assert verdict(kernel_events.of_node(log_of(damage="it is cut off"), {})) == SETUP_ERROR


@pytest.mark.parametrize(("count", "expected"), [(2, PASSED), (3, WARNING), (4, WARNING), (5, FAILED)])
def test_three_flaps_warn_and_five_fail(count, expected):
    log = log_of(flaps={"ib0": count, "eth0": 9})

    assert verdict(kernel_events.flaps(log, "mlx5_0", ["ib0", "ib1"])) == expected
    assert verdict(kernel_events.flaps(log, "mlx5_0", [])) == PASSED


def test_an_adapters_fault_does_not_stand_for_a_hang_that_names_no_gpu():
    log = log_of(Event("amd-hang", 0, NOWHERE, "the line", "driver", 1), row("nic-hung", B))

    assert MESSAGES["amd-hang"].meaning in kernel_events.of_node(log, {A: "gpu0"}).message
