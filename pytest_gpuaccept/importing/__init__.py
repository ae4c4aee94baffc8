"""Judges output that somebody sent, with the parsers, rules and limits of a live run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path, PurePosixPath

from pytest_gpuaccept.core.errors import BadInput, ParseError
from pytest_gpuaccept.core.text import printable, some
from pytest_gpuaccept.importing import benchmarks, devices, health, network
from pytest_gpuaccept.importing.bug_report import bug_report
from pytest_gpuaccept.importing.builder import FILE, UNKNOWN, ImportBuilder
from pytest_gpuaccept.importing.files import SentFile, decompressed_bytes, is_archive
from pytest_gpuaccept.importing.gpu_burn import gpu_burn
from pytest_gpuaccept.importing.nodes import Recognised
from pytest_gpuaccept.importing.nvidia_smi import nvidia_smi
from pytest_gpuaccept.importing.recognise import BUG_REPORT, KERNEL_LOG, LEAVE_OUT_THE_TOOL, instead_of, is_bug_report
from pytest_gpuaccept.judge.finding import error, warning
from pytest_gpuaccept.parsers.kernel_log import scan_kernel_log
from pytest_gpuaccept.parsers.lines import without_prefixes
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.runs.writing import cleaned
from pytest_gpuaccept.spec.sku import Sku

MAX_CHARACTERS = 64 << 20  # Of any output but a kernel log or a bug report, which are streamed.
_IN_A_BUG_REPORT = (KERNEL_LOG, "nvidia-smi", "lspci", "ibstat", "mlxlink", "fabricmanager")
_MOST_NAMED = 20


class _TooLarge(Exception):
    pass


@dataclass(frozen=True)
class Tool:
    judge: Callable[[ImportBuilder, Iterable[str]], None]
    command: str  # What to ask the sender for.


def _whole(judge: Callable[[ImportBuilder, str], None]) -> Callable[[ImportBuilder, Iterable[str]], None]:
    def joined(builder: ImportBuilder, chunks: Iterable[str]) -> None:
        output = ""
        for chunk in chunks:
            if len(output := output + chunk) > MAX_CHARACTERS:
                raise _TooLarge(f"larger than the limit of {MAX_CHARACTERS // 1024} KiB")
        judge(builder, output)

    return joined


def _unprefixed(judge: Callable[[ImportBuilder, str], None]) -> Callable[[ImportBuilder, Iterable[str]], None]:
    """The parsers of benchmarks take launchers' prefixes off themselves."""
    return _whole(lambda builder, output: judge(builder, without_prefixes(output)))


TOOLS = {
    "dcgm": Tool(_whole(health.dcgm), "dcgmi diag -r 2 -j"),
    "nvidia-smi": Tool(_unprefixed(nvidia_smi), "nvidia-smi -q -x"),
    KERNEL_LOG: Tool(lambda builder, chunks: health.kernel_log(builder, scan_kernel_log(chunks)), "sudo dmesg"),
    "nccl-tests": Tool(_whole(network.nccl_tests), "all_reduce_perf"),
    "nvbandwidth": Tool(_whole(benchmarks.nvbandwidth), "nvbandwidth"),
    "bandwidthtest": Tool(_whole(benchmarks.bandwidth_test), "bandwidthTest"),
    "stream": Tool(_whole(benchmarks.stream), "stream"),
    "hpl": Tool(_whole(benchmarks.hpl), "xhpl"),
    "perftest": Tool(_whole(network.perftest), "ib_write_bw"),
    BUG_REPORT: Tool(bug_report, "sudo nvidia-bug-report.sh"),
    "fabricmanager": Tool(_unprefixed(health.fabric_manager), "cat /var/log/fabricmanager.log"),
    "gpu-burn": Tool(_unprefixed(gpu_burn), "gpu_burn"),
    "ibstat": Tool(_unprefixed(devices.ibstat), "ibstat"),
    "lspci": Tool(_unprefixed(devices.lspci), "sudo lspci -nnvvv"),
    "mlxlink": Tool(_unprefixed(devices.mlxlink), "sudo mlxlink -d DEVICE -m -c"),
    "smartctl": Tool(_unprefixed(devices.smartctl), "sudo smartctl -xj DISK"),
}


@dataclass
class Imported:
    """One node."""

    record: Record
    checks: dict[SentFile, list[Check]] = field(default_factory=dict)  # By the file that they come from.
    files: Sequence[Recognised] = ()


def _refuse(builder: ImportBuilder, file: SentFile, why: object, action: str) -> None:
    message = f"{file.name.name} cannot be judged: {str(why).rstrip('.')}."
    builder.finding(FILE, "node", error("setup", message, action))


def _judge(builder: ImportBuilder, tool: str, file: SentFile) -> None:
    node, chunks = builder.record.node, file.chunks()
    start, software = next(chunks, ""), dict(node.software)
    try:
        if tool == BUG_REPORT and not is_bug_report(start):
            raise ParseError("it does not begin as a bug report does")
        judge = bug_report if tool in _IN_A_BUG_REPORT and is_bug_report(start) else TOOLS[tool].judge
        judge(builder, chain([start], chunks))
    except ParseError as problem:
        ask = f"Ask for the whole, unedited output of `{TOOLS[tool].command}`."
        _refuse(builder, file, problem, instead_of(tool, start) or ask)
    node.software = software | node.software


def _finish(builder: ImportBuilder, files: Iterable[SentFile], hostname: str | None) -> Record:
    for file in files:
        if file.damage:
            builder.finding(FILE, "node", error("setup", f"{file.name.name}: {file.damage}.", "Have it sent again."))
    record = builder.record
    record.notes = list(dict.fromkeys(record.notes))
    record.node.hostname = hostname or record.node.hostname
    record.node = cleaned(record.node)
    return record


def import_file(tool: str, path: Path, sku: Sku | None, hostname: str | None = None) -> Imported:
    """As the output of that tool, whatever it looks like."""
    builder, file = ImportBuilder.blank(f"import {tool}", [path.name], sku), SentFile(PurePosixPath(path), path)
    if path.is_dir() or (path.is_file() and is_archive(file.start(512))):
        raise BadInput(f"{path} is a folder or an archive. {LEAVE_OUT_THE_TOOL}")
    if path.is_file():
        decompressed_bytes(file)  # It refuses what is past the limit.
    try:
        _judge(builder, tool, file)
    except _TooLarge as problem:
        raise BadInput(f"{path}: {problem}. Is it the right file?") from None
    record = _finish(builder, [file], hostname)
    return Imported(record, {file: record.checks})


def not_judged(files: Iterable[Recognised]) -> list[str]:
    """A sentence for each reason."""
    names = defaultdict(list)
    for each in files:
        if not each.tools and not each.file.damage:
            names[each.why_not].append(str(each.file.name))
    return [printable(f"Not judged: {some(own, _MOST_NAMED)}. {reason}.") for reason, own in names.items()]


def import_node(files: Sequence[Recognised], sku: Sku | None, hostname: str | None) -> Imported:
    known = [each for each in files if each.tools]
    tools = {tool for each in known for tool in each.tools}
    plan = f"import {min(tools)}" if len(tools) == 1 else "import"
    builder = ImportBuilder.blank(plan, [each.file.name.name for each in known], sku)
    checks, by_file = builder.record.checks, {}
    for each in sorted(known, key=lambda each: each.shows_links):  # Those need to know of MIG.
        before = len(checks)
        for tool in each.tools:
            try:
                _judge(builder, tool, each.file)
            except _TooLarge as problem:
                _refuse(builder, each.file, problem, f"Cut the output of {tool} out of it, and import that.")
        by_file[each.file] = checks[before:]
        for check in checks[before:]:
            if len(known) > 1 and check.outcome not in ("passed", "skipped"):
                check.message += printable(f" (From {each.file.name.name}.)")
    action = f"Read it yourself. The output of these is judged: {', '.join(TOOLS)}."
    for said in not_judged(files):
        builder.finding(UNKNOWN, "node", (warning if known else error)("setup", said, action))
    if len(hosts := sorted({each.host for each in known if each.host})) > 1:
        builder.record.notes.append(f"The files were taken as one node's, though they name {some(hosts)}.")
    return Imported(_finish(builder, (each.file for each in files), hostname), by_file, files)
