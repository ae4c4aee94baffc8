"""A fleet as one JUnit file. What passed is folded into a case for each suite; the nodes' own files have it all.

Each fault is one failure or error. Whatever else did not pass is skipped, so that no case is green for it.
"""

from xml.etree.ElementTree import Element

from pytest_gpuaccept.core.text import brief, counted
from pytest_gpuaccept.record.fleet import Fleet, FleetNode, suite_of
from pytest_gpuaccept.record.model import Check
from pytest_gpuaccept.reports import fleet_soak
from pytest_gpuaccept.reports.junit import TAGS, add_element, with_totals

MOST_BYTES = 28_000_000  # GitLab refuses 30 MB.
_BUDGETS = ((200, 2000), (24, 500), (8, 300), (3, 160), (1, 80))  # Findings of a node, and characters of each.


def _case(suite: Element, host: str, name: str) -> Element:
    """GitLab counts only the first of cases with the same name."""
    return add_element(suite, "testcase", classname=host, name=f"{host} {name}", time="0")


def _finding(suite: Element, host: str, label: str, check: Check, width: int) -> None:
    case = _case(suite, host, brief(check.id, 200))
    message = brief(f"{label} {host} {check.component} {check.part}".strip() + f": {check.message}", width)
    advice = brief(f"Cause: {check.cause}. Next: {check.action}", width) if check.cause else ""
    if check.is_bad:
        add_element(case, TAGS[check.outcome], f"{message}\n{advice}", message=message, type=check.cause or "setup")
        return
    if check.outcome in ("skipped", "waived") or check.not_examined:
        add_element(case, "skipped", message=f"{check.status.upper()}: {message}")
    if check.status != "passed":
        add_element(case, "system-out", f"{check.status.upper()}: {message}\n{advice}")


def _suites(suite: Element, host: str, node: FleetNode, most: int, width: int) -> None:
    """One with a failure or an error of its own has no case beside those."""
    at_fault = {suite_of(check.id) for check in node.findings if check.is_bad}
    names = [name for name in dict.fromkeys([*node.not_passed, *node.passed]) if name not in at_fault]
    for name in names[: 2 * most]:
        case, passed = _case(suite, host, brief(name, 200)), f"{counted(node.passed.get(name, 0), 'check')} passed."
        if why := node.not_passed.get(name):
            add_element(case, "skipped", message=brief(f"NOT PASSED: {why}.", width))
        add_element(case, "system-out", passed)


def _verdict(root: Element, whole: Element, fleet: Fleet, width: int) -> None:
    """Whatever makes the exit code other than 0 must show as a case, or a CI page would be all green."""
    verdict = Check("verdict", "fleet", "passed" if fleet.verdict == "accepted" else "skipped", message=fleet.summary)
    if fleet.exit_code and root.find(".//failure") is None and root.find(".//error") is None:
        verdict.outcome = "error"
    _finding(whole, "fleet", fleet.label, verdict, width)


def _node(root: Element, node: FleetNode, most: int, width: int) -> None:
    host = brief(node.hostname, 253)
    suite = add_element(root, "testsuite", name=f"gpuaccept {host} {node.label}".strip(), hostname=host)
    properties = add_element(suite, "properties")
    for name, value in {"verdict": node.verdict, "plan": node.plan, "sku": node.sku}.items():
        add_element(properties, "property", name=name, value=brief(value or "", 200))
    for check in node.findings[:most]:
        _finding(suite, host, node.label, check, width)
    if rest := node.findings[most:]:
        said = f"{counted(len(rest), 'more finding')}: see its certificate."
        more = Check("more findings", "node", rest[0].outcome if rest[0].is_bad else "skipped", rest[0].cause, said)
        _finding(suite, host, node.label, more, width)
    _suites(suite, host, node, most, width)


def _rendered(fleet: Fleet, most: int, width: int) -> bytes:
    root = Element("testsuites", name=f"gpuaccept fleet {fleet.label}".strip())
    whole = add_element(root, "testsuite", name=f"gpuaccept fleet {fleet.label}".strip(), timestamp=fleet.written)
    for check in fleet.checks:
        _finding(whole, "fleet", fleet.label, check, width)
    for node in fleet.nodes:
        _node(root, node, most, width)
    _verdict(root, whole, fleet, width)
    add_element(whole, "system-out", "\n".join(filter(None, [fleet.summary, fleet_soak.sentence(fleet), *fleet.notes])))
    for suite in root:
        suite.set("skipped", str(len(suite.findall("testcase/skipped"))))
    return with_totals(root, "0", " ")


def render_fleet_junit(fleet: Fleet) -> bytes:
    findings = [len(node.findings) for node in fleet.nodes]
    for most, width in _BUDGETS[:-1]:
        # A finding takes 400 bytes at the least, so some budgets need not be tried.
        hopeless = 400 * sum(min(count, most) for count in findings) > MOST_BYTES
        if not hopeless and len(content := _rendered(fleet, most, width)) <= MOST_BYTES:
            return content
    return _rendered(fleet, *_BUDGETS[-1])
