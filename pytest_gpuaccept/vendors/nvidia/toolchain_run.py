"""Builds a small CUDA program, runs it on each GPU, and profiles it."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuaccept.bench import timing
from pytest_gpuaccept.bench.bench import Bench, once, result_or_finding
from pytest_gpuaccept.bench.tools import tool_path, visible
from pytest_gpuaccept.bench.workers import outcomes_of, unfit, unread_architecture
from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.secrets import redact
from pytest_gpuaccept.core.text import some
from pytest_gpuaccept.judge.finding import Finding, Stop, failed, passed, skipped
from pytest_gpuaccept.probes import nsys
from pytest_gpuaccept.probes.tools import Command, Completed
from pytest_gpuaccept.rules.parts import Gpu
from pytest_gpuaccept.rules.refusal import announced
from pytest_gpuaccept.vendors.nvidia import toolchain

SOURCE = Path(__file__).with_name(f"{toolchain.KERNEL}.cu")


@dataclass(frozen=True)
class Build:
    toolkit: str
    programs: dict[tuple[int, int], Path]  # By compute capability.
    evidence: str


def _keep(bench: Bench, name: str, done: list[Completed]) -> str:
    text = "".join(f"$ {' '.join(each.argv)}\n{each.stdout}{each.stderr}exit code {each.returncode}\n" for each in done)
    return bench.folder.keep(name, redact(text))


@once
def _build(bench: Bench) -> Build:
    if not bench.gpus:
        raise Stop(skipped("There is no GPU."))
    if not bench.present_gpus:
        raise Stop(bench.gpus[0].absence, blocked=True)
    if not (capabilities := {gpu.status.capability for gpu in bench.present_gpus if gpu.status.capability}):
        raise Stop(unread_architecture(bench.present_gpus[0]))
    nvcc, tools = tool_path(bench, "nvcc", "nvcc", "the CUDA toolkit"), bench.machine.probes.tools
    version, listing = tools.run(Command([nvcc, "--version"]), Command([nvcc, "--list-gpu-code"]))
    programs = {each: Path(tempfile.mkdtemp(dir=bench.scratch), toolchain.KERNEL) for each in sorted(capabilities)}
    deadline_s = timing.deadline_s(bench, "toolchain.build")
    options = [[f"-arch={toolchain.architecture(each)}", "-o", str(path)] for each, path in programs.items()]
    builds = tools.run(*(Command([nvcc, "-lineinfo", *own, str(SOURCE)], deadline_s) for own in options))
    build = Build(toolchain.release(version.stdout), programs, _keep(bench, "nvcc.txt", [version, *builds]))
    for capability, done in zip(programs, builds, strict=True):
        if done.returncode != 0:
            found = toolchain.failed_build(done, build.toolkit, toolchain.architecture(capability), listing.stdout)
            raise Stop(announced(found, done.complaint).citing(build.evidence))
    return build


def built(bench: Bench) -> Finding:
    build = _build(bench)
    architectures = some(map(toolchain.architecture, build.programs))
    return passed(f"The CUDA toolkit {build.toolkit} built it for {architectures}.").citing(build.evidence)


def _program(bench: Bench, gpu: Gpu) -> str:
    assert gpu.status.capability
    return str(_build(bench).programs[gpu.status.capability])


@once
def _runs(bench: Bench) -> dict[str, Finding]:
    """For every GPU. All run at once, each in a process that sees it alone."""
    if isinstance(build := result_or_finding(_build, bench), Finding):
        raise Stop(build, blocked=True)
    findings = {
        gpu.name: found.blocking()
        for gpu in bench.gpus
        if (found := unfit(gpu) or (None if gpu.status.capability else unread_architecture(gpu)))
    }
    gpus = [gpu for gpu in bench.gpus if gpu.name not in findings]
    bench.machine.loads.close()  # In the compute mode EXCLUSIVE_PROCESS, our workers would keep it out.
    deadline_s = timing.deadline_s(bench, "toolchain.run")
    done = bench.machine.probes.tools.run(
        *(Command([_program(bench, gpu)], deadline_s, visible(bench, [gpu])) for gpu in gpus)
    )
    evidence = _keep(bench, f"{toolchain.KERNEL}.txt", done)
    answers = {gpu.name: toolchain.answer_of(each) for gpu, each in zip(gpus, done, strict=True)}
    for (name, outcome), each in zip(outcomes_of(bench, "CUDA kernel", answers).items(), done, strict=True):
        own = outcome if isinstance(outcome, Finding) else passed(f"All {outcome.details['elements']} are right.")
        findings[name] = (toolchain.cannot_run(each, build.toolkit, bench.node.driver) or own).citing(evidence)
    return findings


def kernel(bench: Bench, gpu: Gpu) -> Finding:
    return _runs(bench)[gpu.name]


def profiled(bench: Bench) -> Finding:
    """On the first GPU that runs the program without nsys, so that what fails here is the profiler."""
    if not bench.gpus:
        raise Stop(skipped("There is no GPU."))
    path, runs = tool_path(bench, "nsys", "nsys", nsys.PACKAGE), _runs(bench)
    if not (gpu := next((gpu for gpu in bench.gpus if runs[gpu.name].outcome == "passed"), None)):
        raise Stop(runs[bench.gpus[0].name], blocked=True)
    profiler = nsys.Nsys(path, bench.machine.probes.tools, timing.deadline_s(bench, "toolchain.profile"))
    base = Path(tempfile.mkdtemp(dir=bench.scratch), "profile")  # Not evidence: a report holds the environment.
    command = Command(profiler.profile(base, [_program(bench, gpu)]), profiler.deadline_s, visible(bench, [gpu]))
    [done] = profiler.tools.run(command)
    evidence = _keep(bench, "nsys.txt", [done])
    try:
        if done.returncode != 0:
            raise nsys.NoProfile(done.complaint)
        kernels = profiler.summary(profiler.report(base), nsys.KERNELS)
        if not (ours := [each for each in kernels if toolchain.KERNEL in each.name]):
            raise nsys.NoProfile(
                "its report does not show the kernel, as when nsys is older than the driver or the GPU"
            )
    except nsys.NoProfile as problem:
        message = f"nsys cannot profile a program that runs without it: {str(problem).rstrip('.')}."
        action = f"Read `nsys status -e`, and install a current {nsys.PACKAGE}."
        return announced(failed("image", message, action, Fault("tool", detail="nsys")), str(problem)).citing(evidence)
    return passed(f"On {gpu.name} it saw the kernel run for {ours[0].total_ns / 1e3:.1f} us.").citing(evidence)
