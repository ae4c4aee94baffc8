"""Checks a folder of results: its seal, its verdict, and what else the user demands of it."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.text import brief, counted, some
from pytest_gpuaccept.fleet.assessment.assess import ReportOptions, assess
from pytest_gpuaccept.judge.waivers import granted, has_expired, today
from pytest_gpuaccept.record import signature
from pytest_gpuaccept.record.fleet import FLEET, Fleet, FleetNode, read_fleet
from pytest_gpuaccept.record.folder import EARLIER, PLAN_FILE, RESULT, SEAL_FILES, SIGNATURE, SKU_FILE, SUMS
from pytest_gpuaccept.record.model import Check, Record, SkuIdentity, read_record
from pytest_gpuaccept.record.plain_files import is_within
from pytest_gpuaccept.record.seal import Inspection, inspect, sha256_of
from pytest_gpuaccept.record.upgrade import is_before
from pytest_gpuaccept.record.verdict import still_standing
from pytest_gpuaccept.reports import wording
from pytest_gpuaccept.results import demands
from pytest_gpuaccept.results.folders import is_fleet, node_record_file
from pytest_gpuaccept.runs.node import as_it_stands
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.sku import EDITION

_OF_RELEASE_0_1 = "not shown: release 0.1 kept that only in the folder of the fleet run, if the node was in one"
_HASHES_ALONE = "Hashes alone do not prove who made it: whoever can change the files can seal them again."


@dataclass
class Verification:
    folder: Path
    seal: Inspection
    wanted: list[demands.Demand]
    here: Node | None  # This machine, if it must be the one that was certified.
    sections: dict[str, list[str]] = field(default_factory=dict)  # What the folder holds, by heading.
    problems: list[str] = field(default_factory=list)  # Of the seal and the demands.
    unfit: list[str] = field(default_factory=list)  # Of the verdict. They do not keep it from being judged again.

    def of_seal(self, signers: Path | None) -> None:
        seal, name = self.seal, None
        self.problems += (f"the seal is broken: {problem}" if seal.sums else problem for problem in seal.problems)
        state = f"whole: {counted(len(seal.sums), 'file')}, none changed, added or removed"
        if seal.problems:
            state = "BROKEN" if (self.folder / SUMS).exists() else "NONE"
        allowed = signers and signature.allowed_signers(signers)
        if allowed and seal.signer:
            name = signature.signer_among(allowed, (self.folder / SUMS).read_bytes(), self.folder / SIGNATURE)
        if not seal.signer:
            signed = ["NOT VALID" if (self.folder / SIGNATURE).exists() else "not signed", _HASHES_ALONE]
        elif name:
            signed = [f"signed by {name}, {seal.signer}"]
        else:
            signed = [
                f"signed with the key {seal.signer}",
                "Anybody can sign. --require-signer says whose key it must be.",
            ]
        self.sections |= {"Seal": [state], "Signature": signed}
        if allowed and not name:
            self.problems.append(f"it is not signed by a key in {signers}")

    def unmet(self, record: Record, folder: Path) -> Iterator[str]:
        yield from filter(None, (demand(record, folder) for demand in self.wanted))

    def of_run(self, record: Record) -> None:
        self.sections |= {
            "Verdict": [
                record.summary,
                *wording.remarks(record),
                *(f"{c.message} {c.action}" for c in record.checks if c.asks_for_a_run),
            ],
            "Fabric": [_OF_RELEASE_0_1] if is_before(record.version, 0, 2) and not record.imported else [],
            "Plan": [f"{record.plan_title} (strict)" if record.strict else record.plan_title],
            "SKU": [f"{record.sku.name}, SHA-256 {record.sku.sha256 or 'none'}"],
            "Limits": _older_limits([record.sku]),
            "Measured": [record.measured_since],
            "Waivers": [f"{check.id}: {wording.waiver(check)}" for check in record.checks if check.waiver],
        }
        self.problems += self.unmet(record, self.folder)
        self.unfit += _unfit(record)
        self.unfit += _still_stands(record)
        if self.here:
            self.problems += demands.other_parts(record, self.here)

    def _record_of(self, node: FleetNode) -> Record | str:
        """Or what is wrong with it. A record outside the folder is bound to the seal by its digest in fleet.json."""
        name = os.path.normpath(node.record or "")
        try:
            record = read_record(file := node_record_file(self.folder, name))
            if (self.seal.sums.get(name) or sha256_of(file)) != node.record_sha256:
                return "its record is not the one that the report was made from"
            return record
        except (OSError, ValueError):
            return f"its record cannot be read where {FLEET} says it is"
        except BadInput as error:
            return str(error)

    def _inner_seals(self, nodes: Iterable[FleetNode]) -> Iterator[tuple[str, str]]:
        """A node's files may have been changed before the fleet was sealed."""
        homes = {os.path.dirname(os.path.normpath(node.record)): node.hostname for node in nodes if node.record}  # noqa: PTH120
        below: dict[str, dict[str, str]] = defaultdict(dict)
        for name, digest in self.seal.sums.items():
            home = name
            while home := home.rpartition("/")[0]:
                if home in homes:
                    below[home][name[len(home) + 1 :]] = digest
        for home, host in homes.items():
            can_be_read = home.startswith("../") or is_within(self.folder, home)
            if home and can_be_read and os.path.lexists(self.folder / home / SUMS):
                problems = inspect(self.folder / home, below.get(home)).problems
                yield from ((host, f"its own seal is broken: {problem}") for problem in problems)

    def _of_fleets_verdict(self, fleet: Fleet) -> None:
        self.unfit += _unfit(fleet)
        self.unfit += _by_reason((host, _earlier_failure(check)) for host, check in fleet.earlier_failures)
        self.unfit += _by_reason((node.hostname, why) for node in fleet.nodes for why in _lapsed(node.findings))
        self.unfit += _by_reason((node.hostname, "it has no record") for node in fleet.nodes if not node.record_sha256)
        if fleet.verdict == "accepted" and is_before(fleet.version, 0, 3) and not self.seal.problems:
            self.unfit += _by_reason(_unsettled(self.folder, fleet))

    def _of_records(self, nodes: list[FleetNode]) -> list[SkuIdentity]:
        """Returns the SKUs of those that could be read."""
        wrong, is_here, skus = [*self._inner_seals(nodes)], False, []
        for node in (node for node in nodes if node.record_sha256):
            record = self._record_of(node)
            if isinstance(record, str):
                wrong.append((node.hostname, record))
                continue
            home = (self.folder / (node.record or "")).parent
            wrong += ((node.hostname, why) for why in self.unmet(record, home))
            skus.append(record.sku)
            if self.here and not is_here:
                is_here = not any(demands.other_parts(record, self.here))
        self.problems += _by_reason(wrong)
        if self.here and not is_here:
            self.problems.append("no node of this fleet has this machine's GPUs")
        return skus

    def of_fleet(self, fleet: Fleet) -> None:
        self._of_fleets_verdict(fleet)
        if not fleet.nodes:
            self.problems.append("it holds no node")
        skus = self._of_records(fleet.nodes)
        self.sections |= {
            "Verdict": [
                fleet.summary,
                *fleet.notes,
                *_by_reason((host, f"{c.message} {c.action}") for host, c in fleet.findings if c.asks_for_a_run),
            ],
            "Plan": _on_nodes(node.plan_title for node in fleet.nodes),
            "SKU": _on_nodes(node.sku for node in fleet.nodes),
            "Waivers": [f"{host}: {each.id}: {wording.waiver(each)}" for host, each in fleet.findings if each.waiver],
            "Limits": _older_limits(skus),
        }


def _earlier_failure(check: Check) -> str:
    return f"{check.id} ({check.cause}) failed in an earlier run, and still stands"


def _still_stands(record: Record) -> list[str]:
    failures = still_standing(record)
    return [_earlier_failure(check) for check in failures]


def _unsettled(folder: Path, fleet: Fleet) -> Iterator[tuple[str, str]]:
    """The failures that the report of an earlier release has lost sight of. Each with its host."""
    waivers = [waiver for host, check in fleet.findings for waiver in granted([check], host)]
    with contextlib.suppress(BadInput):  # Its records may lie elsewhere.
        findings = assess(folder, folder, ReportOptions(waivers=waivers)).fleet.findings
        yield from ((host, f"{check.message} {check.action}") for host, check in findings if check.asks_for_a_run)


def _on_nodes(names: Iterable[str | None]) -> list[str]:
    return [f"{name}, on {counted(count, 'node')}" for name, count in Counter(names).items() if name]


def _older_limits(skus: Iterable[SkuIdentity]) -> list[str]:
    """A run that did not get as far as a SKU has no edition."""
    if not (older := [sku.edition for sku in skus if sku.sha256 and sku.edition < EDITION]):
        return []
    return [
        f"older than today's: edition {min(older)} of the shipped limits, not {EDITION}",
        "--rejudge applies today's to its figures. Only a new run has today's checks too.",
    ]


def _by_reason(wrong: Iterable[tuple[str, str]]) -> list[str]:
    hosts = defaultdict(list)
    for host, why in wrong:
        hosts[why].append(host)
    return [f"{brief(fold(names), 200)}: {why}" for why, names in hosts.items()]


def _lapsed(checks: Iterable[Check]) -> Iterator[str]:
    day = today()
    grants = {check.id: check.waiver for check in checks if check.waiver and check.waiver.instead_of == "failed"}
    if ids := [f"{check_id} (on {grant.expires})" for check_id, grant in grants.items() if has_expired(grant, day)]:
        yield f"the waiver has expired for {some(ids, 3)}"


def _unfit(result: Record | Fleet) -> Iterator[str]:
    if result.verdict != "accepted":
        yield f"the verdict is {result.verdict}"
    if result.simulated:
        yield "it is simulated, so it certifies no hardware"
    if result.imported:
        yield "it is imported, so it certifies no hardware"
    yield from _lapsed(result.checks)


def verify(
    folder: Path, wanted: list[demands.Demand], signers: Path | None, *, this_node: bool, rejudging: bool
) -> Verification:
    """`signers` is the file of the keys of which one must have signed."""
    seal = inspect(folder)
    of_later_releases = (*SEAL_FILES, SKU_FILE, PLAN_FILE, FLEET, f"{EARLIER}*/{SUMS}")
    if rejudging and not any(any(folder.glob(name)) for name in of_later_releases):
        seal = Inspection([])  # Of a release that did not seal. The rejudgement says so.
    verification = Verification(folder, seal, wanted, demands.look_at_this_node() if this_node else None)
    verification.of_seal(signers)
    try:
        if is_fleet(folder):
            verification.of_fleet(read_fleet(folder / FLEET))
        else:
            verification.of_run(as_it_stands(folder / RESULT))
    except BadInput as error:
        if not seal.sums or not seal.problems:
            raise
        verification.problems.append(str(error))
    return verification
