"""From the database to what the history says, of all nodes or of one node or part."""

import time
from dataclasses import dataclass
from typing import get_args

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief, counted, natural_order
from pytest_gpuaccept.core.times import utc
from pytest_gpuaccept.history.between_nodes import between_nodes
from pytest_gpuaccept.history.counts import growing_counts
from pytest_gpuaccept.history.database import Database
from pytest_gpuaccept.history.declines import Declines
from pytest_gpuaccept.history.events import Events, events_of
from pytest_gpuaccept.history.failures import Conduct, returned_parts
from pytest_gpuaccept.history.item import Item
from pytest_gpuaccept.history.past import Node, Past, PastRun, read_past
from pytest_gpuaccept.history.series import Figures
from pytest_gpuaccept.history.stays import Stay, Stays, stays_of
from pytest_gpuaccept.history.untested import untested
from pytest_gpuaccept.judge import waivers
from pytest_gpuaccept.record.history import History, Kind, NodeSummary, Problem
from pytest_gpuaccept.record.model import label_of
from pytest_gpuaccept.record.verdict import EXIT_OK, EXIT_REJECTED
from pytest_gpuaccept.spec.hosts import fold, without_domain


@dataclass
class Choice:
    """What the user asked to see. Everything is still judged among the whole fleet."""

    nodes: list[Node]
    stays: list[Stay]
    subject: str = ""  # Empty if it is everything.
    is_a_part: bool = False

    def __post_init__(self) -> None:
        self._nodes, self._parts = set(self.nodes), {stay.part_number for stay in self.stays}

    @property
    def runs(self) -> list[PastRun]:
        if not self.is_a_part:
            return [run for node in self.nodes for run in node.runs]
        periods = ((stay.node, stay.first.number, stay.last.number) for stay in self.stays)
        return [run for node, first, last in periods for run in node.runs if first <= run.number <= last]

    def shows(self, item: Item) -> bool:
        if self.is_a_part:
            return any(stay.part_number in self._parts for stay in item.stays)
        return not item.nodes or not self._nodes.isdisjoint(item.nodes)


def _nodes_named(past: Past, host: str) -> list[Node]:
    if exactly := [node for node in past.nodes if node.host == host]:
        return exactly
    if alike := [node for node in past.nodes if without_domain(node.host).lower() == without_domain(host).lower()]:
        return alike
    raise BadInput(f"there is no run of {host}. There are runs of {brief(fold(n.host for n in past.nodes), 200)}.")


def _chosen(past: Past, stays: Stays, host: str | None, serial: str | None) -> Choice:
    nodes, own = past.nodes, stays.every
    if host is not None:
        nodes = _nodes_named(past, host)
        own = [stay for stay in own if stay.node in nodes]
    if serial is None:
        return Choice(nodes, own, host or "")
    own = [stay for stay in own if (stay.part.serial or "").lower() == serial.strip().lower() and stay.part.serial]
    if not own:
        raise BadInput(f"no run{f' of {host}' if host else ''} found a part with the serial '{serial}'.")
    own.sort(key=lambda stay: stay.first.number)
    is_a_part = own[0].part.kind not in ("node", "board")
    return Choice(list(dict.fromkeys(stay.node for stay in own)), own, f"serial {own[0].part.serial}", is_a_part)


@dataclass
class Review:
    history: History
    items: list[Item]  # One for each of its `attention`.
    choice: Choice
    figures: Figures
    events: dict[Node, Events]


def _summary_of(conduct: Conduct, events: Events) -> NodeSummary:
    node = conduct.node
    return NodeSummary(
        hostname=node.host,
        origin=node.origin,
        verdict=conduct.verdict,
        sku=next((each.run.record.sku.name for each in reversed(node.runs) if each.saw_the_node), "none"),
        runs=len(node.runs),
        failed_runs=len(conduct.failed),
        first_seen=node.runs[0].on,
        last_seen=node.runs[-1].on,
        events=[event for _, event in events],
    )


def _conclude(history: History, subject: str) -> None:
    worse = [each for each in history.attention if each.worse]
    history.exit_code = EXIT_REJECTED if worse else EXIT_OK
    words = [f"{counted(history.runs, 'run')} of {subject or counted(len(history.nodes), 'node')}"]
    if worse:
        words.append(f"{counted(len({host for each in worse for host in each.hosts}), 'node')} worse")
    if others := len(history.attention) - len(worse):
        words.append(f"{others} more to look at" if worse else f"{others} to look at")
    if history.unconfirmed:
        words.append(f"{counted(len(history.unconfirmed), 'node')} far worse in the latest run only")
    if history.problems:
        words.append(f"{counted(len(history.problems), 'problem')} with the files")
    label = f" ({name})" if (name := label_of(history.simulated, history.imported)) else ""
    history.summary = f"{'WORSE' if worse else 'NOTHING WORSE'}{label}: {', '.join(words)}."


def _in_order(items: list[Item]) -> list[Item]:
    for item in items:
        item.attention.hosts = natural_order(item.attention.hosts)
    kinds = get_args(Kind)
    return sorted(items, key=lambda item: (not item.attention.worse, kinds.index(item.attention.kind), -item.weight))


def _unconfirmed(declines: Declines, choice: Choice, items: list[Item]) -> list[Item]:
    """Without the nodes that one of the `items` already calls worse."""
    named = {item.nodes[0] for item in items if item.attention.worse and len(item.nodes) == 1}
    return _in_order([item for item in declines.unconfirmed() if choice.shows(item) and item.nodes[0] not in named])


def _history_of(
    choice: Choice, items: list[Item], unconfirmed: list[Item], problems: list[Problem], nodes: list[NodeSummary]
) -> History:
    """It names only the chosen hosts."""
    hosts, runs = {node.host for node in choice.nodes}, choice.runs
    for item in items:
        item.attention.hosts = [host for host in item.attention.hosts if host in hosts]
    return History(
        written=utc(),
        simulated=any(node.origin == "simulated" for node in choice.nodes),
        imported=all(node.origin == "imported" for node in choice.nodes),
        runs=len(runs),
        first_run=min(runs, key=lambda run: run.number).on,
        last_run=max(runs, key=lambda run: run.number).on,
        attention=[item.attention for item in items],
        unconfirmed=[item.attention for item in unconfirmed],
        problems=[each for each in problems if not choice.subject or each.hostname in (None, *hosts)],
        nodes=nodes,
        parts=[stay.as_an_asset() for stay in choice.stays],
    )


def review(database: Database, problems: list[Problem], host: str | None, serial: str | None) -> Review:
    """`problems` are those that the database does not hold."""
    past = read_past(database)
    problems = [*problems, *past.problems]
    if not past.runs:
        listed = "".join(f"\n{each.path}: {each.why}" for each in problems[:5])
        raise BadInput(f"there is no run. Name the folders that hold the nodes' results.{listed}")
    stays = stays_of(past)
    choice, figures = _chosen(past, stays, host, serial), Figures(database, past, stays)
    conducts = {node: Conduct(node, past, stays, database, waivers.today()) for node in past.nodes}
    declines, events = Declines(figures), events_of(past, stays, conducts)
    items = [
        *declines.items(),
        *growing_counts(figures),
        *filter(None, (conduct.item() for conduct in conducts.values())),
        *between_nodes(database, past, waivers.today()),
        *returned_parts(past, stays, conducts),
        *untested(past, stays, conducts, time.time()),
    ]
    items = _in_order(list(filter(choice.shows, items)))
    summaries = [_summary_of(conducts[node], events[node]) for node in choice.nodes]
    history = _history_of(choice, items, _unconfirmed(declines, choice, items), problems, summaries)
    _conclude(history, choice.subject)
    return Review(history, items, choice, figures, events)
