"""The names of the burn-in's kernels and inputs, and what its loads answer. It needs no torch."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

from pytest_gpuaccept.loads.model import Result

_FLOATS = ("fp64", "fp32", "fp16", "bf16")
_PRECISIONS = {
    "matmul": ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "fp4", "int8"),
    "attention": _FLOATS[1:],  # No fused kernel has fp64.
    "layer-norm": _FLOATS,
    "softmax": _FLOATS,
    "sum": _FLOATS,
    "vector-norm": _FLOATS,
}
KERNELS = tuple(f"{operation}.{precision}" for operation, own in _PRECISIONS.items() for precision in own)
MOVES = TRIAD, PATTERNS, COPIES = "triad", "memory-patterns", "host-copies"
"""The loads that only move data. Each has an exact answer."""
INPUTS = ("normal", "integers", "wide", "positive", "large", "sparse", "tiny", "bits")
# Without these, MKL and OpenMP may choose another order of additions, or fewer threads, from one call to the next.
REPEATABLE_ON_CPUS = (("MKL_CBWR", "AUTO"), ("MKL_DYNAMIC", "FALSE"), ("OMP_DYNAMIC", "FALSE"))


class Trial(NamedTuple):
    """One kernel on one input. These four say which result is right."""

    kernel: str  # One of KERNELS or MOVES.
    size: int  # The rows and columns of a kernel's input; the MiB of a move.
    seed: int
    inputs: str = "normal"

    @property
    def operation(self) -> str:
        return self.kernel.partition(".")[0]

    @property
    def precision(self) -> str:
        return self.kernel.partition(".")[2]

    def command(self, gpu: str | None, digest: str | None = None) -> str:
        """That repeats it on the GPU with this UUID, or on the CPU."""
        inputs = None if self.kernel in MOVES else self.inputs
        options = {"seed": self.seed, "inputs": inputs, "size": self.size, "gpu": gpu, "expect": digest}
        words = (f"--{name}={value}" for name, value in options.items() if value is not None)
        return shlex.join(["gpuaccept", "repeat", self.kernel, *words])

    def __str__(self) -> str:
        if self.kernel in MOVES:
            return f"{self.kernel} (seed {self.seed}, {self.size} MiB)"
        return f"{self.kernel} (seed {self.seed}, {self.inputs} inputs of size {self.size})"


class Burnt(Result, frozen=True):
    """One device's share of a part of a round."""

    failed: Trial | None = None  # `wrong` says how.
    digests: Mapping[Trial, str] = {}  # Of the results that repeated themselves.
    checked: Mapping[str, int] = {}  # The number of results, by kernel.
    refused: Mapping[str, str] = {}  # By kernel: why this build of torch cannot run it.
    spent_s: Mapping[str, float] = {}  # The device's time, by kind of work.
    elapsed_s: float = 0
    processors: int = 0  # A GPU's SMs. With another number, a kernel may add in another order.
    wrong_sums: int = 0  # Of the allreduce.
