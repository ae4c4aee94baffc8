"""What the scanner counts in a kernel log."""

import re

from pytest_gpuaccept.core.text import pci_address
from pytest_gpuaccept.parsers import kernel_log
from tests.helpers.xid_lines import exception


def test_kernel_logs(manifest):
    others = {
        "dmesg-T-xid119-gsp-timeout.log": {("needs-reset", "unknown"): 1},
        "dmesg-fallen-off-bus-without-xid.log": {("fallen", "0000:b3:00.0"): 1, ("probe-failed", "unknown"): 1},
        "dmesg-xid79-then-aer.log": {("aer", "0000:00:01.1"): 1, ("fallen", "0000:09:00.0"): 1},
        "dmesg-xid79-with-sxid20034.log": {("fallen", "0000:91:00.0"): 1},
        "journalctl-localised-xid79.log": {("fallen", "0000:01:00.0"): 1},
        "syslog-aer-correctable.log": {("aer", "0000:00:03.1"): 2},
    }
    flaps = {"journalctl-mlx5-repeated-link-up.log": {"eth1": 3}, "syslog-ib-lost-carrier.log": {"ib6": 6}}
    for name, text, expected in manifest("kernel-log"):
        log = kernel_log.scan_kernel_log(text[n : n + 97] for n in range(0, len(text), 97))
        xids = {
            (kind.lower(), int(code), pci_address(at)): int(lines)
            for kind, code, at, lines in re.findall(r"(S?Xid) (\d+) on (\S+): (\d+) line", expected)
        }
        assert {key: event.lines for key, event in log.events.items() if key[0].endswith("xid")} == xids, name
        assert {
            (kind, at): event.lines for (kind, _, at), event in log.events.items() if not kind.endswith("xid")
        } == others.get(name, {}), name
        assert {port: count for port, count in log.flaps.items() if count > 1} == flaps.get(name, {}), name
        assert sum(event.fatal_lines for event in log.events.values()) == (4 if "sxid" in name else 0)


def test_flaps_on_different_days_do_not_add_up():
    assert kernel_log.scan_kernel_log(
        f"Aug {day} 06:18:01 n1 kernel: ib0: Lost carrier\n" for day in range(1, 20, 2)
    ).flaps == {"ib0": 1}


def test_ever_new_programs_take_bounded_memory():
    log = kernel_log.scan_kernel_log(["".join(exception(f"p{n}") for n in range(5000))])

    assert len(log.sm_faults.sms_by_program["0000:3b:00.0"]) < 2048
