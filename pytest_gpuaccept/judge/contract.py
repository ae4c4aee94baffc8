"""The contract's table, for one node or many. A clause is met only where a check judged it on every part."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec import Struct

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.text import brief, counted, figure, some
from pytest_gpuaccept.judge.clauses import is_shipped_name
from pytest_gpuaccept.judge.measurement import misses
from pytest_gpuaccept.record.contract import Clause, ClauseResult, ClauseState, Contract, requirement
from pytest_gpuaccept.record.fleet import Fleet, ends_of
from pytest_gpuaccept.record.headlines import headlines
from pytest_gpuaccept.record.model import Check, Measurement, Outcome, Record
from pytest_gpuaccept.spec.hosts import fold

OTHER_CHECKS = Clause("checks", "no fault")
_RANK: dict[ClauseState, int] = {"met": 0, "warning": 1, "waived": 2, "not measured": 3, "not met": 4}
_OF_A_MISS: dict[Outcome, ClauseState] = {"failed": "not met", "waived": "waived", "warning": "warning"}


class _Seen(Struct):
    """What one check found of one clause."""

    host: str
    check: Check
    state: ClauseState
    found: str = ""  # Unless it is the value of `entry`.
    entry: Measurement | None = None


def _state_of(check: Check, entry: Measurement, record: Record) -> ClauseState:
    """A figure that the run itself holds to be invalid, as on a busy GPU, is no measurement of the clause."""
    fails, warns = misses(entry)
    if fails or (warns and (record.strict or check.cause in record.fail_on_warnings)):
        return _OF_A_MISS.get(check.outcome, "not measured")
    if check.wrong_answers:
        return "not measured"
    if warns and check.waiver and check.waiver.instead_of == "warning":
        return "waived"
    return "warning" if warns or check.is_behind_siblings else "met"


def _why_it_warns(check: Check, entry: Measurement) -> str:
    """Of a figure that keeps to what is required."""
    fails, warns = misses(entry)
    if fails:
        return ""
    if warns and entry.warn is not None:
        is_all_there_is = entry.min is None and entry.max is None
        return "" if is_all_there_is else f"warns {'below' if entry.higher_is_better else 'above'} {figure(entry.warn)}"
    return "behind its siblings" if check.is_behind_siblings else ""


def _badness(seen: _Seen) -> tuple[int, float]:
    if seen.entry is None or seen.entry.value is None:
        return _RANK[seen.state], 0
    return _RANK[seen.state], -seen.entry.value if seen.entry.higher_is_better else seen.entry.value


def clause_of(entry: Measurement, clauses: Iterable[Clause]) -> Clause | None:
    """As the SKU picks a limit: that of the narrowest range of nodes, or else the general one."""
    named, nodes = [clause for clause in clauses if clause.key == entry.metric], entry.details.get("nodes")
    spans = {each: each.nodes for each in named if each.nodes and nodes in range(each.nodes[0], each.nodes[1] + 1)}
    if spans:
        return min(spans, key=lambda each: spans[each][1] - spans[each][0])
    return None if entry.derived else next((clause for clause in named if not clause.nodes), None)


@lru_cache(maxsize=1 << 14)
def _kind(check_id: str) -> tuple[str, str]:
    """What the same check of another part shares, and the part."""
    name, subject = CheckId.parse(check_id)
    component, _, parameter = subject.partition("-")
    return f"{name} {parameter}", component


def _meant(record: Record) -> tuple[str, ...]:
    """The ids of the checks that were to run."""
    ids = [check.id for check in record.checks if check.outcome != "skipped" or check.blocked or check.not_examined]
    return (*ids, *(entry.id for entry in record.left_out))


@lru_cache(maxsize=64)  # Most nodes of a fleet have the same checks.
def _parts_by_kind(check_ids: tuple[str, ...]) -> Mapping[str, set[str]]:
    """The parts that each check was meant for."""
    parts = defaultdict(set)
    for kind, component in map(_kind, check_ids):
        parts[kind].add(component)
    return parts


@dataclass
class _Table:
    records: Mapping[str, Record]  # By host. They have one SKU.
    absent: Sequence[str] = ()  # The hosts that have no record.
    between: Sequence[tuple[list[str], Check]] = ()  # The checks that are no one node's, each with its hosts.
    seen: dict[Clause, list[_Seen]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.first = next(iter(self.records.values()))
        self.clauses = self.first.sku.clauses or []
        self.seen = {clause: [] for clause in sorted(self.clauses, key=lambda clause: clause.shipped)}
        self.parts = {host: _parts_by_kind(_meant(record)) for host, record in self.records.items()}
        self.hosts_of = {id(check): hosts for hosts, check in self.between}
        self.is_fleet = len(self.records) + len(self.absent) > 1

    @property
    def checks(self) -> Iterator[tuple[str, Check]]:
        """Each with its host, or its job."""
        yield from ((host, check) for host, record in self.records.items() for check in record.checks)
        yield from ((_job(hosts), check) for hosts, check in self.between)

    def _gather(self) -> None:
        by_key = {clause.key: clause for clause in self.clauses}
        named = {key: [clause for clause in self.clauses if clause.key == key] for key in by_key}
        shown = {line.entry.metric for record in self.records.values() for line in headlines(record)}
        shown |= {"fabric.allreduce.busbw", "fabric.rail.write"}
        for host, check in self.checks:
            for judged in check.clauses:
                if judged.key in by_key:
                    state = "met" if judged.met else _OF_A_MISS.get(check.outcome, "not measured")
                    self.seen[by_key[judged.key]].append(_Seen(host, check, state, judged.found))
            for entry in check.measurements:
                if not entry.judged:
                    continue
                clause = clause_of(entry, named[entry.metric]) if entry.metric in by_key else None
                if not clause and entry.metric in shown:
                    clause = Clause(entry.metric, "", is_limit=True, shipped=True)
                if clause:
                    state = _state_of(check, entry, self.records.get(host, self.first))
                    self.seen.setdefault(clause, []).append(_Seen(host, check, state, entry=entry))

    def _where(self, places: Iterable[tuple[str, str]]) -> str:
        """From hosts with their parts."""
        by_host: dict[str, dict[str, None]] = defaultdict(dict)
        for host, component in places:
            by_host[host] |= {} if component in ("node", "fleet") else {component: None}
        if len(by_host) > 1:
            nodes = by_host.keys() & {*self.records, *self.absent}
            names = fold(host for host in by_host if host in nodes)
            return brief(", ".join(filter(None, [names, *(host for host in by_host if host not in nodes)])), 80)
        return "".join(f"{host if self.is_fleet else ''} {some(own, 3)}".strip() for host, own in by_host.items())

    def _everywhere(self, parts: int) -> str:
        if self.is_fleet:
            return f"all {counted(len(self.records), 'node')}"
        return f"all {parts}" if parts > 1 else ""

    def _gaps(self, clause: Clause, seen: list[_Seen]) -> Iterator[tuple[str, str]]:
        """The parts on which the checks that judge this clause did not."""
        if clause.nodes:  # A job of such a size need not take in every node.
            return
        judged = defaultdict(set)
        in_jobs: set[str] = set()
        for each in (each for each in seen if each.state != "not measured"):
            judged[each.host].add(_kind(each.check.id)[1])
            in_jobs.update(self.hosts_of.get(id(each.check), ()))
        of_nodes = [each for each in seen if each.host in self.records]
        # Some checks cite a key only when they fail. They were not meant to judge it on every part.
        regular = [each for each in of_nodes if each.entry or each.state == "met"] or of_nodes
        kinds = {_kind(each.check.id)[0] for each in regular}
        for host, parts in self.parts.items():
            meant = {component for kind in kinds for component in parts.get(kind, ())}
            if judged[host]:
                yield from ((host, component) for component in sorted(meant - judged[host]))
            elif host not in in_jobs:
                yield host, "node"
        yield from ((host, "node") for host in self.absent)

    def _result(self, clause: Clause, seen: list[_Seen]) -> ClauseResult:
        if not (valid := [each for each in seen if each.state != "not measured"]):
            return ClauseResult(clause, "not measured")
        worst, gaps = max(valid, key=_badness), list(self._gaps(clause, seen))
        gaps += [(each.host, each.check.component) for each in seen if each.state == "not measured"]
        alike = [each for each in valid if each.state == worst.state]
        places = dict.fromkeys((each.host, each.check.component) for each in alike)
        found = str(worst.entry) if worst.entry else some(dict.fromkeys(each.found for each in alike), 2)
        if worst.entry:
            where = self._where([(worst.host, worst.check.component)])
            if worst.state != "met" and len(places) > 1:
                where += f"; also {self._where(each for each in places if each != (worst.host, worst.check.component))}"
        elif worst.state == "met":
            where = "" if gaps else self._everywhere(len(places))
        else:
            where = self._where(places)
        if worst.entry and not clause.required:
            clause = Clause(clause.key, requirement(worst.entry), worst.entry.source or "", is_limit=True, shipped=True)
        state = "not measured" if gaps and worst.state != "not met" else worst.state
        why = _why_it_warns(worst.check, worst.entry) if worst.entry else ""
        return ClauseResult(clause, state, brief(found, 120), where, self._where(gaps), why)

    def _other_checks(self) -> ClauseResult:
        """All that no row above accounts for, so that the table never reads better than the verdict."""
        every = (each for seen in self.seen.values() for each in seen)
        told = {id(each.check) for each in every if each.state == _OF_A_MISS.get(each.check.outcome)}
        rest = [(host, check) for host, check in self.checks if check.outcome != "passed" and id(check) not in told]
        gaps = [(host, check.component) for host, check in rest if check.outcome == "error"]
        unfinished = (host for host, own in self.records.items() if own.unfinished or own.left_out or own.partial)
        gaps += [(host, "node") for host in (*unfinished, *self.absent)]
        result = ClauseResult(OTHER_CHECKS, "not measured" if gaps else "met", not_measured_on=self._where(gaps))
        for outcome in ("failed", "waived", "warning"):
            if found := [(host, check) for host, check in rest if check.outcome == outcome and not check.is_gap]:
                result.worst = some(dict.fromkeys(check.name for _, check in found), 3)
                result.where = self._where((host, check.component) for host, check in found)
                if outcome == "failed" or not gaps:
                    result.state = _OF_A_MISS[outcome]
                break
        unexamined = dict.fromkeys(check.name for _, check in rest if check.is_gap and check.outcome == "warning")
        if unexamined and not result.worst:
            result.worst = f"not examined: {some(unexamined, 3)}"
        if result.state == "met" and not any(check.outcome == "passed" for _, check in self.checks):
            result.state = "not measured"
        return result

    def contract(self) -> Contract:
        self._gather()
        results = [*(self._result(clause, seen) for clause, seen in self.seen.items()), self._other_checks()]
        sku, hosts = self.first.sku, list(self.records)
        is_own = not is_shipped_name(sku.name) if sku.is_own is None else sku.is_own
        lists_inventory = sku.clauses is not None
        return Contract(sku.name, sku.sha256, sku.description, sku.source, hosts, results, lists_inventory, is_own)


def contract_of(record: Record) -> Contract:
    return _Table({record.node.hostname: record}).contract()


def hosts_of(check: Check, fleet: Fleet) -> list[str]:
    """Of a check that is no one node's: those of its link or its job. Empty if it is about the run itself."""
    if ends := ends_of(check):
        return ends
    return next((task.hosts for task in fleet.tasks if task.check and task.check.id == check.id), [])


def contracts_of(
    fleet: Fleet, records: Mapping[str, Record], possible: Mapping[str, Collection[str]] | None = None
) -> list[Contract]:
    """One for each SKU. A host without one might have been of any, unless `possible` has the names of its SKUs."""
    by_sku: dict[str, dict[str, Record]] = defaultdict(dict)
    for host, record in records.items():
        by_sku[record.sku.sha256][host] = record
    absent = list(by_sku.pop("")) if "" in by_sku and len(by_sku) > 1 else []
    between = [(hosts_of(check, fleet), check) for check in fleet.checks]
    # What went wrong in these jobs is among the findings already, with the node or the link that is at fault.
    trials = [(task.hosts, task.check) for task in fleet.tasks if task.check and task.kind in ("rail", "rack")]
    between += [(hosts, check) for hosts, check in trials if check.outcome == "passed"]
    contracts = []
    for own in by_sku.values():
        theirs = [(hosts, check) for hosts, check in between if not hosts or own.keys() & hosts]
        name = next(iter(own.values())).sku.name
        missing = [host for host in absent if name in (possible or {}).get(host, [name])]
        contracts.append(_Table(own, missing, theirs).contract())
    return contracts


def _job(hosts: Sequence[str]) -> str:
    if len(hosts) == 2:
        return " to ".join(hosts)
    return f"a job on {counted(len(hosts), 'node')}" if hosts else "the fleet"
