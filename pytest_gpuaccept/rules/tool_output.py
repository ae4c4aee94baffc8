"""Whether a benchmark's output is complete and its answers right. Speed is judged apart, against limits."""

from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import binary_size, brief, counted, some
from pytest_gpuaccept.judge.finding import Finding, error, failed, passed, skipped, warning, wrong_answers
from pytest_gpuaccept.parsers.copies import BandwidthTest, Nvbandwidth
from pytest_gpuaccept.parsers.hpl import Hpl
from pytest_gpuaccept.parsers.nccl import NcclTest
from pytest_gpuaccept.parsers.nccl_collective import HYPERCUBE
from pytest_gpuaccept.parsers.perftest import Perftest
from pytest_gpuaccept.parsers.stream import StreamRun
from pytest_gpuaccept.record.model import SEVERITY
from pytest_gpuaccept.rules import error_messages
from pytest_gpuaccept.rules.error_messages import FIELD_DIAGNOSTIC

_MEMORY_REFUSED = (4, 10, 11)  # Local protection, remote access and remote operation errors: the link itself worked.
_ENDS_DISAGREE = (1, 2, 9, 13)  # A wrong length or operation, an invalid request, or a receiver that was not ready.
_REMOTE_ACCESS, _RETRIES_EXCEEDED, _FATAL = 10, 12, 19
_SAME_OPTIONS = "Give both ends the same version of perftest and the same options."
_OWN_LIMIT = "Check that the limit given to the tool fits this node. If so, run `pytest --gpuaccept` to find the part."


def not_whole(tool: str, damage: str) -> Finding:
    return error("setup", f"The output of {tool} is incomplete: {damage}.", "Run it again, and keep all of its output.")


def aborted(tool: str, said: str) -> Finding:
    message = f"{tool} stopped: {brief(said, 550)}"
    found = error_messages.recognise(said, message) or error("setup", message, error_messages.CAUSE_UNKNOWN)
    return replace(found, no_result=True)


def _wrong_results(test: NcclTest) -> Finding | None:
    wrong_sizes = [binary_size(row.size_bytes) for row in test.rows if row.wrong]
    if not wrong_sizes and not test.out_of_bounds:
        return None
    if test.collective == HYPERCUBE:
        message = "hypercube_perf reports wrong values. It does so on healthy nodes too, so that shows nothing."
        return warning("setup", message, "Leave hypercube_perf out. all_gather_perf checks the same links.")
    message = f"{test.collective} gave wrong results" + (f" at {some(wrong_sizes)}." if wrong_sizes else ".")
    action = "Run it on each node alone, then on pairs, to find the GPU or link that changes data."
    return wrong_answers(message, action, Fault("answers", "nccl-tests"))


def _nccl_aborts(test: NcclTest) -> list[Finding]:
    """One for each known cause, since a log may hold the last words of several runs."""
    said = error_messages.telling_warning(test.warnings)
    is_known = said and error_messages.recognise(said, "")
    if not test.failures and not (test.damage and said and (is_known or not test.rows)):
        return []
    first = " ".join(filter(None, (*test.failures[:1], said)))
    by_cause: dict[Finding, str] = {}
    for words in dict.fromkeys((first, *test.failures, *filter(error_messages.ends_a_job, test.warnings))):
        if cause := error_messages.recognise(words, ""):
            by_cause.setdefault(cause, words)
    return [aborted("nccl-tests", words) for words in by_cause.values() or [first]]


def nccl_findings(test: NcclTest) -> list[Finding]:
    """All that is wrong with the run but its speed, the worst first. Or else its pass."""
    wrong = _wrong_results(test)
    found = [*filter(None, [wrong]), *(_nccl_aborts(test) or [_nccl_ending(test)])]
    if wrong:
        found = [each for each in found if each is wrong or each.is_bad]
    return sorted(found, key=lambda each: -SEVERITY[each.outcome])


def nccl_test(test: NcclTest) -> Finding:
    return nccl_findings(test)[0]


def _nccl_ending(test: NcclTest) -> Finding:
    said = error_messages.telling_warning(test.warnings)
    if test.skipped:
        return skipped("hypercube_perf skipped itself, because the number of ranks is not a power of two.")
    if test.below_own_minimum:
        message = f"nccl-tests says FAILED: its average of {test.average_busbw} GB/s is below NCCL_TESTS_MIN_BW."
        return failed("hardware", message, _OWN_LIMIT)
    if test.damage:
        return not_whole("nccl-tests", test.damage)
    if said and "Got completion" in said:
        return warning("setup", f"It ended well, but a transfer failed: {said}", error_messages.CAUSE_UNKNOWN)
    if not test.ranks:
        message = "The number of ranks is unknown, because the output does not list them all. The rows were read."
        if ranks := test.ranks_by_rates:
            message = f"The output lists no ranks. Its rates are those of {ranks}, on unknown GPUs and hosts."
        return warning("setup", message, "Ask for the whole output, from its first line.")
    if test.ranks < 2:
        action = "Give it several GPUs (-g). Under mpirun, it must be built with MPI=1 against that very MPI."
        return error("setup", "It ran on one rank, so no link was measured.", action)
    where = f"{counted(test.ranks, 'rank')} on {counted(len(test.hosts), 'host')}"
    if test.groups > 1:
        where = f"{test.groups} groups of {where}"
    if all(row.wrong is None for row in test.rows):
        return warning("setup", f"{where}; the results were not checked.", "Run it again with -c 1.")
    return passed(f"{where}; the results are right.")


def nvbandwidth(run: Nvbandwidth) -> Finding:
    if run.mismatch:
        action = f"Find the GPU with the standard plan. {FIELD_DIAGNOSTIC}"
        return wrong_answers(f"Data changed in a copy: {run.mismatch}.", action, Fault("answers", "nvbandwidth"))
    if run.error:
        return aborted("nvbandwidth", run.error)
    if broken := next((case for case in run.testcases if case.problem), None):
        return not_whole("nvbandwidth", f"in {broken.name}, {broken.problem}")
    if all(case.waived for case in run.testcases):
        return error(
            "setup",
            "nvbandwidth waived every test, so nothing was measured.",
            "Choose tests that this machine can run.",
        )
    return passed(f"{counted(sum(not case.waived for case in run.testcases), 'test')} ran.")


def bandwidth_test(run: BandwidthTest) -> Finding:
    if run.error:
        return aborted("bandwidthTest", run.error)
    if run.passed is False:
        return failed(
            "setup", "bandwidthTest says Result = FAIL, without saying why.", "Run the standard plan on that node."
        )
    if run.damage:
        return not_whole("bandwidthTest", run.damage)
    if run.passed is None or not run.transfers:
        return not_whole("bandwidthTest", "it is cut off before its figures or its result")
    return passed("Result = PASS.")


def stream(run: StreamRun) -> Finding:
    if run.validated is False:
        action = "Run a memory test, and read the EDAC counters."
        return wrong_answers("STREAM's results failed its validation.", action, Fault("answers", "stream"))
    if run.damage:
        return not_whole("STREAM", run.damage)
    return passed("The solution validates." if run.validated else "This STREAM does not validate its results.")


def hpl(output: Hpl) -> Finding:
    if (wrong := [run for run in output.runs if run.passed is False]) or output.failed_runs:
        residual = f" (residual {wrong[0].residual:.3g}, limit 16)" if wrong else ""
        message = f"{counted(max(len(wrong), output.failed_runs), 'run')} failed HPL's residual test{residual}."
        action = "Run the full plan to find the part. If all of it passes, suspect this build of HPL or its BLAS."
        return wrong_answers(message, action, Fault("answers", "hpl"))
    if output.damage:
        return not_whole("HPL", output.damage)
    return passed(f"{counted(len(output.runs), 'run')} passed the residual test.")


def failed_transfer(run: Perftest) -> Finding:
    """Whose fault a completion with an error is, by its status."""
    message = f"An RDMA transfer failed: {brief(run.error or '', 200).rstrip('.')}."
    sizes = {size for size, _ in run.rows}
    if run.status == _REMOTE_ACCESS and len(sizes) > 1:  # The smaller messages of this sweep did reach that memory.
        reason = f"It worked up to {binary_size(max(sizes))}, so the other end was started with a smaller size."
        return replace(error("setup", f"{message} {reason}", f"{_SAME_OPTIONS} Both need -a."), no_result=True)
    if run.status in _MEMORY_REFUSED:
        memory = "the GPU's memory" if run.gpu_memory else "the memory at one of the ends"
        return failed(
            "image", f"{message} The NIC may not reach {memory}.", error_messages.GPUDIRECT, Fault("gpudirect")
        )
    if run.status in _ENDS_DISAGREE:
        return failed("setup", message, _SAME_OPTIONS)
    if run.status == _RETRIES_EXCEEDED and run.over_ethernet:
        used = "" if run.gid_index is None else f" This end used GID index {run.gid_index}."
        action = f"Give both ends the index of a RoCE v2 GID (-x; `show_gids` lists them). {error_messages.NO_ANSWER}"
        return failed("setup", f"{message} On RoCE, that mostly means that the ends' GIDs do not match.{used}", action)
    if run.status == _RETRIES_EXCEEDED:
        action = (
            "If the other end was still running, and is in the same partition, read both ports' error counters. "
            "Where they rise, have the cable cleaned, reseated or replaced."
        )
        return failed("hardware", f"{message} The other end stopped answering.", action, Fault("link", run.device))
    if run.status == _FATAL:
        return failed(
            "hardware", message, "Read the NIC's lines in the kernel log, and reboot.", Fault("link", run.device)
        )
    return failed("setup", message, error_messages.CAUSE_UNKNOWN)


def perftest(run: Perftest) -> Finding:
    if run.transfer_failed:
        return failed_transfer(run)
    if run.below_own_limit:
        return failed("hardware", f"perftest says: {run.below_own_limit}.", _OWN_LIMIT, Fault("link", run.device))
    if run.damage:
        return aborted("perftest", run.error) if run.error else not_whole("perftest", run.damage)
    if run.error:
        message = f"The table is whole, but perftest also says: {brief(run.error)}"
        return warning("setup", message, error_messages.CAUSE_UNKNOWN)
    if run.device == "unknown":
        return warning("setup", "The output does not say which NIC was measured.", "Ask for it with its heading.")
    return passed(f"RDMA {run.operation}.")
