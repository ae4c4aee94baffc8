"""Takes secrets out of a record's free text. Names and figures that programs read stay as they are."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.secrets import HIDDEN, is_secret, redact, redact_bytes
from pytest_gpuaccept.core.shipped import shipped_checks
from pytest_gpuaccept.record.model import Check, Effort, Record
from pytest_gpuaccept.record.stored import UNREADABLE, decode_stored


def _fields(struct: object, names: Sequence[str], values: Sequence[str]) -> None:
    for name in names:
        if text := getattr(struct, name):
            setattr(struct, name, redact(text, values))


def scrub_check(check: Check, values: Sequence[str]) -> None:
    _fields(check, ("message", "action", "title", "explanation", "earlier_message", "repaired"), values)
    for remark in check.besides_limits or ():
        _fields(remark, ("message", "action"), values)
    check.clauses = [replace(each, found=redact(each.found, values)) for each in check.clauses]
    if check.waiver:
        _fields(check.waiver, ("reason",), values)
    for entry in check.measurements:
        _fields(entry, ("source", "not_judged_because"), values)
        entry.details = {
            k: redact(each, values) if isinstance(each, str) else each for k, each in entry.details.items()
        }


def _without_parameters(check_id: str, values: Sequence[str]) -> str:
    """A site's check may have a secret as a parameter. A shipped one has only words of ours, such as "memory"."""
    name = CheckId.parse(check_id).name
    return check_id if name in shipped_checks() else name + redact(check_id.removeprefix(name), values)


def _effort(effort: Effort, values: Sequence[str]) -> Effort:
    return replace(effort, arguments=tuple(redact(word, values) for word in effort.arguments))


def scrub(record: Record, values: Sequence[str]) -> None:
    record.effort = record.effort and _effort(record.effort, values)
    record.command = [redact(word, values) for word in record.command]
    for failure in record.owed:
        command, effort = redact(failure.terms.command, values), _effort(failure.terms.effort, values)
        failure.terms = replace(failure.terms, command=command, effort=effort)
    for check in (*record.checks, *(failure.check for failure in record.owed)):
        scrub_check(check, values)
        check.id = _without_parameters(check.id, values)
        check.consequence_of = check.consequence_of and _without_parameters(check.consequence_of, values)
        check.fault_key = check.fault_key and _without_parameters(check.fault_key, values)
    for attempt in record.attempts:
        _fields(attempt, ("repaired",), values)
        attempt.findings = [_without_parameters(check_id, values) for check_id in attempt.findings]
    for entry in record.left_out:
        entry.id, entry.by = _without_parameters(entry.id, values), redact(entry.by, values)
    _fields(record, ("unfinished", "repaired"), values)
    for sku in (record.sku, record.rejudged.sku) if record.rejudged else (record.sku,):
        _fields(sku, ("description", "source"), values)
        sku.clauses = sku.clauses and [replace(each, source=redact(each.source, values)) for each in sku.clauses]
    record.notes, record.partial = ([redact(line, values) for line in each] for each in (record.notes, record.partial))
    software = record.node.software.items()
    record.node.software = {name: HIDDEN if is_secret(name) else redact(text, values) for name, text in software}


def scrubbed_file(content: bytes, values: Sequence[str]) -> bytes:
    """A stored record stays readable, even if a secret is a word such as "passed". Without any, it keeps its bytes."""
    try:
        stored, record = decode_stored(content, Record), decode_stored(content, Record)
    except UNREADABLE:
        return redact_bytes(content, values)
    scrub(record, values)
    return content if record == stored else msgspec.json.encode(record)
