"""What the page to sign shows beside the contract's table, for a node and for a fleet."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytest_gpuaccept.core.text import brief, counted, some
from pytest_gpuaccept.judge.measurement import misses
from pytest_gpuaccept.record.contract import Clause, ClauseResult, Contract
from pytest_gpuaccept.record.model import Check, Waived
from pytest_gpuaccept.reports.plain_names import plain_name
from pytest_gpuaccept.spec.hosts import fold

_ORDER = ("not met", "warning", "waived", "not measured")


class Grant(NamedTuple):
    """One waiver, with all that it covers."""

    terms: Waived
    checks: str
    hosts: str
    found: str


def title(clause: Clause) -> str:
    name = plain_name(clause.key)
    return f"{name}, {clause.nodes[0]} to {clause.nodes[1]} nodes" if clause.nodes else name


def sections(contract: Contract) -> list[tuple[str, list[ClauseResult]]]:
    """The rows under their headings, of which the first is empty. What was not met leads, worst first."""
    unmet = sorted((row for row in contract.results if row.state != "met"), key=lambda row: _ORDER.index(row.state))
    met = [row for row in contract.results if row.state == "met"]
    shipped = "Limits that come with gpuaccept" + ("" if contract.lists_inventory else ", or from the SKU")
    found = [
        ("", unmet),
        ("What the SKU asks for" if unmet else "", [row for row in met if not row.clause.shipped]),
        (shipped, [row for row in met if row.clause.shipped]),
    ]
    return [(heading, rows) for heading, rows in found if rows]


def is_to_be_signed(contracts: Sequence[Contract], signer: str | None) -> bool:
    """Nobody signs for a rented machine that is held to what comes with the package."""
    return bool(signer) or any(contract.is_own for contract in contracts)


def required(clause: Clause) -> str:
    """A list with an entry for each part would fill the sheet."""
    is_long_list = clause.required.count(",") > 3 and len(clause.required) > 30
    return "as listed in the SKU" if is_long_list else brief(clause.required, 140)


def tally(contracts: Sequence[Contract]) -> str:
    """Such as "24 met, 1 waived"."""
    states = Counter(result.state for contract in contracts for result in contract.results)
    counts = {state: states[state] for state in ("not met", "not measured", "waived", "met")}
    parts = [f"{count} {state}" for state, count in counts.items() if count]
    return ", ".join([*parts, f"{states['warning']} with a warning"] if states["warning"] else parts)


def _found(check: Check) -> str:
    missed = [f"{entry.metric} {entry}" for entry in check.measurements if any(misses(entry))]
    return ", ".join(missed) or check.message


def grants(findings: Iterable[tuple[str, Check]]) -> list[Grant]:
    """From checks, each with its host."""
    covered = defaultdict(list)
    for host, check in findings:
        if terms := check.waiver:
            key = terms.origin, terms.reason, terms.approver, terms.expires, terms.min, terms.max
            covered[key].append((host, check, terms))
    return [
        Grant(
            own[0][2],
            some(dict.fromkeys(check.id for _, check, _ in own), 4),
            fold({host for host, *_ in own}),
            brief(some(dict.fromkeys(_found(check) for _, check, _ in own), 2), 200),
        )
        for own in covered.values()
    ]


def with_waivers(granted: Sequence[Grant]) -> str:
    return f"with {counted(len(granted), 'waiver')}" if granted else ""
