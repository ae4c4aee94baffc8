"""Runs DCGM's diagnostic on the GPUs that may be loaded."""

from collections.abc import Sequence

from msgspec.structs import replace

from pytest_gpuaccept.bench import timing
from pytest_gpuaccept.bench.bench import Bench, once
from pytest_gpuaccept.bench.tools import fit_gpus, read_output, run_tool, stopped, tool_path
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.judge.finding import Finding, Stop, error, passed
from pytest_gpuaccept.parsers.dcgm import BUSY_EXIT_CODES, DcgmRun, parse_dcgm, parse_discovery
from pytest_gpuaccept.probes.tools import Command, Completed
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.rules.refusal import announced
from pytest_gpuaccept.vendors.nvidia.dcgm import OTHER, both_tries, for_sku, group, of_run

_GRACE_S = 30  # dcgmi takes up to 25 s to stop its load.
PAUSE_S = 30  # Enough for a diag that is being stopped, and for the readings of a load that has ended.


def _engine(bench: Bench) -> list[str]:
    return ["--host", bench.dcgm_host] if bench.dcgm_host else []


def _of_another_node(bench: Bench, why: str) -> Stop:
    message = f"The host engine at {bench.dcgm_host} does not answer for this node's GPUs: {why}."
    action = "Name this node's own engine. In Kubernetes, its Service needs `internalTrafficPolicy: Local`."
    return Stop(error("setup", message, action, Fault("dcgm-run")))


def _require_own_answer(bench: Bench, dcgmi: str, gpus: Sequence[Gpu], run: DcgmRun) -> None:
    """A Service may lead each connection to another node. Not every GPU has a serial, so the engine is asked again."""
    own = {gpu.status.serial for gpu in bench.present_gpus}
    if run.serials and any(own) and own.isdisjoint(run.serials):
        raise _of_another_node(bench, f"it tested the serials {some(run.serials, 3)}")
    if not (run.serials and any(own)):
        _dcgm_ids(bench, dcgmi, gpus)


def _dcgm_ids(bench: Bench, dcgmi: str, gpus: Sequence[Gpu]) -> dict[str, int]:
    """A running host engine numbers the host's GPUs, whatever this job sees. Without one, dcgmi sees what NVML does."""
    [listing] = bench.machine.probes.tools.run(Command([dcgmi, "discovery", "-l", *_engine(bench)], 60))
    if listing.cannot_start or listing.rejects_options:
        raise Stop(stopped(listing))
    by_uuid = parse_discovery(listing.stdout)
    if all(gpu.uuid in by_uuid for gpu in gpus):
        return {gpu.name: by_uuid[gpu.uuid or ""] for gpu in gpus}
    if bench.dcgm_host:
        raise _of_another_node(bench, f"it lists {some(by_uuid, 3)}" if by_uuid else listing.complaint)
    no_engine = "connect" in (listing.stdout + listing.stderr).lower()
    if by_uuid or (bench.withheld and not no_engine):
        message = "DCGM's GPU numbers could not be matched to the GPUs, so it might load the wrong ones."
        found = error("setup", message, "Restart nv-hostengine, and check `dcgmi discovery -l`.", Fault("dcgm-run"))
        raise Stop(announced(found, listing.complaint) if listing.returncode != 0 else found)
    return {gpu.name: gpu.status.index for gpu in gpus}


def _explains_its_exit_code(run: DcgmRun, done: Completed) -> Finding:
    names_an_error = run.runtime_error or any(each.errors or each.status in ("warn", "fail") for each in run.results)
    if done.returncode and not names_an_error:
        return error("setup", f"dcgmi exited with {done.returncode}, but names no error.", "Read the evidence.")
    return passed("")


def _try(bench: Bench, load: str, gpus: Sequence[Gpu], command: Command) -> tuple[DcgmRun, str]:
    done, evidence = run_tool(bench, load, gpus, [command])
    try:
        run = read_output(done, evidence, parse_dcgm, _explains_its_exit_code)
    except Stop:
        if done.returncode not in BUSY_EXIT_CODES:
            raise
        run = DcgmRun()
    if done.returncode in BUSY_EXIT_CODES:
        run = replace(run, runtime_error=run.runtime_error or done.complaint, refused=True)
    if bench.dcgm_host:
        try:
            _require_own_answer(bench, command.argv[0], gpus, run)
        except Stop as stop:
            raise Stop(stop.finding and stop.finding.citing(evidence)) from None
    return for_sku(run, bench.sku), evidence


def _tests_to_repeat(first: DcgmRun, level: int) -> str:
    """DCGM 4.5 starts nvbandwidth while its previous test still shows, and would do so in every whole run."""
    busy = {result.test for result in first.results if any(error.busy for error in result.errors)}
    left_out = any(result.status == "skip" and group(result.test) != OTHER for result in first.results)
    return "nvbandwidth" if busy == {"nvbandwidth"} and not (first.refused or left_out) else str(level)


@once
def diagnostic(bench: Bench) -> tuple[DcgmRun, dict[str, int], tuple[str, ...]]:
    """The diagnostic's results, DCGM's id of each GPU in it, and its evidence files. "Busy" gets a second try."""
    gpus = fit_gpus(bench)
    dcgmi = tool_path(bench, "dcgm", "dcgmi", "DCGM (the package datacenter-gpu-manager-4)")
    ids = _dcgm_ids(bench, dcgmi, gpus)

    def command(tests: str) -> Command:
        argv = [dcgmi, "diag", "-r", tests, "-j", "-i", ",".join(map(str, ids.values())), *_engine(bench)]
        return Command(argv, timing.DCGM_DEADLINE_S[bench.dcgm_level], grace_s=_GRACE_S)

    first, evidence = _try(bench, "dcgm", gpus, command(str(bench.dcgm_level)))
    if not first.busy:
        return first, ids, (evidence,)
    bench.machine.probes.tools.pause(PAUSE_S)
    try:
        second, more = _try(bench, "dcgm-second-try", gpus, command(_tests_to_repeat(first, bench.dcgm_level)))
    except Stop as stop:
        assert stop.finding
        second, [more] = DcgmRun(runtime_error=stop.finding.message), stop.finding.evidence
    run = both_tries(first, second)
    if not run.results:
        raise Stop(of_run(run).citing(evidence, more))
    return run, ids, (evidence, more)
