"""Judges DCGM's diagnostic. Its Fail also stands for warnings, and for faults of the image and of DCGM itself."""

import re

from msgspec.structs import replace

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.text import brief
from pytest_gpuaccept.judge.finding import Finding, error, failed, not_examined, noted, passed, skipped, warning, worst
from pytest_gpuaccept.parsers.dcgm import DcgmError, DcgmResult, DcgmRun
from pytest_gpuaccept.rules import error_messages
from pytest_gpuaccept.rules.error_messages import ITS_PART
from pytest_gpuaccept.rules.refusal import announced
from pytest_gpuaccept.rules.xid_table import UNKNOWN_XID, XIDS
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.vendors.nvidia.dcgm_figures import behind_siblings
from pytest_gpuaccept.vendors.nvidia.health import FIELD_DIAGNOSTIC, PERSISTENCE_OFF
from pytest_gpuaccept.vendors.nvidia.nvlink import FABRIC, FABRIC_MANAGER

LEVELS = {
    1: ("software",),
    2: ("memory", "pcie"),
    3: ("diagnostic", "memory_bandwidth", "targeted_stress", "targeted_power"),
    4: ("memtest", "pulse_test"),
}
OTHER = "other"
"""Stands for the tests that only some versions and installations have: eud, nvbandwidth, sm_stress ..."""
BUSY = Fault("dcgm-busy")
_WHEN_IDLE = "See with `nvidia-smi` what uses the GPUs, wait for it and for any other `dcgmi diag`, and run again."
_UNSET_VARIABLE = "Unset the variable that DCGM names."
_STOP_DESKTOP = "Stop the desktop for the most accurate figures."
_RESTART_DCGM = "DCGM itself could not do the test. Take the whole node, restart DCGM, and run again."
_AFTER_A_FAILURE = "Mend that failure, and run again. DCGM skips what follows one."
_ALL_PLUGINS = "Install all of DCGM's plugins, for this driver's version of CUDA."
_GENERIC_MODE_FROM = (4, 4, 1)
_KNOWN = {test for tests in LEVELS.values() for test in tests}
_CONFIGURATION = 5  # DCGM's severity for what a setting can fix.
_NARROW_LINK = (45, 46)  # DCGM advises another setting for these too, but the link is what is wrong.
# DCGM's advice names Fabric Manager. Without it, though, no link would be up.
_SOME_NVLINKS = re.compile(r"Only [1-9]\d* NvLinks are up", re.IGNORECASE)
_WRONG_ANSWERS = re.compile(r"memory mismatch|miscompare|faulty memory elements|unsuccessfully (written to|wrote data)")
_XID = re.compile(r"(?:Detected |error \()XID:? (\d{1,6})", re.IGNORECASE)
_XID_ERROR = 101
_XID_BY_ID = {81: 95, 131: 94}  # These have errors of their own.
# Older versions join all of a GPU's errors into one text.
_ANOTHER_ERROR = re.compile(
    rf"{_WRONG_ANSWERS.pattern}|violation|Detected (?!XID)|did not reach|exceed|remap|Error using"
)
_NOT_FOR_THIS_GPU = re.compile(
    r"skipped for this GPU|not turned on or is unsupported|ECC is not enabled|does not support the|without 2 or more"
)

_IMAGE = failed("image", "", "Fix the image as DCGM's message says.", Fault("dcgm-image"))
_SOFTWARE = failed("setup", "", error_messages.CAUSE_UNKNOWN, Fault("dcgm-software"))

# By DCGM's error id, or by its words where the output has no ids. The first that matches counts.
_CLASSES: list[tuple[set[int], str, Finding]] = [
    ({29}, r"persistence mode", PERSISTENCE_OFF),
    ({28}, r"environment(al)? variable", warning("image", "", _UNSET_VARIABLE, Fault("dcgm-environment"))),
    ({25}, r"graphics processes", warning("setup", "", _STOP_DESKTOP, Fault("shared", ITS_PART))),
    ({108, 112}, r"fabric ?manager", failed("image", "", FABRIC_MANAGER, FABRIC)),
    (
        {18, 22, 23, 24, 55, 72, 74, 124},
        r"denylist|blacklist|nouveau|\blibrary: "
        r"|open library|^(NVML|CUDA \w+) Library|permissions|enforced power limit|ownership|owned by|Operating Mode",
        _IMAGE,
    ),
    (
        {11, 20, 21, 26, 27, 32, 37, 44, 47, 49, 53, 56, 59, 67, 68, 73, 82, 89, 90, 91, 92, 93, 96, 97},
        r"internal error during|cuInit|context is destroyed|aborted (by|early)|couldn't allocate|cannot allocate"
        r"|number of devices NVML returns|cannot reliably read|bad parameter to|could not query field|No valid GPUs"
        r"|unable to (get field|generate / collect|add field watches|find a corresponding CUDA)|using DCGM API"
        r"|connect to the host engine",
        failed("setup", "", _RESTART_DCGM, Fault("dcgm-internal")),
    ),
    (
        {19, 51, 54, 64, 65, 66, 69, 77, 94, 122, 130},
        r"Error (using CUDA|calling NVML) API|API call \S+ failed|failed to create a CUDA context|no longer bound to"
        r"|Had to restore GPU state|IMEX \w+ status|retest",
        _SOFTWARE,
    ),
]
# For an id that is not above. The other categories are of hardware, of speed and of Xids.
_BY_CATEGORY: dict[int | None, Finding] = {
    3: _IMAGE,
    4: _IMAGE,
    6: _SOFTWARE,
    7: _SOFTWARE,
    8: _SOFTWARE,
    16: _SOFTWARE,
}
_EUD_FAILED = 95  # Its category is that of the program, but it is the program's verdict on the GPU.
_AREAS = {
    "thermal|temperature|throttl|clocks event": "slow",
    "nvlink": "nvlink",
    "ECC|remap|retire": "memory",
    "inforom": "inforom",
    "pcie": "pcie",
}


def tests_at(level: int) -> list[str]:
    named = [test for at, tests in LEVELS.items() if at <= level for test in tests]
    return [*named, OTHER] if level >= 3 else named


def group(test: str) -> str:
    return test if test in _KNOWN else OTHER


def _is_as_declared(problem: DcgmError, sku: Sku) -> bool:
    link = re.search(r"running at PCI link (width|generation) (\d+)", problem.text)
    declared = link and getattr(sku.declared.gpus, f"pcie_{link[1]}")
    return bool(link and declared and int(link[2]) >= declared)


def for_sku(run: DcgmRun, sku: Sku) -> DcgmRun:
    """DCGM expects the link that the GPU model can have. One that is as the SKU declares it is no error."""
    results = []
    for result in run.results:
        errors = tuple(problem for problem in result.errors if not _is_as_declared(problem, sku))
        lifted = result.errors and not errors and result.status != "skip"
        results.append(replace(result, errors=errors, status="pass" if lifted else result.status))
    return replace(run, results=tuple(results))


def _xids(problem: DcgmError, message: str, component: str) -> list[Finding]:
    """DCGM fails a test for any Xid. Each counts as it does in the kernel log."""
    numbers = [int(number) for number in _XID.findall(problem.text)]
    if problem.id in _XID_BY_ID:
        numbers.append(_XID_BY_ID[problem.id])
    findings = []
    for number in dict.fromkeys(numbers):
        code = XIDS.get(number, UNKNOWN_XID)
        said = f"{message} Xid {number}: {code.meaning}."
        if code.outcome == "passed":
            findings.append(noted(said))
        else:
            findings.append(Finding(code.outcome, said, code.cause, code.action, Fault(code.area, component)))
    return findings


def _known(problem: DcgmError, words: str) -> Finding | None:
    """What is not the hardware's fault."""
    if problem.id:
        found = next((found for ids, _, found in _CLASSES if problem.id in ids), None)
    elif problem.category and problem.category not in _BY_CATEGORY:
        return None
    else:
        found = next((found for _, pattern, found in _CLASSES if re.search(pattern, words, re.IGNORECASE)), None)
    if found or problem.id == _EUD_FAILED:
        return found
    return _BY_CATEGORY.get(problem.category)


def _classify(result: DcgmResult, problem: DcgmError, component: str) -> Finding:
    message = f"DCGM {result.title}: {brief(problem.text, 600).rstrip('.') or result.status.title()}."
    xids = _xids(problem, message, component)
    if xids and (problem.id in (_XID_ERROR, *_XID_BY_ID) or not _ANOTHER_ERROR.search(problem.text)):
        return worst(xids)
    return worst([*xids, _of_error(result, problem, message, component)])


def _of_error(result: DcgmResult, problem: DcgmError, message: str, component: str) -> Finding:
    words = problem.text or result.title
    if result.status == "skip" and _NOT_FOR_THIS_GPU.search(words):
        return skipped(message)
    if _SOME_NVLINKS.search(words):
        action = "Reboot. If it stays, have the GPU board examined."
        return failed("hardware", message, action, Fault("nvlink", component))
    if known := error_messages.recognise(words, message, component):
        return known
    if problem.busy:
        return error("setup", message, _WHEN_IDLE, BUSY)
    if known := _known(problem, words):
        if known is _SOFTWARE and result.status == "warn":
            known = replace(known, outcome="warning")
        return error_messages.from_template(known, message, component)
    if result.status == "warn":
        return warning("hardware", message, "Run the next level of DCGM.", Fault("dcgm", component))
    if problem.severity == _CONFIGURATION and problem.id not in _NARROW_LINK:
        return failed("image", message, "Fix the setting that DCGM names.", Fault("dcgm-image"))
    about = f"{words} {result.test}"
    area = next((area for pattern, area in _AREAS.items() if re.search(pattern, about, re.IGNORECASE)), "dcgm")
    action = f"Follow DCGM's advice, and run again. If it recurs: {FIELD_DIAGNOSTIC}"
    return failed("hardware", message, action, Fault(area, component))


def _with_wrong_answers(found: Finding, dcgm_says: str) -> Finding:
    return replace(found, wrong_answers=bool(_WRONG_ANSWERS.search(dcgm_says)))


def _findings(result: DcgmResult, component: str) -> list[Finding]:
    component = "node" if result.gpu is None else component
    # A Pass can carry an error, and a Fail can come without one.
    problems = result.errors or ((DcgmError(""),) if result.status in ("warn", "fail") else ())
    findings = [_with_wrong_answers(_classify(result, problem, component), problem.text) for problem in problems]
    if result.status == "skip":
        return [skipped(f"{result.title}: skipped."), *findings]
    return findings or [passed(f"{result.title}: Pass.")]


def _to_run_anyway(run: DcgmRun, test: str) -> str:
    """Generic mode is left to the operator: it also lifts the skips that NVIDIA chose for a GPU that it knows."""
    version = tuple(map(int, re.findall(r"\d{1,9}", run.version or "")))
    upgrade = "" if version >= _GENERIC_MODE_FROM else "install DCGM 4.4.1 or later, and "
    return (
        f"DCGM skips tests on a GPU that it does not know, such as a GeForce. To run this one anyway, {upgrade}use "
        f"`dcgmi diag -r {test} -j -p generic_mode=True`, and give its output to `gpuaccept import`. "
        "To do without, put `exclude: [dcgm]` in a plan file."
    )


def _why_left_out(run: DcgmRun, test: str, own: list[DcgmResult], component: str, *, skipped_it: bool) -> Finding:
    """`own` are one GPU's results of all tests. `skipped_it` is whether DCGM says so of this one."""
    before = (found for result in own for found in _findings(result, component))
    if cause := next((found for found in before if found.is_bad), None):
        return error(cause.cause or "setup", f"DCGM left out {test} after a failure.", _AFTER_A_FAILURE, cause.fault)
    if not skipped_it and any(result.test == test for result in run.results):
        return error("setup", f"DCGM has no result of {test} for this GPU, though for others.", "Run it again.")
    if reasons := [line for result in own if group(result.test) == test for line in result.info]:
        action = "Remove that reason, and run again. To do without, put `exclude: [dcgm]` in a plan file."
        return not_examined("dcgm", f"DCGM skipped {test}: {brief(reasons[0], 200)}", action, Fault("dcgm-skipped"))
    if skipped_it:
        return not_examined("dcgm", f"DCGM skipped {test}.", _to_run_anyway(run, test), Fault("dcgm-skipped"))
    return not_examined("dcgm", f"DCGM gave no result for {test}.", _ALL_PLUGINS, Fault("dcgm-skipped"))


def of_test(run: DcgmRun, test: str, gpu: int | None, component: str) -> Finding:
    """One test on one GPU, by DCGM's id. What belongs to no GPU counts for each."""
    own = [result for result in run.results if result.gpu in (gpu, None)]
    findings = [
        replace(finding, blocked=result.gpu is None and finding.is_bad)
        for result in own
        if group(result.test) == test
        for finding in _findings(result, component)
    ]
    if gpu is not None:
        findings += behind_siblings(run, [each for each in run.results if group(each.test) == test], gpu, component)
    if test == OTHER:
        return worst(findings or [skipped("DCGM ran no further test.")])
    if all(finding.outcome == "skipped" for finding in findings):
        return _why_left_out(run, test, own, component, skipped_it=bool(findings))
    merged = worst(findings)
    return passed("Pass.") if merged.outcome == "passed" and not merged.note else merged


def _without_busy(result: DcgmResult) -> DcgmResult | None:
    """What a result says besides "busy". None if that is all."""
    others = tuple(
        each for each in result.errors if not each.busy or _classify(result, each, "node").outcome == "failed"
    )
    if result.errors and not others:
        return None
    return replace(result, errors=others)


def both_tries(first: DcgmRun, second: DcgmRun) -> DcgmRun:
    """The second try lifts a "busy" of the first where it did that test. All else that either found stands."""
    done = [result for result in second.results if result.status != "skip"]
    redone = {(result.test, gpu) for result in done for gpu in (result.gpu, None)}
    kept = (_without_busy(result) if (result.test, result.gpu) in redone else result for result in first.results)
    stopped = first if first.runtime_error and not first.refused else second
    return DcgmRun(
        (*filter(None, kept), *second.results),
        second.version or first.version,
        second.driver or first.driver,
        second.device_ids or first.device_ids,
        stopped.runtime_error,
        first.damage or second.damage,
        stopped.refused,
    )


def of_run(run: DcgmRun) -> Finding:
    """Whether it ran and its output is complete, and the errors that belong to no GPU."""
    findings = [passed(f"DCGM {run.version or 'of unknown version'} ran.")]
    if run.refused:
        findings.append(error("setup", f"DCGM was busy: {brief(run.runtime_error or '')}", _WHEN_IDLE, BUSY))
    elif run.runtime_error:
        message = f"DCGM could not run: {brief(run.runtime_error)}"
        known = error_messages.recognise(message, message)
        found = known or error("setup", message, error_messages.CAUSE_UNKNOWN, Fault("dcgm-run"))
        findings.append(_with_wrong_answers(announced(found, f"dcgmi: {brief(run.runtime_error)}"), run.runtime_error))
        findings += _xids(DcgmError(run.runtime_error), "DCGM saw an Xid.", "node")
    if run.damage:
        findings.append(
            error(
                "setup", f"DCGM's output is incomplete: {run.damage}.", "Run `dcgmi diag -j` again.", Fault("dcgm-run")
            )
        )
    shared = (finding for result in run.results if result.gpu is None for finding in _findings(result, "node"))
    return worst([*findings, *(finding for finding in shared if finding.outcome not in ("passed", "skipped"))])
