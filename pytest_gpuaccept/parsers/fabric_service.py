"""Whether Fabric Manager's service came up, by a journal, `systemctl status` or its own log."""

import re
from dataclasses import dataclass

from pytest_gpuaccept.core.text import brief

# A line of the service, or of systemd about it.
SERVICE_LINE = (
    r"nv-fabricmanager(?:\[\d+\])?: |nvidia-fabricmanager-start\.sh\[\d+\]: |nvidia-fabricmanager\.service\b"
    r"|NVIDIA fabric manager service|^fabric manager NVIDIA GPU driver interface version"
)
UNIT_STATE = "Active: "  # In `systemctl status`, below the line that names the unit.
BANNER = r"Fabric Manager version \S+ is running"
CONFIGURED = r"Successfully configured all the available"

_HEADING = re.compile(r"^[^\w]*(?:[x*o] )?nvidia-fabricmanager\.service(?: - |\s*$)")
_STARTED = re.compile(rf'{BANNER}|{CONFIGURED}|Started (?:nvidia-fabricmanager|"?(?i:NVIDIA fabric manager))')
_BY_SYSTEMD = r" (?:nvidia-fabricmanager|NVIDIA fabric manager)"
_STARTING, _STOPPING = re.compile(f"Starting{_BY_SYSTEMD}"), re.compile(f"Stopp(?:ing|ed){_BY_SYSTEMD}")
_FAILED = re.compile(
    rf"(?:Failed to start|Dependency failed for){_BY_SYSTEMD}(?!\.service: Unit)|failed! Exit code"
    r"|\.service(?:: Failed with result|: Control process exited.*status=[1-9]| failed| entered failed state)"
)
_ABSENT = re.compile(r"\.service (?:could not be found|not found|is masked)")
_NO_SWITCH = re.compile(r"NV_WARN_NOTHING_TO_DO|error:WARNING Not")  # A pager may cut the line.
_GIVES_UP = re.compile(
    r"driver interface version \S+ don't|abort(?:ing|ed) (?:the )?fabric manager|config file item.*invalid"
    r"|query NVSwitch device information.*failed|failed to acquire required privileges|failed to.*topology file"
    r"|fabric manager.*(?:initialization failed|failed to (?:start|initiali))|failed to initiali[sz]e fabric manager",
    re.IGNORECASE,
)
_COMPLAINS = re.compile(r"(?:fabricmanager|start\.sh)\[\d+\]: .*(?i:fail|error|invalid|unable|cannot|not found)")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TIME = re.compile(rf"\[?(?:({'|'.join(_MONTHS)}) +|\d{{4}}-(\d\d)-)(\d\d?)[ T](?:\d{{4}} )?(\d\d:\d\d:\d\d)")


def _is_earlier(line: str, other: str) -> bool:
    """Most logs give no year, so what lies half a year back counts as of the next one."""
    times = [
        (_MONTHS.index(found[1]) + 1 if found[1] else int(found[2]), int(found[3]), found[4])
        for found in map(_TIME.match, (line, other))
        if found
    ]
    return len(times) == 2 and times[0] < times[1] and times[1][0] - times[0][0] < 6


@dataclass
class FabricService:
    """The state after the lines read so far."""

    failure: str | None = None  # The line that says best why it failed.
    inactive: str | None = None  # The line that says that it is off or not installed.
    no_switch: bool = False  # It ended because it found no NVSwitch.
    started: bool = False
    _complaint: str | None = None  # Its first of this attempt.
    _stopping: bool = False
    _in_status: bool = False

    @property
    def is_off(self) -> bool:
        return self.inactive is not None and not self.started

    @property
    def is_known(self) -> bool:
        return bool(self.failure or self.inactive or self.no_switch or self.started or self._stopping)

    def read_unit_state(self, line: str) -> None:
        """Of any unit. Only the first after our own heading is ours."""
        if not self._in_status:
            return
        self._in_status = False
        state = line.partition(UNIT_STATE)[2]
        if state.startswith("active"):
            self._start(line)
        elif state.startswith("inactive"):
            self.inactive, self.started = brief(line), False
        elif state.startswith("failed") or "auto-restart" in state:
            self._fail(line)

    def read(self, line: str) -> None:
        if _HEADING.match(line):
            self._in_status = True
        elif _NO_SWITCH.search(line):
            self._lift(line)
            self.no_switch = True
        elif _STARTED.search(line):
            self._start(line)
        elif _STARTING.search(line):
            self.no_switch, self._stopping, self._complaint = False, False, None
        elif _STOPPING.search(line):
            self.started, self._stopping = False, True
        elif _ABSENT.search(line):
            self.inactive, self.started = brief(line), False
        elif _GIVES_UP.search(line):
            self.failure = self._complaint = brief(line)
        elif _FAILED.search(line):
            self._fail(line)
        elif _COMPLAINS.search(line):
            self._complaint = self._complaint or brief(line)

    def _lift(self, line: str) -> None:
        """Logs may be joined out of order."""
        if self.failure and not _is_earlier(line, self.failure):
            self.failure = None

    def _start(self, line: str) -> None:
        self._lift(line)
        self.started, self.no_switch, self._stopping, self._complaint = True, False, False, None

    def _fail(self, line: str) -> None:
        """systemd says the same of a service that had nothing to do, or that was killed at a shutdown."""
        if not (self.no_switch or self._stopping):
            self.failure = self._complaint or self.failure or brief(line)
