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
_SHOWN_OF_A_FLEET = ("fabric.allreduce.busbw", "fabric.rail.write")
_Place = tuple[str, str]  # A host or a job, and a part of it.


class _Seen(Struct):
    """What one check found of one clause."""

    host: str
    check: Check
    state: ClauseState
    found: str = ""  # Unless it is the value of `entry`.
    entry: Measurement | None = None

    @property
    def place(self) -> _Place:
        return self.host, self.check.component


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
        if entry.min is None and entry.max is None:  # The requirement itself names that bound.
            return ""
        return f"warns {'below' if entry.higher_is_better else 'above'} {figure(entry.warn)}"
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


def _kinds_that_judge(seen: list[_Seen]) -> set[str]:
    """Some checks cite a key only when they fail. They were not meant to judge it on every part."""
    regular = [each for each in seen if each.entry or each.state == "met"]
    return {_kind(each.check.id)[0] for each in regular or seen}


def _worst_findings(checks: list[tuple[str, Check]]) -> list[tuple[str, Check]]:
    """Those that failed, or else were waived, or else warn of something found."""
    for outcome in ("failed", "waived", "warning"):
        if found := [(host, check) for host, check in checks if check.outcome == outcome and not check.is_gap]:
            return found
    return []


def _unexamined(checks: list[tuple[str, Check]]) -> str:
    names = dict.fromkeys(check.name for _, check in checks if check.is_gap and check.outcome == "warning")
    return f"not examined: {some(names, 3)}" if names else ""


def _despite_gaps(state: ClauseState, gaps: Collection[_Place]) -> ClauseState:
    """Only a failure is certain while a part is not measured."""
    return "not measured" if gaps and state != "not met" else state


@dataclass
class _Table:
    records: Mapping[str, Record]  # By host. They have one SKU.
    absent: Sequence[str] = ()  # The hosts that have no record.
    between: Sequence[tuple[list[str], Check]] = ()  # The checks that are no one node's, each with its hosts.
    seen: dict[Clause, list[_Seen]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.first = next(iter(self.records.values()))
        self.clauses = self.first.sku.clauses or []
        self.by_key: dict[str, list[Clause]] = {}
        for clause in self.clauses:
            self.by_key.setdefault(clause.key, []).append(clause)
        self.shown = {line.entry.metric for record in self.records.values() for line in headlines(record)}
        self.shown.update(_SHOWN_OF_A_FLEET)
        self.seen = {clause: [] for clause in sorted(self.clauses, key=lambda clause: clause.shipped)}
        self.parts = {host: _parts_by_kind(_meant(record)) for host, record in self.records.items()}
        self.hosts_of = {id(check): hosts for hosts, check in self.between}
        self.is_fleet = len(self.records) + len(self.absent) > 1

    @property
    def checks(self) -> Iterator[tuple[str, Check]]:
        """Each with its host, or its job."""
        yield from ((host, check) for host, record in self.records.items() for check in record.checks)
        yield from ((_job(hosts), check) for hosts, check in self.between)

    def _row_of(self, entry: Measurement) -> Clause | None:
        """A headline figure has a row even where the SKU states no limit for it."""
        if not entry.judged:
            return None
        if entry.metric in self.by_key and (clause := clause_of(entry, self.by_key[entry.metric])):
            return clause
        return Clause(entry.metric, "", is_limit=True, shipped=True) if entry.metric in self.shown else None

    def _gather(self) -> None:
        for host, check in self.checks:
            for judged in check.clauses:
                if judged.key in self.by_key:
                    state = "met" if judged.met else _OF_A_MISS.get(check.outcome, "not measured")
                    self.seen[self.by_key[judged.key][-1]].append(_Seen(host, check, state, judged.found))
            for entry in check.measurements:
                if clause := self._row_of(entry):
                    state = _state_of(check, entry, self.records.get(host, self.first))
                    self.seen.setdefault(clause, []).append(_Seen(host, check, state, entry=entry))

    def _where(self, places: Iterable[_Place]) -> str:
        by_host: dict[str, list[str]] = {}
        for host, component in dict.fromkeys(places):
            parts = by_host.setdefault(host, [])
            if component not in ("node", "fleet"):
                parts.append(component)
        if len(by_host) > 1:
            return self._hosts_and_jobs(by_host.keys())
        return "".join(f"{host if self.is_fleet else ''} {some(own, 3)}".strip() for host, own in by_host.items())

    def _hosts_and_jobs(self, names: Collection[str]) -> str:
        nodes = {*self.records, *self.absent}
        hosts = fold(name for name in names if name in nodes)
        jobs = [name for name in names if name not in nodes]
        return brief(", ".join(filter(None, [hosts, *jobs])), 80)

    def _everywhere(self, parts: int) -> str:
        if self.is_fleet:
            return f"all {counted(len(self.records), 'node')}"
        return f"all {parts}" if parts > 1 else ""

    def _passed_over(self, seen: list[_Seen]) -> Iterator[_Place]:
        """The parts on which the checks that judge a clause did not."""
        judged = defaultdict(set)
        in_jobs: set[str] = set()
        for each in seen:
            if each.state != "not measured":
                judged[each.host].add(_kind(each.check.id)[1])
                in_jobs.update(self.hosts_of.get(id(each.check), ()))
        kinds = _kinds_that_judge([each for each in seen if each.host in self.records])
        for host, parts in self.parts.items():
            meant = {component for kind in kinds for component in parts.get(kind, ())}
            if judged[host]:
                yield from ((host, component) for component in sorted(meant - judged[host]))
            elif host not in in_jobs:
                yield host, "node"
        yield from ((host, "node") for host in self.absent)

    def _gaps(self, clause: Clause, seen: list[_Seen]) -> list[_Place]:
        invalid = [each.place for each in seen if each.state == "not measured"]
        if clause.nodes:  # A job of such a size need not take in every node.
            return invalid
        return [*self._passed_over(seen), *invalid]

    def _where_measured(self, worst: _Seen, places: Collection[_Place]) -> str:
        """The place of the worst figure, and then the others that fall short like it."""
        where = self._where([worst.place])
        if worst.state != "met" and len(places) > 1:
            where += f"; also {self._where(place for place in places if place != worst.place)}"
        return where

    def _result(self, clause: Clause, seen: list[_Seen]) -> ClauseResult:
        if not (valid := [each for each in seen if each.state != "not measured"]):
            return ClauseResult(clause, "not measured")
        worst, gaps = max(valid, key=_badness), self._gaps(clause, seen)
        alike = [each for each in valid if each.state == worst.state]
        places = dict.fromkeys(each.place for each in alike)
        result = ClauseResult(clause, _despite_gaps(worst.state, gaps), not_measured_on=self._where(gaps))
        if entry := worst.entry:
            result.worst = brief(str(entry), 120)
            result.where = self._where_measured(worst, places)
            result.why_it_warns = _why_it_warns(worst.check, entry)
            if not clause.required:
                result.clause = Clause(clause.key, requirement(entry), entry.source or "", is_limit=True, shipped=True)
            return result
        result.worst = brief(some(dict.fromkeys(each.found for each in alike), 2), 120)
        if worst.state != "met":
            result.where = self._where(places)
        elif not gaps:
            result.where = self._everywhere(len(places))
        return result

    def _untold(self) -> list[tuple[str, Check]]:
        """The checks that did not pass, and whose outcome no clause's row shows."""
        every = (each for seen in self.seen.values() for each in seen)
        told = {id(each.check) for each in every if each.state == _OF_A_MISS.get(each.check.outcome)}
        return [(host, check) for host, check in self.checks if check.outcome != "passed" and id(check) not in told]

    def _not_run_in_full(self) -> list[_Place]:
        hosts = [host for host, own in self.records.items() if own.unfinished or own.left_out or own.partial]
        return [(host, "node") for host in (*hosts, *self.absent)]

    def _other_checks(self) -> ClauseResult:
        """All that no row above accounts for, so that the table never reads better than the verdict."""
        rest = self._untold()
        gaps = [(host, check.component) for host, check in rest if check.outcome == "error"] + self._not_run_in_full()
        if found := _worst_findings(rest):
            _, first = found[0]
            state = _OF_A_MISS[first.outcome]
            worst = some(dict.fromkeys(check.name for _, check in found), 3)
        else:
            state = "met" if any(check.outcome == "passed" for _, check in self.checks) else "not measured"
            worst = ""
        where = self._where((host, check.component) for host, check in found)
        return ClauseResult(
            OTHER_CHECKS, _despite_gaps(state, gaps), worst or _unexamined(rest), where, self._where(gaps)
        )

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


def _between_nodes(fleet: Fleet) -> list[tuple[list[str], Check]]:
    """The checks that are no one node's, each with its hosts."""
    between = [(hosts_of(check, fleet), check) for check in fleet.checks]
    for task in fleet.tasks:
        # What went wrong in these jobs is among the findings already, with the node or the link that is at fault.
        if task.kind in ("rail", "rack") and task.check and task.check.outcome == "passed":
            between.append((task.hosts, task.check))
    return between


def contracts_of(
    fleet: Fleet, records: Mapping[str, Record], possible: Mapping[str, Collection[str]] | None = None
) -> list[Contract]:
    """One for each SKU. A host without one might have been of any, unless `possible` has the names of its SKUs."""
    by_sku: dict[str, dict[str, Record]] = defaultdict(dict)
    for host, record in records.items():
        by_sku[record.sku.sha256][host] = record
    absent = list(by_sku.pop("")) if "" in by_sku and len(by_sku) > 1 else []
    between = _between_nodes(fleet)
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
