"""Reads what two nodes sent home from a test of their rails."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from pytest_gpuaccept.core.children import last_words
from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.core.fault import key_of
from pytest_gpuaccept.core.text import brief, printable
from pytest_gpuaccept.fleet.running.engine import Reply
from pytest_gpuaccept.fleet.stages.jobs import FIREWALL
from pytest_gpuaccept.fleet.stages.rail_findings import JOB_FAILED, NOT_STARTED
from pytest_gpuaccept.fleet.transport.order import OUT
from pytest_gpuaccept.fleet.transport.rail_job import LLDP, REPORT, TOPOLOGY, RailReport, Refusal
from pytest_gpuaccept.judge.finding import Finding, error
from pytest_gpuaccept.parsers.switch_ports import SwitchPort, parse_ibnetdiscover, parse_lldp
from pytest_gpuaccept.record.fleet import RailWrite, Task
from pytest_gpuaccept.record.model import Remark
from pytest_gpuaccept.rules.rails import rate_of_write
from pytest_gpuaccept.spec.hosts import fold


def report_of(reply: Reply) -> RailReport:
    try:
        return msgspec.json.decode((reply.folder / OUT / REPORT).read_bytes(), type=RailReport)
    except (OSError, msgspec.DecodeError):
        if reply.problem:
            return RailReport(problem=reply.problem.what)
        return RailReport(problem=(reply.end and reply.end.cut_short) or f"it crashed: {last_words(reply.log)}")


def _without_result(rail: int, found: Finding) -> RailWrite:
    return RailWrite(
        rail, problem=Remark(found.outcome, printable(found.message), found.cause, found.action, key_of(found.fault))
    )


def writes_of(rails: Sequence[int], reports: Mapping[str, RailReport], void: Finding | None) -> Iterator[RailWrite]:
    """`void` says why no write counts: the job did not start, or the two hosts are one machine."""
    a, b = reports.values()
    problems = " ".join(
        f"{host}: {brief(own.problem, 200).rstrip('.')}." for host, own in reports.items() if own.problem
    )
    for rail in rails:
        if void:
            yield _without_result(rail, error("setup", void.message, void.action, NOT_STARTED))
        elif not all(rail in each for each in (a.sent, a.received, b.sent, b.received)):
            yield _without_result(rail, error("setup", f"The job gave no result. {problems}", FIREWALL, JOB_FAILED))
        else:
            ways = rate_of_write(a.sent[rail], b.received[rail]), rate_of_write(b.sent[rail], a.received[rail])
            wrong = [way for way in ways if isinstance(way, Finding)]
            rates = [way for way in ways if isinstance(way, float)]
            yield _without_result(rail, wrong[0]) if wrong else RailWrite(rail, rates)


def by_guid(reply: Reply) -> dict[tuple[int, int], SwitchPort]:
    """What ibnetdiscover told. It takes root, or the group of /dev/infiniband/umad*, and a VM may not run it at all."""
    found: dict[tuple[int, int], SwitchPort] = {}
    for file in (reply.folder / OUT).glob(TOPOLOGY.format("*")):
        with contextlib.suppress(ParseError):
            found |= parse_ibnetdiscover(file.read_text("utf-8", "replace"))
    return found


def refusal_notes(run_folder: Path, tasks: Iterable[Task]) -> Iterator[str]:
    """One for each tool, in its words on the first node. They are read from the folders, which outlast a retest."""
    by_tool: dict[str, dict[str, Refusal]] = defaultdict(dict)
    for task in tasks:
        if not task.folder:
            continue
        for host in task.hosts:
            for refusal in report_of(Reply(run_folder / task.folder / host)).refusals:
                by_tool[refusal.tool].setdefault(host, refusal)
    for tool, by_host in by_tool.items():
        first = next(iter(by_host.values()))
        yield printable(
            f"{brief(fold(by_host), 200)}: {tool} is installed, but named no switch ports: "
            f"{brief(first.said, 400).rstrip('.')}. That is a matter of the set-up, not of the hardware. {first.action}"
        )


def by_nic(reply: Reply, report: RailReport) -> dict[str, SwitchPort]:
    """What LLDP told. The ports of one adapter may list the same interfaces, and are then left out."""
    try:
        heard = parse_lldp((reply.folder / OUT / LLDP).read_text("utf-8", "replace"))
    except (OSError, ParseError):
        return {}
    own = {nic: [heard[name] for name in names if name in heard] for nic, names in report.interfaces.items()}
    return {nic: ports[0] for nic, ports in own.items() if len(ports) == 1}
