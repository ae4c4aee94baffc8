"""Imports of nvidia-smi. One text may hold several of its forms, and each of them many times."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.facts import Driver, GpuStatus, Node
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import counted, without_colour
from pytest_gpuaccept.importing.builder import FILE, ImportBuilder
from pytest_gpuaccept.importing.smi_findings import ASK_FOR_XML, SmiFindings, UnnumberedGpu
from pytest_gpuaccept.importing.smi_links import judge_nvlinks, judge_topology
from pytest_gpuaccept.importing.smi_state import judge_part, judge_query, judge_table
from pytest_gpuaccept.judge.finding import Finding, error, failed, not_examined
from pytest_gpuaccept.parsers.nvidia_smi import SmiLog, SmiPart, corrupt_inforoms, parse_nvidia_smi, xml_documents
from pytest_gpuaccept.parsers.nvidia_smi_csv import parse_csv
from pytest_gpuaccept.parsers.nvidia_smi_links import parse_lists_and_nvlinks, parse_topology, topology_outputs
from pytest_gpuaccept.parsers.nvidia_smi_text import (
    SmiError,
    SmiTable,
    parse_errors,
    parse_query,
    parse_table,
    query_outputs,
    table_outputs,
)
from pytest_gpuaccept.rules.parts import DRIVER, lost
from pytest_gpuaccept.vendors.nvidia import health
from pytest_gpuaccept.vendors.nvidia.driver import driver_problem

T = TypeVar("T")
_XML_LINE = re.compile(r"^[ \t]*<[?!/a-z].*\n?", re.MULTILINE)
# What a whole query shows, by the field of a GPU's status.
_TOPICS = {
    "product": "the model",
    "uncorrected_errors": "ECC errors",
    "remaps": "remapped rows",
    "clock_events": "throttling",
    "power_limit_w": "the power limit",
    "pcie_width": "the PCIe link",
    "fabric": "the fabric",
}


def _each(findings: SmiFindings, parse: Callable[[str], T], outputs: Iterable[str]) -> list[T]:
    parsed = []
    for output in dict.fromkeys(filter(str.strip, outputs)):
        try:
            parsed.append(parse(output))
        except ParseError as problem:
            message = f"An output of nvidia-smi cannot be judged: {str(problem).rstrip('.')}."
            findings.add(FILE, "node", error("setup", message, ASK_FOR_XML))
    return parsed


def _error(findings: SmiFindings, said: SmiError) -> None:
    message, declared = f"nvidia-smi says: {said.line.rstrip('.')}.", findings.builder.sku.declared.gpus.pci
    if said.gpu:
        name = f"gpu{said.gpu}" if said.gpu.isdecimal() else said.gpu
        name = f"gpu{declared.index(said.gpu)}" if said.gpu in declared else name
        found = lost(name, f'nvidia-smi cannot open it, and says "{said.reason}"')
        if "Permission" in said.reason or "blocked" in said.reason:
            found = error(
                "setup", message, "Grant access to its /dev/nvidiaN, and run it again.", Fault("device-files")
            )
        findings.lost.add(name)
        findings.add("inventory.gpu_present", name, found, said.gpu)
    elif said.problem == "no devices":
        action = "Ask for nvidia-bug-report.log.gz: its kernel log and its lspci tell a lost GPU from a wrong driver."
        findings.add("software.driver", "node", failed("setup", f"{message} The cause is not known.", action, DRIVER))
    elif problem := driver_problem(Node(Driver(said.problem))):
        findings.add("software.driver", "node", replace(problem, message=message))


def _corrupt_inforom(findings: SmiFindings, address: str) -> None:
    gpu = findings.by_address.get(address) or UnnumberedGpu(0, address, GpuStatus(0))
    gpu = dataclasses.replace(gpu, status=replace(gpu.status, inforom_valid=False))
    findings.of_gpu("health.inforom", gpu, health.inforom(gpu))


def _gpus_not_shown(parts: Sequence[SmiPart], gpus_expected: int) -> int:
    uncounted = [part for part in parts if part.attached or not part.is_a_list]
    addresses = {samples[0].pci_address for part in uncounted for samples in part.samples if samples[0].pci_address}
    shown = max([len(addresses), *(len(part.samples) for part in uncounted)])
    attached = max((part.attached or gpus_expected for part in uncounted), default=0)
    return max(0, attached - shown)


def _not_shown(parts: Sequence[SmiPart], tables: Sequence[SmiTable], gpus_expected: int) -> Finding | None:
    statuses = [samples[0] for part in parts for samples in part.samples]
    statuses += [status for table in tables for status in table.driver.gpus]
    if not statuses:
        return None
    topics = [topic for name, topic in _TOPICS.items() if all(getattr(each, name) is None for each in statuses)]
    if unseen := _gpus_not_shown(parts, gpus_expected):
        topics.append(counted(unseen, "other GPU"))
    if not topics:
        return None
    listed = " or ".join(filter(None, (", ".join(topics[:-1]), topics[-1])))
    return not_examined("nvml", f"this output of nvidia-smi does not show {listed}.", ASK_FOR_XML)


def _part_if_of_one_gpu(query: SmiLog | SmiPart) -> SmiLog | SmiPart:
    if isinstance(query, SmiPart) or not query.one_of:
        return query
    driver = query.driver
    return SmiPart((driver.gpus,), False, query.one_of, driver.version, driver.cuda_version)


def nvidia_smi(builder: ImportBuilder, output: str) -> None:
    findings, errors = SmiFindings(builder), parse_errors(output)
    output = without_colour(output).replace("\r\n", "\n")
    text, corrupt = _XML_LINE.sub("", output), sorted(corrupt_inforoms(output))
    for said in errors:
        _error(findings, said)

    queries = [
        *_each(findings, parse_nvidia_smi, xml_documents(output)),
        *_each(findings, parse_query, query_outputs(text)),
    ]
    queries = list(map(_part_if_of_one_gpu, queries))
    logs = [query for query in queries if isinstance(query, SmiLog)]
    parts = [query for query in queries if isinstance(query, SmiPart)]
    parts += [part for parsed in _each(findings, parse_csv, [text]) for part in parsed]
    lists, nvlinks = next(iter(_each(findings, parse_lists_and_nvlinks, [text])), ([], []))
    tables = _each(findings, parse_table, table_outputs(text))

    # The form that shows the most comes first and names the node's GPUs. The links come last: they depend on MIG.
    for log in logs:
        judge_query(findings, log)
    for table in tables:
        judge_table(findings, table)
    for part in (*lists, *parts):
        judge_part(findings, part)
    for address in corrupt:
        _corrupt_inforom(findings, address)
    for links in nvlinks:
        judge_nvlinks(findings, links, are_counted=any(log.driver.gpus for log in logs))
    for matrix in _each(findings, parse_topology, topology_outputs(text)):
        judge_topology(findings, matrix)

    if findings.is_empty:
        raise ParseError(
            "it is not the output of nvidia-smi alone, nor with `-q`, `-L`, `nvlink -s`, `nvlink -e`, `topo -m`, "
            "or `--query-gpu` with its header"
        )
    findings.hand_over()
    if not logs and (found := _not_shown([*lists, *parts], tables, builder.sku.declared.gpus.count or 0)):
        builder.finding(FILE, "node", found, "table" if tables else "part")
