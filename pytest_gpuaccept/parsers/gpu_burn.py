"""The output of gpu-burn. It calls a GPU OK unless it saw a wrong result, even if the GPU never computed."""

import re
from dataclasses import dataclass, field

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.parsers import parser
from pytest_gpuaccept.parsers.lines import unread

_PROGRESS = re.compile(r"(?<![\d.])(\d+(?:\.\d*)?)% proc'd: (.*?) errors: (.*?) temps:")
_WORK = re.compile(r"(-?\d+)(?: \((\d+|-?inf|-?nan) Gflop/s\))?")
_ERRORS = re.compile(r"(-?\d+) *(\(DIED!\)|\(WARNING!\))?")
_DEVICE = re.compile(r"GPU (\d{1,3}): (.+) \(UUID")
_FAILURE = re.compile(r"Couldn't init .*|Failure during compute.*|No clients are alive.*|No CUDA devices.*")


@dataclass
class Burned:
    """One GPU."""

    products: int = 0  # The matrix products that it finished.
    gflops: float | None = None  # At its last report.
    last_report_percent: float = 0
    wrong: bool = False
    died: bool = False
    verdict: str | None = None


@dataclass
class Burn:
    gpus: dict[int, Burned] = field(default_factory=dict)
    devices: dict[int, str] = field(default_factory=dict)  # The machine's GPUs, whether tested or not.
    has_started: bool = False
    percent: float = 0
    tested: int | None = None
    failures: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)

    @property
    def damage(self) -> str | None:
        if self.tested is None:
            return f"it stops at {self.percent:g}%, before its summary"
        if sum(bool(gpu.verdict) for gpu in self.gpus.values()) != max(self.tested, len(self.gpus)):
            return "its summary does not name every GPU"
        return unread(self.unread)

    def is_over_at(self, line: str) -> bool:
        """Whether the line is of the next run."""
        if _DEVICE.match(line):
            return bool(self.has_started or self.gpus or self.failures) or self.tested is not None
        if self.tested is not None:
            return "proc'd" in line or line.startswith("Tested ")
        progress = _PROGRESS.search(line)
        return progress is not None and float(progress[1]) < self.percent

    def progress(self, line: str) -> bool:
        if not (found := _PROGRESS.search(line)):
            return False
        work = [_WORK.fullmatch(cell.strip()) for cell in found[2].split(" - ")]
        errors = [_ERRORS.fullmatch(cell.strip()) for cell in re.split(r"(?<=[ )])- ", found[3])]
        if len(work) != len(errors) or not all(work) or not all(errors):
            return False
        self.percent = float(found[1])
        for index, (done, wrong) in enumerate(zip(filter(None, work), filter(None, errors), strict=True)):
            gpu = self.gpus.setdefault(index, Burned())
            # A process that dies reports -1 errors, which gpu-burn then counts as wrong results.
            gpu.died |= int(done[1]) < 0
            gpu.wrong |= int(wrong[1]) > 0 and not gpu.died
            if int(done[1]) > gpu.products:
                gpu.products, gpu.last_report_percent = int(done[1]), self.percent
                gpu.gflops = float(done[2]) if done[2] and done[2].isdecimal() else None
        return True


@parser("gpu-burn")
def parse_gpu_burn(output: str) -> list[Burn]:
    runs = [run := Burn()]
    for spaced in re.split(r"[\r\n]|(?<![\d.])(?=\d+\.\d% +proc'd)", output):
        line = " ".join(spaced.split())
        if run.is_over_at(line):
            runs.append(run := Burn())
        run.has_started |= line.startswith("Initialized device")
        if failure := _FAILURE.search(line):
            run.failures.append(failure[0])
        if device := _DEVICE.match(line):
            run.devices[int(device[1])] = device[2]
        elif tested := re.match(r"Tested (\d+) GPUs", line):
            run.tested = int(tested[1])
        elif verdict := re.fullmatch(r"GPU (\d{1,3}): (OK|FAULTY)", line):
            gpu = run.gpus.setdefault(int(verdict[1]), Burned())
            if gpu.verdict != "FAULTY":
                gpu.verdict = verdict[2]
        elif re.search(r"proc'd|Gflop/s\)|\(WARNING!\)|\(DIED!\)", line) and not run.progress(line):
            run.unread.append(line)
    if not (runs := [run for run in runs if run.has_started or run.gpus or run.failures or run.unread]):
        raise ParseError("it has neither the progress lines of gpu-burn nor its summary")
    return runs
