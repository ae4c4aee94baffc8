"""What nvidia-smi prints for people: `-q` with or without `-d`, its table, and its errors."""

import re
from typing import Literal
from xml.etree.ElementTree import Element, SubElement

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import Driver, GpuStatus
from pytest_gpuaccept.core.text import brief, pci_address
from pytest_gpuaccept.parsers import first, parser
from pytest_gpuaccept.parsers.lines import unread
from pytest_gpuaccept.parsers.nvidia_smi import SmiLog, SmiPart, log_of, status_of, versions

_ADDRESS = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"
# The XML's tag is the text's label in lower case, but for these. A key is `label`, or `parent/label`.
_TAGS = {
    "serial_number": "serial",
    "gpu_uuid": "uuid",
    "mig_mode/current": "current_mig",
    "ecc_mode/current": "current_ecc",
    "pci/device_id": "pci_device_id",
    "pci/replays_since_reset": "replay_counter",
    "gpu_link_info": "pci_gpu_link_info",
    "pcie_generation": "pcie_gen",
    "pcie_gen/max": "max_link_gen",
    "link_width": "link_widths",
    "link_widths/max": "max_link_width",
    "link_widths/current": "current_link_width",
    "retired_pages/single_bit_ecc": "multiple_single_bit_retirement/retired_count",
    "retired_pages/double_bit_ecc": "double_bit_retirement/retired_count",
    "retired_pages/pending": "pending_retirement",
    "retired_pages/pending_page_blacklist": "pending_blacklist",
    "remapped_rows/correctable_error": "remapped_row_corr",
    "remapped_rows/uncorrectable_error": "remapped_row_unc",
    "remapped_rows/pending": "remapped_row_pending",
    "remapped_rows/remapping_failure_occurred": "remapped_row_failure",
    "gpu_current_temp": "gpu_temp",
    "gpu_slowdown_temp": "gpu_temp_slow_threshold",
    "gpu_t_limit_temp": "gpu_temp_tlimit",
    "gpu_current_t_limit_temp": "gpu_temp_tlimit",
    "gpu_slowdown_t_limit_temp": "gpu_temp_slow_tlimit_threshold",
    "gpu_slowdown_t_limit_temp_specification": "gpu_temp_slow_tlimit_threshold",
    "max_clocks/sm": "sm_clock",
}
# What a section holds, if it holds anything: one of these paths.
_EXPECTED = (
    ("remapped_rows", ("remapped_row_pending",)),
    ("remapped_rows", ("remapped_row_failure",)),
    ("ecc_errors", ("volatile/dram_uncorrectable", "volatile/double_bit/total")),
)
# With -d nothing marks the end of a GPU, so each section must reach the last line that is judged.
_EXPECTED_WITH_D = (
    *_EXPECTED,
    ("ecc_errors", ("aggregate/dram_uncorrectable", "aggregate/double_bit/total")),
    ("ecc_mode", ("../ecc_errors",)),
    ("retired_pages", ("pending_retirement", "pending_blacklist")),
    ("clocks_event_reasons", ("clocks_event_reason_sw_thermal_slowdown",)),
    ("clocks_throttle_reasons", ("clocks_event_reason_sw_thermal_slowdown", "clocks_event_reason_unknown")),
    ("temperature", ("gpu_temp_slow_threshold", "gpu_temp_slow_tlimit_threshold")),
    ("gpu_power_readings", ("default_power_limit", "gpu_ceiling_power_limit/default_power_limit")),
    ("power_readings", ("default_power_limit",)),
    ("fb_memory_usage", ("total",)),
)
_NEVER_WITH_D = {"product_brand", "product_architecture", "display_mode", "persistence_mode", "serial", "uuid", "pci"}
_GPU_HEADING = re.compile(rf"GPU ({_ADDRESS})")
_LOG_HEADING = re.compile(r"=+NVSMI LOG|(?:Driver Version|Attached GPUs) +:")
# A last line without its line break is taken only if it ends so. Half a number or name would be a wrong one.
_WHOLE_LINE = re.compile(r"Processes|(?:: (?:Yes|No|N/A|0|Active|Not Active)|\d (?:MiB|MHz|W|C)|orrectable +: \d+)$")
_REMARK = re.compile(r"  | [#<←]")  # That the sender put behind a value.
_WIDEST_TABLE = 200
_TABLE_ROW = re.compile(rf"\| *(\d+) +(.+?) +(On|Off|N/A|ERR!|TCC|WDDM) *\| *({_ADDRESS}) +\S+ *\| *([^\s*]+)\*? *\|")
_TABLE_READINGS = re.compile(r"\| *(\S+) +(?:(\d+)C|N/A|ERR!) +\S+ +\S+ */ *(\S+) *\|(.*)\|.*\|")
_NO_HANDLE = re.compile(
    rf"Unable to determine the device handle for GPU ?(?:(\d+): )?({_ADDRESS}|\d+): *(.*)", re.IGNORECASE
)
Problem = Literal["no library", "not loaded", "mismatch", "no permission", "broken", "no devices"]
_PROBLEMS: dict[str, Problem] = {
    r"NVIDIA-SMI couldn.t find libnvidia-ml": "no library",
    r"NVIDIA-SMI has failed because|Failed to initialize NVML: Driver Not Loaded": "not loaded",
    r"Failed to initialize NVML: Driver/library version mismatch": "mismatch",
    r"Failed to initialize NVML: Insufficient Permissions": "no permission",
    r"Failed to initialize NVML": "broken",
    r"^ *No devices were found": "no devices",
}
ERRORS = "|".join(("Unable to determine the device handle for", *_PROBLEMS))


class SmiTable(Struct, frozen=True):
    driver: Driver
    sensor_errors: set[int]  # The GPUs with ERR! for the fan or the power draw alone.
    other_errors: set[int]  # And those with ERR! for more.
    is_whole: bool  # It goes on to the processes, so it lists every GPU.
    damage: str | None


class SmiError(Struct, frozen=True):
    """Of the driver, or else of the one `gpu`, by its address or number."""

    line: str
    problem: Problem | None = None
    gpu: str | None = None
    reason: str = ""


def _add(parent: Element, label: str) -> Element:
    name = re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_")
    if parent.tag in ("clocks_event_reasons", "clocks_throttle_reasons"):
        name = f"clocks_event_reason_{name}"
    for tag in _TAGS.get(f"{parent.tag}/{name}", _TAGS.get(name, name)).split("/"):
        parent = SubElement(parent, tag)
    return parent


def _tree(output: str) -> Element:
    """The text as the XML would have it. Only the indentation says under which heading a line stands."""
    root = Element("nvidia_smi_log")
    headings: list[tuple[int, Element]] = []
    for line in filter(str.strip, output.expandtabs(4).splitlines()):
        depth = len(line) - len(line.lstrip())
        label, colon, value = line.partition(":")
        if gpu := _GPU_HEADING.fullmatch(line.strip()):
            headings = [(depth, SubElement(root, "gpu", id=gpu[1]))]
        elif not headings or depth <= headings[0][0]:  # The log's heading, or another program's line.
            if colon and label.strip().lower() != "gpu":
                _add(root, label).text = value.strip()
        else:
            while headings[-1][0] >= depth:
                headings.pop()
            element = _add(headings[-1][1], label)
            if colon:
                element.text = _REMARK.split(value.strip())[0]
            else:
                headings.append((depth, element))
    return root


def _missing_line(gpus: list[Element], expected: tuple[tuple[str, tuple[str, ...]], ...]) -> str | None:
    for index, gpu in enumerate(gpus):
        for section, paths in expected:
            is_heading = gpu.findtext(section) == ""  # And not a line such as "Remapped Rows : N/A".
            is_decided = section == "remapped_rows" and gpu.findtext(f"{section}/remapped_row_pending") == "Yes"
            if is_heading and not is_decided and all(gpu.find(f"{section}/{path}") is None for path in paths):
                return f"a line is missing from the {section.replace('_', ' ')} of GPU {gpu.get('id', index)}"
    return None


def _asked_for_one_gpu(output: str) -> bool:
    """Only the command above it tells: the text of `-i 0` is that of all GPUs, cut after the first."""
    commands = re.findall(r"nvidia-smi +-.*", output.partition("Attached GPUs")[0])
    return bool(commands and re.search(r" (?:-i|--id)", commands[-1]))


def _whole_query(root: Element, *, is_of_one_gpu: bool) -> SmiLog:
    log, gpus = log_of(root), root.findall("gpu")
    for index, gpu in enumerate(gpus):
        if gpu.find("processes") is None:
            driver = replace(log.driver, gpus=tuple(each for each in log.driver.gpus if each.uuid or each.lost))
            return SmiLog(driver, log.damage or f"GPU {index} ends before its list of processes")
    if damage := _missing_line(gpus, _EXPECTED):
        return SmiLog(log.driver, damage)
    if log.one_of and not is_of_one_gpu:
        damage = f"it describes 1 of {log.one_of} GPUs. If `-i` chose that one, keep the command line above it"
        return SmiLog(log.driver, damage)
    return log


def _sections(root: Element) -> SmiPart:
    gpus, said = root.findall("gpu"), root.findtext("attached_gpus")
    attached = int(said) if said else None
    damage = _missing_line(gpus, _EXPECTED_WITH_D)
    if {part.tag for part in gpus[-1]} < {part.tag for part in gpus[0]}:
        damage = damage or f"GPU {gpus[-1].get('id')} has fewer sections than the first"
    if attached and len(gpus) not in (1, attached):  # With -i it shows one.
        damage = damage or f"it describes {len(gpus)} GPUs, but says that {attached} are attached"
    samples = tuple((status_of(index, gpu),) for index, gpu in enumerate(gpus))
    is_one_query = len({part.tag for gpu in gpus for part in gpu[:1]}) == 1
    return SmiPart(samples, is_one_query and len(gpus) == attached, attached, *versions(root), damage)


def query_outputs(output: str) -> list[str]:
    """One for each time that `-q` was run, also where its heading was left out. `-q --unit` has no GPUs."""
    outputs: list[list[str]] = [[]]
    addresses: set[str] = set()
    attached = None
    for line in output.splitlines(keepends=True):
        gpu, heading = _GPU_HEADING.fullmatch(line.strip()), _LOG_HEADING.match(line.strip())
        is_one_too_many = gpu and (gpu[1] in addresses or len(addresses) == attached)
        if is_one_too_many or (heading and (addresses or attached is not None)):
            outputs.append([])
            addresses, attached = set(), None
        if gpu:
            addresses.add(gpu[1])
        elif heading and (count := first(r"Attached GPUs +: (\d{1,4})", line)):
            attached = int(count)
        outputs[-1].append(line)
    sign = re.compile(rf"^[ \t]*(?:Attached GPUs +:|GPU {_ADDRESS}[ \t]*$)", re.MULTILINE)
    return [text for text in map("".join, outputs) if sign.search(text)]


@parser("nvidia-smi -q")
def parse_query(output: str) -> SmiLog | SmiPart:
    """A part, if `-d` chose its sections."""
    whole_lines, _, last_line = output.rpartition("\n")
    root = _tree(output if _WHOLE_LINE.search(last_line.rstrip()) else whole_lines)
    gpus = root.findall("gpu")
    if root.find("product_name") is not None or (gpus and not any(len(gpu) for gpu in gpus)):
        raise ParseError("the text of `nvidia-smi -q` is cut off, or has lost the indentation that gives its structure")
    tags = {part.tag for gpu in gpus for part in gpu} - {"product_name"}
    if tags and not tags & _NEVER_WITH_D:
        return _sections(root)
    return _whole_query(root, is_of_one_gpu=_asked_for_one_gpu(output))


def _table_gpu(row: re.Match[str], readings: re.Match[str], third_line: str) -> GpuStatus:
    index, product, persistence, address, ecc = row.groups()
    mib, mig = first(r"/ *(\d+)MiB", readings[4]), first(r"(Enabled|Disabled) *\|\s*$", third_line)
    return GpuStatus(
        int(index),
        pci_address=pci_address(address),
        product=product,
        memory_bytes=int(mib) << 20 if mib else None,
        persistence={"On": True, "Off": False}.get(persistence),
        mig=mig == "Enabled" if mig else None,
        ecc=True if ecc.isdecimal() else {"On": True, "Off": False}.get(ecc),  # With MIG, it shows no count.
        uncorrected_errors=int(ecc) if ecc.isdecimal() else None,
        power_limit_w=float(readings[3][:-1]) if re.fullmatch(r"\d+W", readings[3]) else None,
        temperature_c=int(readings[2]) if readings[2] else None,
    )


def table_outputs(output: str) -> list[str]:
    return re.split(r"(?=\| NVIDIA-SMI \d)", output)[1:]


@parser("nvidia-smi")
def parse_table(output: str) -> SmiTable:
    body, processes, _ = output.partition("| Processes:")
    squeezed = (" ".join(line.split())[:_WIDEST_TABLE] for line in body.splitlines())
    lines = [line for line in squeezed if line.startswith(("|", "+-"))] + ["", ""]
    gpus, odd = [], []
    sensor_errors, other_errors = set(), set()
    for n, line in enumerate(lines):
        row = _TABLE_ROW.match(line)
        has_no_first_row = _TABLE_READINGS.match(line) and not _TABLE_ROW.match(lines[n - 1])
        if row and (readings := _TABLE_READINGS.match(lines[n + 1])) and re.fullmatch(r"\d+|On|Off|N/A|ERR!", row[5]):
            gpu = _table_gpu(row, readings, lines[n + 2])
            gpus.append(gpu)
            errors = (line + lines[n + 1]).count("ERR!")
            if errors == 1 and re.search(r"^\| *ERR!|ERR! */", lines[n + 1]):
                sensor_errors.add(gpu.index)
            elif errors:
                other_errors.add(gpu.index)
        elif line.startswith("|") and (re.search(_ADDRESS, line) or has_no_first_row):
            odd.append(line)
    damage = unread(odd)
    if not gpus or not (processes or any(line.endswith("-+") for line in lines[-3:])):
        damage = damage or "the table is cut off"
    version = first(r"(?:Driver|KMD) Version: *([\d.]+)", body)
    driver = Driver(None, "", version, first(r"CUDA (?:UMD )?Version: *([\d.]+)", body), tuple(gpus))
    return SmiTable(driver, sensor_errors, other_errors, bool(processes), damage)


@parser("nvidia-smi")
def parse_errors(output: str) -> list[SmiError]:
    errors = []
    for line in dict.fromkeys(re.findall(rf"^.*(?:{ERRORS}).*", output, re.MULTILINE)):
        if found := _NO_HANDLE.search(line):
            gpu = found[2] if found[2].isdecimal() else pci_address(found[2])
            errors.append(SmiError(brief(line), gpu=gpu, reason=brief(found[3])))
        else:
            problems = (problem for pattern, problem in _PROBLEMS.items() if re.search(pattern, line))
            errors.append(SmiError(brief(line), next(problems, None) or "broken"))
    return errors
