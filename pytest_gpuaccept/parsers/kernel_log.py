"""The kernel log in any of its dresses: /dev/kmsg, dmesg, journalctl, syslog. Streamed, in bounded memory."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import NamedTuple

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.text import brief, pci_address, without_colour
from pytest_gpuaccept.parsers.blocks import Outline, whole_lines, words_in
from pytest_gpuaccept.parsers.fabric_service import SERVICE_LINE, UNIT_STATE, FabricService
from pytest_gpuaccept.parsers.kernel_message import HARMLESS, Message, Part
from pytest_gpuaccept.parsers.kernel_messages import BY_WORD, GPU_DRIVERS, OF_VENDORS, VENDOR_OF_ROW
from pytest_gpuaccept.parsers.sm_faults import SmFaults
from pytest_gpuaccept.record.model import SEVERITY

MAX_KINDS = 4096
MAX_FLAPS_KEPT = 1000
_READ = 2000  # Of a line's characters.
_SAMPLE = 1 << 14
_DAY_S = 86_400
_ECHO_S = 120  # For so long after a fault, linked GPUs time out and are reset.

_ADDRESS = r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"
_XID = re.compile(r"Xid \(([^)]*\): *\d+),(?: pid=[^,]*,)?(.*)")  # Its heading, which a storm repeats, and its text.
_XID_HEADING = re.compile(rf"(?:PCI:)?({_ADDRESS})[^)]*\): *(\d{{1,6}})")
_EXCEPTION_XIDS = (13, 43)  # A program's exception, and the end of its context.
_RECOVERY = re.compile(r"recovery action changed from .* to 0x([0-9a-f]{1,2})\b")  # Xid 154. Its words vary by driver.
_NO_RECOVERY, _RESETS, _REBOOTS, _IMEX = 0, (1, 6), (2, 7), 5  # As NVML numbers them.
_NAMED_GPU = re.compile(rf"NVRM:.*GPU (?:at )?(?:PCI:)?({_ADDRESS})")
_DEVICE = re.compile(rf"(?:\b({'|'.join(GPU_DRIVERS)}|mlx\d_core|efa) |(?<![\w:]))({_ADDRESS})")
_DMA_SOURCE = re.compile(r"device[ =]\[?((?:[0-9a-f]{4}:)?(?:0x)?[0-9a-f]{2}:(?:0x)?[0-9a-f]{2}\.[0-7])")
_AER_SOURCE = re.compile(rf"AER: .* received(?::| from) ({_ADDRESS})")  # The root port only passes the error on.
# NVIDIA's driver has none, though older kernels do not say so.
_NO_CALLBACK = re.compile(r"no error_detected callback|no AER-aware driver|nvidia \S+ .*severity=.*\(Non-Fatal")
_SERVICE_LINE = re.compile(SERVICE_LINE)
_RECORD_SEVERITY = re.compile(r"(?:event severity|Error \d+, type): (\w+)")
_NIC_NOTICE = re.compile(r"severity\([5-7]\)")
_REPEATS = re.compile(r"message repeated (\d{1,9}) times|EDAC MC\d+: (\d{1,9}) CE ")
_ERROR_LEVEL = re.compile(r"[0-3],\d+,\d+,|<[0-3]>|kern *:(?:err|crit|alert|emerg)")
_LINK = re.compile(rf"mlx\d_core {_ADDRESS}:? (\S+): Link (up|down)|(?<![\w.@-])([\w.@-]+): [Ll]ost carrier")
_OTHER_LINK_DOWN = re.compile(rf"(?:bnxt_en|ionic) {_ADDRESS} (\S+): (?:NIC Link is Down|Link down)")
_VIRTUAL = re.compile(r"docker|veth|br|virbr|vnet|cali|cni|cilium|flannel|kube|lxc|podman|tap|tun|vxlan|wg|wl")
_NEW_BOOT = ("Linux version ", "-- Boot ", "-- Reboot ")
_NEW_BOOT_LINE = re.compile("|".join(_NEW_BOOT))
_TELLING = ("Xid", *BY_WORD, "ost carrier", "ionic 0", "fabric", UNIT_STATE, *_NEW_BOOT)
_LOG_LINE = re.compile(
    r"^(?:\d+,\d+,\d+,.*?;|(?:<\d+>)?\[ *\+?\d+\.\d+\] |\[\w+\.? +\w+\.? +\d+ [\d:]{8} \d{4}\] "
    r"|\[\w{3} ?\d+ \d\d:\d\d\] |kern *:\w+ *: |\d{4}-\d\d-\d\dT[\d:]{8},\d+)|\bkernel: |NVRM: |Linux version \d",
    re.MULTILINE,
)
_MOST_FLAPS_BY_LINK_UP = 4  # Reloading a driver logs the same line, so alone it never fails a port.
_UPTIME = re.compile(r"^\d+,\d+,(\d{1,18}),|\[ *(\d{1,12})\.\d+\]")
_CLOCK = re.compile(r"(?:(\w+) +|-(\d\d)-)(\d\d?)[ T](\d\d):(\d\d):(\d\d)")
_spelled = lru_cache(maxsize=MAX_KINDS)(pci_address)  # A storm repeats one address millions of times.

NO_ADDRESS = "unknown"


@dataclass
class Event:
    """Every line of one kind, code and address. The kind is `xid`, `sxid` or a name in the table of messages."""

    kind: str
    code: int
    address: str
    line: str
    part: Part
    lines: int = 0
    fatal_lines: int = 0
    recoveries: set[int] = field(default_factory=set)  # Those that Xid 154 asked for.
    vendor: str | None = None  # Whose GPU driver logged a row of the table.
    last_at: float | None = None  # By the log's own clock. Only of the rows that are worse during a run.

    @property
    def asks_for_reboot(self) -> bool:
        return not self.recoveries.isdisjoint(_REBOOTS)

    @property
    def asks_only_for_imex(self) -> bool:
        return self.recoveries - {_NO_RECOVERY} == {_IMEX}


@dataclass
class KernelLog:
    events: dict[tuple[str, int, str], Event] = field(default_factory=dict)
    flaps: dict[str, int] = field(default_factory=dict)  # By interface: the most within one day.
    sm_faults: SmFaults = field(default_factory=SmFaults)
    fabric_service: FabricService = field(default_factory=FabricService)  # A journal has its lines too.
    lines: int = 0
    damage: str | None = None
    ends_mid_line: bool = False
    live: bool = False  # It is of the machine that the other checks are looking at.
    vendors: set[str] = field(default_factory=set)  # Those whose driver it mentions.
    during_run: frozenset[tuple[str, int, str]] = frozenset()  # The keys of those events.

    def since(self, start: "KernelLog | None") -> "KernelLog":
        """The same log, which now knows what was logged after `start` was read. The oldest lines may have gone."""
        if start is None:
            return self
        new = set()
        for key, event in self.events.items():
            old = start.events.get(key)
            if old is None or event.lines > old.lines or event.last_at != old.last_at:
                new.add(key)
        return replace(self, during_run=frozenset(new))

    def without(self, events: Iterable[Event]) -> "KernelLog":
        keys = {(event.kind, event.code, event.address) for event in events}
        return replace(self, events={key: event for key, event in self.events.items() if key not in keys})

    @property
    def maybe_of_other_devices(self) -> list[Event]:
        """The events of a driver that also serves a desktop's graphics."""
        return [each for each in self.events.values() if each.vendor and OF_VENDORS[each.vendor].DRIVES_OTHER_DEVICES]


class _Fault(NamedTuple):
    """One that makes other GPUs log too."""

    at: float
    address: str
    severity: int


def _seconds(line: str) -> float | None:
    """A time that is good for differences within a day or so."""
    if found := _UPTIME.search(line):
        return int(found[1]) / 1e6 if found[1] else int(found[2])
    if found := _CLOCK.search(line):
        # Month names are localised, so each month just gets a stretch of its own.
        month = int(found[2]) if found[2] else sum(found[1].encode()[n] << 8 * n for n in range(min(3, len(found[1]))))
        day, hour, minute, second = map(int, found.groups()[2:])
        return (month * 40 + day) * _DAY_S + hour * 3600 + minute * 60 + second
    return None


@cache
def _patterns(word: str) -> list[tuple[re.Pattern[str], Message]]:
    return [(re.compile(row.pattern), row) for row in BY_WORD[word]]


@lru_cache(maxsize=1024)
def _message(word: str, text: str) -> Message | None:
    return next((row for pattern, row in _patterns(word) if pattern.search(text)), None)


def _device(line: str, named: re.Match[str] | None, part: Part) -> tuple[str, Part]:
    """The address that a line names, and the kind of part there."""
    if part == "device" and named and named[1]:
        part = "gpu" if named[1] in GPU_DRIVERS else "nic"
    elif part == "device" and (found := _DMA_SOURCE.search(line)):
        return _spelled(found[1].replace("0x", "")), part
    if found := _AER_SOURCE.search(line):
        return _spelled(found[1]), part
    if named is None or part in ("driver", "memory", "host"):
        return NO_ADDRESS, part
    return _spelled(named[2]), part


class KernelScanner:
    def __init__(self) -> None:
        self.log = KernelLog()
        self.has_a_kernel_line = False
        self.last_gpu = NO_ADDRESS  # That NVIDIA's driver named.
        self.spreading: _Fault | None = None
        self.record_severity = "corrected"
        self.lacks_callback = False  # The device of the PCIe error that is being handled.
        self.nic_health_is_notice = False  # The report that is being logged.
        self.xids_by_heading: dict[str, Event] = {}
        self.link_times: dict[tuple[str, bool], deque[float]] = {}

    def event(self, kind: str, code: int, address: str, part: Part, line: str) -> Event:
        events = self.log.events
        if (event := events.get((kind, code, address))) is None:
            event = Event(kind, code, address, brief(line), part)
            if len(events) < MAX_KINDS:
                events[kind, code, address] = event
            else:
                self.log.damage = f"it holds over {MAX_KINDS} different events, and the rest were not counted"
        return event

    def new_xid(self, heading: str, line: str) -> Event | None:
        if not (found := _XID_HEADING.fullmatch(heading)):
            return None
        is_of_a_switch = f"SXid ({heading}" in line
        kind, code, address = "sxid" if is_of_a_switch else "xid", int(found[2]), _spelled(found[1])
        event = self.event(kind, code, address, "pcie" if is_of_a_switch else "gpu", line)
        if len(self.xids_by_heading) < MAX_KINDS:
            self.xids_by_heading[heading] = event
        return event

    def severity(self, event: Event, text: str, line: str) -> None:
        fatal = ("Fatal" in text and "Non-Fatal" not in text) or " Required" in text
        if "recovery action" in text and (asked := _RECOVERY.search(text)):
            action = int(asked[1], 16)
            fatal = " Required" in text[asked.end() :] or action in (*_RESETS, *_REBOOTS)  # Not the action before.
            event.recoveries.add(action)
        if fatal:
            event.line = event.line if event.fatal_lines else brief(line)
            event.fatal_lines += 1

    def of_hardware_record(self, line: str) -> str:
        """What the record that this line is part of has said so far."""
        if found := _RECORD_SEVERITY.search(line):
            self.record_severity = found[1]
        if "}[Hardware Error]" in line:  # A record of the boot before has no number in braces.
            return f" ({self.record_severity}) (this boot)"
        return f" ({self.record_severity})"

    def message(self, line: str, words: Iterable[str]) -> Message | None:
        """The line's row in the table. What the line does not say itself is added to its end."""
        text, more = line.partition(" kernel: ")[2] or line, ""  # A host's name can hold one of the words.
        if "[Hardware Error]" in line:
            more = self.of_hardware_record(line)
        elif "AER: " in line and "evice recovery " in line:
            more = " (no callback)" if self.lacks_callback else ""
            self.lacks_callback = False
        elif ("AER" in line or "PCIe Bus Error" in line) and _NO_CALLBACK.search(line):
            self.lacks_callback = True
        elif "Health issue observed" in line:
            self.nic_health_is_notice = _NIC_NOTICE.search(line) is not None
        elif self.nic_health_is_notice and " synd 0x" in line:
            more = " (notice)"
        elif ("mlx" in line or "infiniband " in line) and _ERROR_LEVEL.match(line):
            more = " (error)"  # Not for NVIDIA's driver, which logs its banner at its errors' level.
        for word in words:
            if word in text and word in BY_WORD and (row := _message(word, text[text.find(word) :].rstrip() + more)):
                return row
        return None

    def is_echo(self, row: Message, address: str, now: float) -> bool:
        """Whether another GPU's fault, which is at least as bad, has just caused this line. Notes such faults too."""
        fault, severity = self.spreading, SEVERITY[row.severity]
        if fault and abs(now - fault.at) <= _ECHO_S and fault.severity >= severity:
            if row.echoes and fault.address != address:
                return True
            if fault.severity > severity:
                return False
        # A hang that names no GPU must not excuse the next line, which does.
        if row.spreads and (address != NO_ADDRESS or not row.echoes):
            self.spreading = _Fault(now, address, severity)
        return False

    def count(self, row: Message, line: str) -> None:
        named, vendor = _DEVICE.search(line), VENDOR_OF_ROW.get(row.name)
        address, part = _device(line, named, row.part)
        if row.part == "device" and named:
            vendor = GPU_DRIVERS.get(named[1])
        if part == "gpu" and address == NO_ADDRESS:
            if vendor and OF_VENDORS[vendor].DRIVES_OTHER_DEVICES:
                part = "driver"
            else:  # The driver may have named it some lines before.
                address = self.last_gpu
        now = _seconds(line) if row.spreads or row.echoes or row.during_run else None
        if (row.spreads or row.echoes) and self.is_echo(row, address, now or 0.0):
            return
        event, repeats = self.event(row.name, 0, address, part, line), _REPEATS.search(line)
        event.lines += int(repeats[1] or repeats[2]) if repeats else 1
        event.vendor, event.last_at = vendor, now if row.during_run else None

    def flap(self, interface: str, went_up: bool, line: str) -> None:
        if len(self.link_times) >= MAX_KINDS // 16 and (interface, went_up) not in self.link_times:
            return
        times = self.link_times.setdefault((interface, went_up), deque(maxlen=MAX_FLAPS_KEPT))
        now = _seconds(line) or 0.0
        while times and abs(now - times[0]) > _DAY_S:
            times.popleft()
        times.append(now)
        # The first "Link up" is the port starting. Some logs show a flap by that line alone.
        count = min(len(times) - 1, _MOST_FLAPS_BY_LINK_UP) if went_up else len(times)
        self.log.flaps[interface] = max(self.log.flaps.get(interface, 0), count)

    def read(self, line: str, words: Iterable[str]) -> None:
        """A line that is not a whole Xid."""
        if "Xi" in line and re.search(r"NVRM: Xi|S?Xid \(", line):
            self.log.damage = f"this line is cut or damaged: {brief(line, 160)}"
            return
        if "fabric" in line and _SERVICE_LINE.search(line):
            self.log.fabric_service.read(line)
            return
        if UNIT_STATE in line:
            self.log.fabric_service.read_unit_state(line)
        if "NVRM" in line and (found := _NAMED_GPU.search(line)):
            self.last_gpu = _spelled(found[1])
        if (": Link " in line or "ost carrier" in line) and (found := _LINK.search(line)):
            if not _VIRTUAL.match(found[3] or ""):
                self.flap(found[1] or found[3], found[2] == "up", line)
        elif self.log.live and "Link " in line and (found := _OTHER_LINK_DOWN.search(line)):
            self.flap(found[1], False, line)  # An import cannot tell such a port from one for management.
        elif row := self.message(line, words):
            if row.name != HARMLESS:
                self.count(row, line)
        elif _NEW_BOOT_LINE.search(line):
            self.link_times.clear()
            self.spreading = None

    def read_lines(self, lines: Iterable[str], words: Iterable[str]) -> None:
        """A storm has millions of Xids, so each takes as few calls as it can."""
        known, sm_faults = self.xids_by_heading, self.log.sm_faults
        for line in lines:
            if found := _XID.search(line, 0, _READ):
                heading, text = found.groups()
                if event := known.get(heading) or self.new_xid(heading, line):
                    event.lines += 1
                    if event.code not in _EXCEPTION_XIDS:
                        self.severity(event, text, line)
                    elif sm_faults.room > 0:
                        sm_faults.read(event.address, text)
                    continue
            self.read(line[:_READ], words)

    def feed(self, block: str, outline: Outline | None = None) -> None:
        """Whole lines, but for the last block."""
        log, outline = self.log, outline or Outline(block)
        log.ends_mid_line = not block.endswith("\n")
        log.lines += outline.count
        self.has_a_kernel_line = self.has_a_kernel_line or _LOG_LINE.search(outline.text) is not None
        if words := words_in(outline.text, _TELLING):
            log.vendors.update(vendor for vendor, each in OF_VENDORS.items() if each.SIGN in words)
            self.read_lines(_lines_with(words, block + "\n" if log.ends_mid_line else block), words)
        if log.ends_mid_line and "NVRM" in block and not log.events:
            log.damage = f"it is cut off in a line of the driver: {brief(block, 160)}"

    @property
    def found_a_log(self) -> bool:
        return self.has_a_kernel_line or bool(self.log.events or self.log.flaps or self.log.fabric_service.failure)


def _is_xid_storm(block: str) -> bool:
    return block.count("Xid", 0, _SAMPLE) > block.count("\n", 0, _SAMPLE) / 2


def _lines_with(words: Iterable[str], block: str) -> Iterable[str]:
    """Most lines say nothing, and are never cut out of the block. Its last line must end with a newline.

    Of a long line, such as one of `journalctl -o json`, it gives the part around the word.
    """
    if _is_xid_storm(block):
        return (
            line if len(line) < _READ else line[max(0, line.find("Xid") - _READ // 2) :] for line in block.split("\n")
        )
    places = set()
    for word in words:
        at = block.find(word)
        while at >= 0:
            start, end = block.rfind("\n", 0, at) + 1, block.find("\n", at)
            places.add((start if at - start < _READ // 2 else at - _READ // 4, end))
            at = block.find(word, end)
    return [block[start:end] for start, end in sorted(places)]


def scan_kernel_log(chunks: Iterable[str], *, live: bool = False) -> KernelLog:
    scanner = KernelScanner()
    log = scanner.log
    log.live = live
    for block in whole_lines(chunks):
        scanner.feed(without_colour(block) if "\x1b" in block else block)
    if not scanner.found_a_log:
        raise ParseError(
            "no line of it is the kernel's; was it read without root?" if log.lines else "the kernel log is empty"
        )
    return log
