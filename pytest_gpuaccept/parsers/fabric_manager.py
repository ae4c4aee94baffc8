"""Fabric Manager's log, /var/log/fabricmanager.log, or its lines of a journal or of `systemctl status`."""

import re

from msgspec import Struct

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.text import brief, pci_address
from pytest_gpuaccept.parsers import parser
from pytest_gpuaccept.parsers.fabric_service import BANNER, CONFIGURED, SERVICE_LINE, UNIT_STATE, FabricService
from pytest_gpuaccept.parsers.kernel_log import MAX_KINDS, Event

ENTRY = r"\[\w{3} \d\d \d{4} [\d:]{8}\] \[[A-Z]+\] \[tid \d+\] "
_ERROR = r"\] \[(?:ERROR|CRITICAL|FATAL)\] \[tid "
_TELLING = re.compile(f"{_ERROR}|{BANNER}|{CONFIGURED}|{SERVICE_LINE}|{UNIT_STATE}")
_READ = 2000  # Of a line's characters.
_SXID = re.compile(r"detected NVSwitch (non-)?fatal error (\d{1,6}) .*pci bus id (\w+:\w\w:\w\w\.\d)")


class FabricManagerLog(Struct, frozen=True):
    sxids: dict[tuple[str, int, str], Event]  # As the kernel log has them.
    errors: list[str]  # The others, since it last started. Those before it may have been mended.
    service: FabricService


def telling_lines(text: str) -> str:
    """All that the parser needs of a log, which can be huge."""
    return "".join(filter(_TELLING.search, text.splitlines(keepends=True)))


@parser("Fabric Manager")
def parse_fabric_manager(output: str) -> FabricManagerLog:
    log = FabricManagerLog({}, [], FabricService())
    for line in telling_lines(output).splitlines():
        if UNIT_STATE in line:
            log.service.read_unit_state(line)
        elif (found := _SXID.search(line)) and len(log.sxids) < MAX_KINDS:
            key = "sxid", int(found[2]), pci_address(found[3])
            event = log.sxids.setdefault(key, Event(*key, brief(line), "pcie"))
            event.lines += 1
            event.fatal_lines += not found[1]
        else:
            log.service.read(line[:_READ])
            if re.search(BANNER, line):
                log.errors.clear()
            elif re.search(_ERROR, line) and "NV_WARN_NOTHING_TO_DO" not in line:  # The machine has no NVSwitch.
                log.errors.append(brief(line))
    if not (log.service.is_known or log.sxids or re.search(ENTRY, output)):
        raise ParseError("it has no line of Fabric Manager's log, and does not say whether the service runs")
    return log
