"""Judges one node's files. Each of them is judged, or is named as not judged."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pytest_gpuaccept.core.errors import BadInput, ParseError
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import binary_size, brief, counted, printable, some
from pytest_gpuaccept.core.vendor import Vendor
from pytest_gpuaccept.importing import health
from pytest_gpuaccept.importing.builder import FILE, UNKNOWN, ImportBuilder
from pytest_gpuaccept.importing.coverage import whole_or_not
from pytest_gpuaccept.importing.files import SentFile, decompressed_bytes, is_archive
from pytest_gpuaccept.importing.names import names_a_tool
from pytest_gpuaccept.importing.reading import Reading, bug_report, ledger, not_read
from pytest_gpuaccept.importing.reading.bug_report import BugReport
from pytest_gpuaccept.importing.reading.failures import Failure
from pytest_gpuaccept.importing.reading.forms import BUG_REPORT, KERNEL_LOG, NCCL_TESTS, near_miss
from pytest_gpuaccept.importing.reading.ledger import Output
from pytest_gpuaccept.importing.shares import Share, shares_of
from pytest_gpuaccept.importing.tools import TOOLS
from pytest_gpuaccept.importing.vendor_signs import vendor_of
from pytest_gpuaccept.judge.finding import Finding, error, not_examined, warning
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.rules import error_messages
from pytest_gpuaccept.runs.writing import cleaned
from pytest_gpuaccept.spec.sku import Sku

FAILURE, NODE = "import.failure", "import.node"
_LEAVE_OUT_THE_TOOL = "Leave out the tool's name: `gpuaccept import PATH`."
_COLLECT_AGAIN = "See whether the node is up, and collect its output again."
_RUN_IT = "Read it yourself, or run `pytest --gpuaccept` on the node."
_AS_ROOT = "Ask for a report from `sudo nvidia-bug-report.sh`, without --safe-mode."
_IN_A_BUG_REPORT = (KERNEL_LOG, "nvidia-smi", "lspci", "ibstat", "mlxlink", "fabricmanager")
_MOST_NAMED = 20
_FAILURES = {
    "did not run": ("A command did not run", "Install it or give it its rights, and collect the output again."),
    "not found": ("A command was not found", "If its output matters, install it and collect the output again."),
    "unreachable": ("The node could not be reached", "See whether it is up, and collect its output again."),
    "timed out": ("A command timed out", "A lost GPU can hang a tool. Read the node's kernel log, and run it again."),
    "exit code": ("A command ended with an error", "See which command it was, and run it again."),
    "ended": ("A program ended badly", error_messages.CAUSE_UNKNOWN),
    "gpu": ("A program reports an error of {runtime} or {collectives}", error_messages.CAUSE_UNKNOWN),
}


def _of_failure(failure: Failure, vendor: Vendor) -> Finding:
    said, action = _FAILURES[failure.kind]
    said = said.format(runtime=vendor.runtime, collectives=vendor.collectives)
    message = f'{said}: "{failure.line}"'
    if failure.kind == "gpu" and (known := error_messages.recognise(failure.line, message)):
        return known
    return (warning if failure.kind in ("gpu", "exit code", "not found") else error)(
        "setup", message, action, Fault(failure.kind)
    )


def not_judged(shares: Iterable[Share]) -> list[str]:
    """A sentence for each reason."""
    names = defaultdict(list)
    for each in shares:
        if not each.tools and not each.has_failed and not each.is_rest:
            names[each.why_not_judged].append(str(each.file.name))
    return [printable(f"Not judged: {some(own, _MOST_NAMED)}. {reason}.") for reason, own in names.items()]


def lines_not_read(shares: Iterable[Share]) -> str:
    unread = [each for each in shares if each.unread]
    if not unread:
        return "Lines that nobody read: 0."
    names = dict.fromkeys(each.file.name.name for each in unread)
    return printable(
        f"Lines that nobody read: {sum(each.unread for each in unread)}, in {some(names, 4)}. They are of no known "
        "tool, and were only searched for kernel errors and for commands that failed."
    )


def _what_is_judged(vendor: Vendor) -> str:
    if vendor.name == "amd":
        return f"{_RUN_IT} Of AMD's GPUs, the output of rccl-tests, dmesg and lspci is judged."
    return f"Read it yourself. The output of these is judged: {', '.join(TOOLS)}."


def _owes_output(share: Share, like_judged: Collection[Share]) -> bool:
    is_expected = share in like_judged or (share.is_empty and names_a_tool(share.file.name.name))
    return is_expected and not share.file.is_hollow and not share.is_for_errors


@dataclass
class NodeImport:
    """`jobs` are the shares whose runs of nccl-tests are judged together with other nodes'."""

    builder: ImportBuilder
    shares: Sequence[Share]
    jobs: Collection[Share] = ()
    checks: dict[Share, list[Check]] = field(default_factory=dict)  # By the file that they come from.

    @classmethod
    def of(
        cls, shares: Sequence[Share], sku: Sku | None, jobs: Collection[Share] = (), took_part: Sequence[Share] = ()
    ) -> "NodeImport":
        """`took_part` are the jobs that name this node. They are evidence, wherever they lie."""
        known = [each for each in dict.fromkeys((*shares, *took_part)) if each.tools]
        vendor = vendor_of([*shares, *took_part], sku)
        builder = ImportBuilder.blank("import", [each.file.name.name for each in known], sku, vendor)
        return cls(builder, shares, jobs, {share: [] for share in took_part})

    @property
    def record(self) -> Record:
        return self.builder.record

    def refuse(self, file: SentFile, why: object, action: str) -> None:
        message = f"{file.name.name} cannot be judged: {str(why).rstrip('.')}."
        self.builder.finding(FILE, "node", error("setup", message, action))

    def judge_output(self, output: Output) -> None:
        """Raises ParseError."""
        judge, node = TOOLS[output.tool].judge, self.record.node
        assert judge
        if output.is_too_large:
            raise ParseError(f"its output of {output.tool} is larger than {binary_size(ledger.MAX_CHARACTERS)}")
        software, before = dict(node.software), len(self.record.checks)
        judge(self.builder, output.text)
        node.software = software | node.software
        if len(self.record.checks) == before:
            raise ParseError(f"its output of {output.tool} has nothing to judge")

    def _bug_report(self, report: BugReport) -> None:
        """Raises ParseError."""
        builder, read = self.builder, []
        if report.scanner.found_a_log:
            health.kernel_log(builder, report.scanner.log)
            read.append("the kernel log")
        for output in report.outputs:
            read.append(output.tool)
            try:
                self.judge_output(output)
            except ParseError as problem:
                message = f"Its section of {output.tool} cannot be judged: {brief(str(problem)).rstrip('.')}."
                builder.finding(FILE, "node", error("setup", message, _AS_ROOT), output.tool)
        if not read:
            raise ParseError("it has no section that can be judged")
        for tool in sorted({"nvidia-smi", "the kernel log"} - set(read)):
            builder.finding(FILE, "node", not_examined(tool, f"the report has nothing from {tool}.", _AS_ROOT))
        damage = None if report.has_ended else "it lacks its last line, so it is cut off, or the script hung"
        if report.is_too_large:
            limit = binary_size(bug_report.MAX_CHARACTERS)
            damage = f"its sections besides the logs are larger than {limit}, and the rest was not read"
        whole_or_not(builder, "nvidia-bug-report.sh", damage, "The bug report is whole")
        judged, others = ", ".join(dict.fromkeys(read)), counted(report.other_sections, "other section")
        self.record.notes.append(f"Judged in the bug report: {judged}. Not judged: {others}.")

    @contextlib.contextmanager
    def _or_refused(self, file: SentFile, tool: str) -> Iterator[None]:
        try:
            yield
        except ParseError as problem:
            self.refuse(file, problem, f"Ask for the whole, unedited output of `{TOOLS[tool].command}`.")

    def _reading(self, share: Share, reading: Reading) -> None:
        for output in reading.outputs:
            if output.tool != NCCL_TESTS or share not in self.jobs:
                with self._or_refused(share.file, output.tool):
                    self.judge_output(output)
        for report in reading.reports:
            with self._or_refused(share.file, BUG_REPORT):
                self._bug_report(report)
        with self._or_refused(share.file, KERNEL_LOG):
            if reading.log:
                health.kernel_log(self.builder, reading.log)
            if reading.service:
                health.fabric_service(self.builder, reading.service)

    def _failures(self, share: Share, reading: Reading, is_explained: bool) -> None:
        """What a launcher adds to a failure that a tool's output shows is not a second one."""
        for failure in reading.failures:
            follows = failure.kind in ("ended", "exit code") and (
                is_explained or share.says_failed or share in self.jobs
            )
            if not follows:
                self.builder.finding(FAILURE, "node", _of_failure(failure, self.builder.vendor))

    def _share(self, share: Share) -> None:
        checks = self.record.checks
        first = len(checks)
        for reading in share.readings:
            before = len(checks)
            self._reading(share, reading)
            self._failures(share, reading, any(check.is_bad for check in checks))
            label = reading.source if len(share.readings) > 1 and not share.node else ""
            where = [share.file.name.name] if sum(bool(each.tools) for each in self.shares) > 1 else []
            for check in checks[before:]:
                if (where or label) and check.outcome not in ("passed", "skipped"):
                    check.message += printable(f" (From {', '.join(filter(None, (*where, label)))}.)")
        if share.not_read:
            message = f"Not judged: a part of {share.file.name.name}. {not_read.reason(share.not_read)}."
            self.builder.finding(UNKNOWN, "node", warning("setup", message, _RUN_IT))
        if share.file.damage:
            message = f"{share.file.name.name}: {share.file.damage}."
            self.builder.finding(FILE, "node", error("setup", message, "Have it sent again."))
        self.checks[share] = checks[first:]

    def judge(self) -> None:
        # The links of GPUs are judged last, since MIG turns them off.
        for share in sorted(self.shares, key=lambda each: each.shows_links):
            if share.tools or share.has_failed:
                self._share(share)

    def account(self, like_judged: Collection[Share] = ()) -> None:
        """For what was not judged. Other nodes have output in the files that are `like_judged`."""
        builder = self.builder
        missing = [share for share in self.shares if _owes_output(share, like_judged)]
        has_a_result = any(check.name != FAILURE or check.is_bad for check in self.record.checks)
        if not has_a_result:
            missing += [share for share in self.shares if share.is_empty and share not in missing]
        for said in not_judged(missing):
            builder.finding(UNKNOWN, "node", error("setup", said, _COLLECT_AGAIN))
        action = _what_is_judged(builder.vendor)
        for said in not_judged(share for share in self.shares if share not in missing):
            builder.finding(UNKNOWN, "node", (warning if has_a_result else error)("setup", said, action))
        if not has_a_result and not any(check.is_bad for check in self.record.checks):
            builder.finding(NODE, "node", error("setup", "No output of this node was found.", _COLLECT_AGAIN))

    def finish(self, hostname: str | None) -> Record:
        self.builder.expect_all_gpus()
        self.builder.name_worn_gpus()
        record = self.record
        if len(hosts := sorted({host for each in self.shares for host in each.hosts})) > 1:
            note = f"The files were taken as one node's, though they name {some(hosts)}. --hosts tells nodes apart."
            record.notes.append(printable(note))
        record.notes = list(dict.fromkeys(record.notes))
        if self.shares:
            record.notes.append(lines_not_read(self.shares))
        record.node.hostname = hostname or record.node.hostname
        record.node = cleaned(record.node)
        return record


def import_node(
    shares: Sequence[Share], sku: Sku | None, hostname: str | None, notes: Sequence[str] = ()
) -> NodeImport:
    """Where there is only this one."""
    node, tools = NodeImport.of(shares, sku), {tool for each in shares for tool in each.tools}
    if len(tools) == 1:
        node.record.plan += f" {min(tools)}"
    node.record.notes += notes
    node.judge()
    node.account()
    node.finish(hostname)
    return node


def _instead_of(tool: str, share: Share) -> str:
    """What to do with a file that was named as that tool's output, and is something else."""
    if share.tools:
        return f"It looks like the output of {share.tools[0]}. {_LEAVE_OUT_THE_TOOL}"
    if share.not_read:
        return f"{not_read.reason(share.not_read)}."
    if reason := near_miss(share.readings[0].start):
        return f"{reason}."
    return f"Ask for the whole, unedited output of `{TOOLS[tool].command}`."


def _as_that_tool(node: NodeImport, tool: str, share: Share) -> None:
    """No line proves that it is of that tool. Its reader may still make out a fragment, or say what is wrong."""
    output, before = Output(tool), len(node.record.checks)
    try:
        if not TOOLS[tool].judge:
            raise ParseError("it is empty" if share.is_empty else f"no line of it is that of `{TOOLS[tool].command}`")
        for chunk in share.file.chunks():
            output.add(chunk)
            if output.is_too_large:
                limit = binary_size(ledger.MAX_CHARACTERS)
                raise BadInput(f"{share.file.name}: larger than the limit of {limit}. Is it the right file?")
        node.judge_output(output)
    except ParseError as problem:
        node.refuse(share.file, problem, _instead_of(tool, share))
    node.checks[share] = node.record.checks[before:]


def import_file(tool: str, file: SentFile, sku: Sku | None, hostname: str | None = None) -> NodeImport:
    """It must hold the output of that tool, and is one node's."""
    if file.path.is_dir() or is_archive(file.start(512)):
        raise BadInput(f"{file.name} is a folder or an archive. {_LEAVE_OUT_THE_TOOL}")
    decompressed_bytes(file)  # It refuses what is past the limit.
    [share] = shares_of(file, stays_whole=True)
    node = NodeImport(ImportBuilder.blank(f"import {tool}", [file.name.name], sku, vendor_of([share], sku)), [share])
    if tool in share.tools or (BUG_REPORT in share.tools and tool in _IN_A_BUG_REPORT):
        node.judge()
    else:
        _as_that_tool(node, tool, share)
    node.finish(hostname)
    return node
