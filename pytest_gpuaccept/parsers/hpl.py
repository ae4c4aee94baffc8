"""HPL: netlib's and NVIDIA's, and NVIDIA's HPL-MxP."""

import re
from dataclasses import dataclass, field

from msgspec import Struct

from pytest_gpuaccept.core.errors import ParseError
from pytest_gpuaccept.parsers import NUMBER, first, parser
from pytest_gpuaccept.parsers.lines import unread, without_prefixes

RESIDUAL_LIMIT = 16.0
_ROW = re.compile(
    rf"^[ \t]*W[RC]\w*[ \t]+(\d+)[ \t]+(\d+)[ \t]+([1-9]\d*)[ \t]+([1-9]\d*)[ \t]+({NUMBER})[ \t]+({NUMBER})",
    re.MULTILINE,
)
_RESIDUAL = re.compile(r"^[ \t]*\|\|Ax-b\|\|.*=[ \t]*([^\s=]+) \.+ (PASSED|FAILED)", re.MULTILINE)
_LIKE_A_ROW = re.compile(r"^.*\bW[RC]\d\w*[ \t]+\d.*", re.MULTILINE)
_SIGN = re.compile(r"HPLinpack|HPL-NVIDIA|HPL-MxP-NVIDIA|HPL ERROR|\|\|Ax-b\|\|")
_MXP_BANNER = re.compile(r"\* HPL[ -](?:MxP|AI) Result +\*")
_MXP_SIZE = re.compile(r"N = (\d+), NB = (\d+), NPROW = ([1-9]\d*), NPCOL = ([1-9]\d*)")


class HplRun(Struct, frozen=True):
    n: int
    nb: int
    p: int
    q: int
    seconds: float
    gflops: float
    residual: float | None
    passed: bool | None
    mixed_precision: bool = False  # Its rate is many times HPL's, and no limit of HPL applies.


class Hpl(Struct, frozen=True):
    runs: tuple[HplRun, ...]
    on_gpus: bool
    failed_runs: int  # By the closing summary.
    damage: str | None


def _residual(output: str) -> tuple[float | None, bool | None]:
    checks = [(float(value), word) for value, word in _RESIDUAL.findall(output)]
    if not checks:
        return None, None
    # The input file sets HPL's own threshold, so its PASSED alone is not believed.
    return checks[0][0], all(word == "PASSED" and value < RESIDUAL_LIMIT for value, word in checks)


def _run(row: re.Match[str], after: str) -> HplRun:
    n, nb, p, q = map(int, row.groups()[:4])
    return HplRun(n, nb, p, q, float(row[5]), float(row[6]), *_residual(after))


def _mxp(blocks: list[str]) -> Hpl:
    runs, failed, damage = [], 0, None if blocks else "it holds no result: it is cut off, or HPL-MxP did not start"
    for block in blocks:
        residual, passed = _residual(block)
        failed += passed is False
        size, gflops = _MXP_SIZE.search(block), first(rf"^[ \t]*GFLOPS = ({NUMBER}),", block)
        if size and gflops:
            n, nb, p, q = map(int, size.groups())
            runs.append(HplRun(n, nb, p, q, 0.0, float(gflops), residual, passed, mixed_precision=True))
        if not size or not gflops or passed is None:
            damage = "a result of HPL-MxP lacks its rate or its residual check: it is cut off or damaged"
    return Hpl(tuple(runs), True, failed, damage)


@dataclass
class _Start:
    """The lines of one start of HPL."""

    lines: list[str] = field(default_factory=list)
    awaits_banner: bool = False  # NVIDIA's HPL and hpcc print netlib's banner after their own.
    is_classic: bool = False
    mxp_banners: int = 0
    has_ended: bool = False

    def is_over_at(self, line: str) -> bool:
        if "HPL-MxP-NVIDIA" in line:
            return True
        if re.search(r"HPL-NVIDIA \d", line):
            return not self.lines or "HPLinpack" not in self.lines[-1]
        if re.search(r"HPLinpack \d", line):
            return not self.awaits_banner
        if _MXP_BANNER.search(line):
            return self.is_classic or self.mxp_banners == 2
        return self.has_ended and bool(_ROW.match(line))

    def add(self, line: str) -> None:
        self.lines.append(line)
        if re.search(r"HPL-NVIDIA \d|Begin of HPL section", line):
            self.awaits_banner = self.is_classic = True
        elif "HPLinpack" in line or _ROW.match(line):
            self.awaits_banner, self.is_classic = False, True
        self.mxp_banners += bool(_MXP_BANNER.search(line))
        self.has_ended |= "End of Tests" in line


@parser("HPL")
def hpl_starts(output: str) -> list[str]:
    """The output of each start of the program. One start may make several runs."""
    starts = [_Start()]
    for line in filter(str.strip, without_prefixes(output).splitlines()):
        if starts[-1].is_over_at(line):
            starts.append(_Start())
        starts[-1].add(line)
    before, *others = ("\n".join(start.lines) + "\n" for start in starts)
    is_output = _SIGN.search(before) or _ROW.search(before) or starts[0].mxp_banners
    return [before, *others] if is_output or not others else others


@parser("HPL")
def parse_hpl(output: str) -> Hpl:
    # The same banner opens and closes a result of HPL-MxP.
    pieces = _MXP_BANNER.split(without_prefixes(output))
    blocks, rest = pieces[1::2], "".join(pieces[::2])
    if not blocks and "HPL-MxP-NVIDIA" not in rest:
        return _classic(rest)
    mxp = _mxp(blocks + [""] * (rest.count("HPL-MxP-NVIDIA") - len(blocks)))
    if not _ROW.search(rest) and not _RESIDUAL.search(rest):
        return mxp
    other = _classic(rest)
    return Hpl(other.runs + mxp.runs, other.on_gpus, other.failed_runs + mxp.failed_runs, other.damage or mxp.damage)


def _classic(output: str) -> Hpl:
    rows = list(_ROW.finditer(output))
    if not rows and not _SIGN.search(output):
        raise ParseError("not the output of HPL. We read all that `xhpl`, `hpl.sh` or `hpl-mxp.sh` prints")
    ends = [row.start() for row in rows[1:]] + [len(output)]
    runs = tuple(_run(row, output[row.end() : end]) for row, end in zip(rows, ends, strict=False))

    def total(pattern: str) -> int:
        return sum(map(int, re.findall(pattern, output)))

    starts = output.count("HPLinpack 2") - output.count("Begin of HPL section")  # hpcc prints HPL's banner twice.
    damage = None
    if strange := [line for line in _LIKE_A_ROW.findall(output) if not _ROW.match(line)]:
        damage = unread(strange)
    elif not runs:
        damage = first(r"^([^>\n]*>>>.*<<<)", output) or "it holds no result: it is cut off, or HPL did not start"
    elif any(run.passed is None for run in runs):
        damage = "a run has no residual check: it is cut off, or checking was turned off"
    elif total(r"\b(\d+) tests skipped"):
        damage = "HPL skipped a run because of illegal input"
    elif "End of Tests" not in output or total(r"Finished +(\d+) tests with") != len(runs):
        damage = "it is cut off: the closing summary is missing, or counts other runs"
    elif starts > output.count("End of Tests"):
        damage = "it is cut off: a later start of HPL has no result"
    failed = total(r"\b(\d+) tests completed and failed") or int(_residual(output)[1] is False)
    return Hpl(runs, "HPL-NVIDIA" in output, failed, damage)
