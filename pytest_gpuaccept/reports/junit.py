"""JUnit XML that Jenkins' schema accepts: properties on the suite, none on a case."""

from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from msgspec.structs import asdict

from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.reports import rerun, wording
from pytest_gpuaccept.spec.wear import GPU_TEMPERATURE

TAGS = {"failed": "failure", "error": "error", "skipped": "skipped"}


def add_element(parent: Element, tag: str, text: str = "", /, **attributes: object) -> Element:
    element = SubElement(parent, tag, {key: printable(str(value)) for key, value in attributes.items()})
    element.text = printable(text) or None
    return element


def with_totals(root: Element, time: str, indent: str) -> bytes:
    """The file, with the counts of cases on the root and on each suite."""
    paths = {"tests": ".//testcase", "failures": ".//failure", "errors": ".//error"}
    for element in (root, *root):
        element.attrib |= {key: str(len(element.findall(path))) for key, path in paths.items()} | {"time": time}
    ElementTree.indent(root, indent)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _properties(record: Record) -> Iterator[tuple[str, object]]:
    node = record.node
    yield from {
        "verdict": record.verdict,
        "summary": record.summary,
        "causes": ",".join(record.causes),
        "simulated": str(record.simulated).lower(),
        "imported": str(record.imported).lower(),
        "hostname": node.hostname,
        "plan": record.plan,
        "sku": record.sku.name,
        "sku.sha256": record.sku.sha256,
        "version": record.version,
    }.items()
    yield from ((f"software.{name}", version) for name, version in node.software.items())
    for part in map(asdict, (*node.gpus, *node.nics)):
        yield from ((f"{part['name']}.{key}", value) for key, value in part.items() if key != "name")
    for check, entry in record.measurements:
        if entry.metric == GPU_TEMPERATURE:
            continue
        for key in ("value", "unit", "min", "max", "warn"):
            yield f"{check.id}.{entry.metric}.{key}", getattr(entry, key)


def _case(suite: Element, record: Record, check: Check) -> None:
    case = add_element(suite, "testcase", classname=record.node.hostname, name=check.id, time=f"{check.duration_s:.3f}")
    part = f"{check.component} ({check.part})" if check.part else check.component
    message = f"{record.label} {record.node.hostname} {part}: {check.message}".strip()
    lines = [message, *(f"{entry.metric}: {entry}; {wording.limits(entry)}" for entry in check.performance)]
    if check.consequence_of:
        lines.append(f"A consequence of {check.consequence_of}.")
    if check.cause:
        lines.append(wording.waiver(check) or f"Cause: {check.cause}. Next: {check.action}")
    if check.carried_from:
        lines.append(f"Carried forward from the run of {check.carried_from}.")
    if check.repaired:
        lines += [f"Repair: {check.repaired}", f"Before it: {check.earlier_message}"]
    if check.is_bad and (again := rerun.command(record, [check])):
        lines.append(f"Run again: {again}")
    if check.outcome in TAGS:
        text = "\n".join(lines) if check.is_bad else ""
        add_element(case, TAGS[check.outcome], text, message=message, type=check.cause or check.outcome)
    elif check.status != "passed" or check.performance or check.carried_from:
        add_element(case, "system-out", f"{check.status.upper()}: " + "\n".join(lines))


def render_junit(record: Record) -> bytes:
    root = Element("testsuites", name=f"gpuaccept {record.label}".strip())
    name = f"gpuaccept {record.node.hostname} {record.label}".strip()
    suite = add_element(root, "testsuite", name=name, hostname=record.node.hostname, timestamp=record.started)
    properties = add_element(suite, "properties")
    for key, value in _properties(record):
        if value is not None:
            add_element(properties, "property", name=key, value=value)
    for check in record.checks:
        _case(suite, record, check)
    # Whatever makes the exit code other than 0 must show as a case, or a CI page would be all green.
    if record.unfinished or (record.exit_code and not any(check.is_bad for check in record.checks)):
        message = " ".join(wording.remarks(record))
        _case(suite, record, Check("run.complete[node]", "node", "error", "setup", message, "Run the whole plan."))
    add_element(suite, "system-out", "\n".join([record.summary, *wording.remarks(record), *wording.coverage(record)]))
    suite.set("skipped", str(len(suite.findall("testcase/skipped"))))
    return with_totals(root, f"{record.duration_s:.3f}", "  ")
