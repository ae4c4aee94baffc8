"""Which node each file is from. Its path says so, and the hosts that the files name are the check."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from pytest_gpuaccept.core.text import natural_order, printable, some
from pytest_gpuaccept.importing.names import Hosts, Piece
from pytest_gpuaccept.importing.paths import (
    FilePath,
    Layout,
    Name,
    Sureness,
    path_of,
    pieces_in,
    shared_folders,
    silent_nodes,
)
from pytest_gpuaccept.importing.reading.forms import NCCL_TESTS
from pytest_gpuaccept.importing.shares import Share
from pytest_gpuaccept.spec.hosts import fold, is_host_name

TO_SETTLE = "Give each node a folder with its name, or list the nodes with --hosts. For one node, use --hostname."


@dataclass
class Grouping:
    nodes: dict[str, list[Share]] = field(default_factory=dict)  # One node alone may have the name "".
    jobs: list[Share] = field(default_factory=list)  # Their runs of nccl-tests say which nodes took part.
    unassigned: list[Share] = field(default_factory=list)
    conflicts: dict[str, list[str]] = field(default_factory=dict)  # By node, as sentences.
    notes: list[str] = field(default_factory=list)

    @property
    def is_one_node(self) -> bool:
        return len(self.nodes) == 1 and not self.jobs and not self.unassigned


def node_name(host: str, known: Hosts) -> str:
    """Of a host as a log spells it. It names a folder, so it must be safe."""
    return known.named(host) or (host if is_host_name(host) else "_" + re.sub(r"\W", "_", ascii(host)[1:-1])[:64])


def _hosts_of_jobs(shares: Iterable[Share]) -> set[str]:
    return {host for share in shares if share.is_a_job for run in share.runs for host in run}


def _lone_name(pieces: Iterable[Piece], known: Hosts) -> str | None:
    """With no like file to compare, it must be known, or look like a host's. A file's n8 may be a count of nodes."""
    for piece in pieces:
        if known.named(piece.text) or piece.is_like_a_host or (piece.is_folder and piece.shape == "n0"):
            return piece.text
    return None


def _may_be_a_setting(path: FilePath, name: Name) -> bool:
    is_of_a_benchmarks_file = not path.pieces[name.place].is_folder and not path.share.is_of_a_whole_node
    return name.sureness <= (Sureness.NUMBERED if is_of_a_benchmarks_file else Sureness.WORD)


def _repeated_kinds(names: dict[FilePath, Name]) -> int:
    """How many kinds of output lie under more than one name."""
    found = {(kind, name.text) for path, name in names.items() for kind in path.share.kinds}
    return sum(count > 1 for count in Counter(kind for kind, _ in found).values())


def _is_a_broken_job(share: Share, named_hosts: Sequence[str]) -> bool:
    """One that broke off before its list of ranks. Only its file's name tells its hosts."""
    if share.node:
        return False
    is_cut = share.tools == [NCCL_TESTS] and not share.has_rates
    return is_cut or (share.is_blank and len(named_hosts) > 1 and not share.is_for_errors)


class _Grouper:
    def __init__(self, shares: Sequence[Share], expected: Sequence[str]) -> None:
        self.shares, self.expected, self.listed = shares, expected, Hosts(expected)
        self.found = Grouping()
        self.node_of = {share: share.node for share in shares if share.node}
        self.disputed: set[Share] = set()
        folders = shared_folders(shares)
        self.depth = len(folders)
        named = [each.host for each in shares if each.host and Hosts([each.host]).within(str(each.file.name))]
        self.known = Hosts([*named, *self.node_of.values(), *expected])
        above_all = pieces_in("".join(folders[-1:]), shares[0], self.known, is_folder=True)
        self.name_above_all = _lone_name(above_all, self.known)

    def _open(self) -> list[Share]:
        return [share for share in self.shares if share not in self.node_of]

    def _why_one_node(self, names: dict[FilePath, Name], paths: Sequence[FilePath]) -> str | None:
        """Words in the names of files may be settings, as in ring.log and tree.log. The reason to think so, if any."""
        if not all(_may_be_a_setting(path, name) for path, name in names.items()):
            return None
        if self.name_above_all:
            return f"they lie in the folder of {self.name_above_all}"
        if any(path.pieces[name.place].is_folder for path, name in names.items()):
            return None
        machines = {path.share.host or path.share.gpus for path in names}
        if len(machines) == 1 and all(machines):
            return "they show the same machine"
        if _repeated_kinds(names) > 1 or len(machines - {frozenset()}) > 1:
            return None
        nameless = [path.share for path in paths if path.share.is_of_a_whole_node and path not in names]
        return f"{nameless[0].file.name.name} beside them has no such name" if nameless else None

    def _without_weak_names(self, names: dict[FilePath, Name]) -> dict[FilePath, Name]:
        """A job's folder must be a node's for another reason. And the content knows better than a plain word."""
        of_one_host = {name.text for path, name in names.items() if not path.share.is_a_job}
        logged: dict[str, set[str]] = defaultdict(set)
        for path, name in names.items():
            if path.share.host and path.share.logged_hosts:
                logged[name.text].add(path.share.host)

        def stands(path: FilePath, name: Name) -> bool:
            if path.share.is_a_job:
                is_of_its_hosts = Hosts(_hosts_of_jobs([path.share])).within(name.text)
                return name.text in of_one_host or (name.sureness >= Sureness.LIKE_A_HOST and not is_of_its_hosts)
            if name.sureness <= Sureness.WORD and path.share.host:
                return path.pieces[name.place].is_folder and len(logged[name.text]) < 2
            return is_host_name(name.text)

        return {path: name for path, name in names.items() if stands(path, name)}

    def _by_path(self) -> None:
        paths = [path_of(share, self.depth, self.known) for share in self._open()]
        names = Layout(paths, self.known).names()
        if names and (reason := self._why_one_node(names, paths)):
            words = some(natural_order({name.text for name in names.values()}))
            self.found.notes.append(
                printable(f"{words}: not taken as nodes, since {reason}. If they are, use --hosts.")
            )
            return
        names = self._without_weak_names(names)
        self.node_of |= {path.share: name.text for path, name in names.items()}
        self._by_known_name()
        self.node_of = dict(silent_nodes(paths, names)) | self.node_of
        guesses = {name.text for path, name in names.items() if name.sureness <= Sureness.WORD and not path.share.host}
        if len(guesses) > 1:
            said = f"{some(natural_order(guesses))}: taken as nodes only because like files lie under these names."
            self.found.notes.append(f"{said} If that is wrong: {TO_SETTLE}")
        if not any(share.tools for share in self.shares):  # No node answered.
            blank = {path.share: path.pieces[0].text for path in paths if path.share.is_blank and path.pieces}
            if len(set(blank.values())) > 1:
                self.node_of = blank | self.node_of

    def _by_known_name(self) -> None:
        """For the files that have no like one, or no output."""
        known = Hosts([*self.node_of.values(), *self.expected])
        for share in self._open():
            in_path = (known.named(piece.text) for piece in path_of(share, self.depth, known).pieces)
            if node := next(filter(None, in_path), None) or (share.host and known.named(share.host)):
                self.node_of[share] = node

    def _by_content(self) -> None:
        """nccl-tests may name a container. So it contradicts neither a log nor the name of a folder."""
        sure = {share: share.host for share in self._open() if share.host and (share.label or share.logged_hosts)}
        is_a_fleet = bool(self.node_of or self.expected)
        if is_a_fleet or len(set(sure.values())) > 1:
            self.node_of |= sure
        elif sure:
            return
        runs = {share: share.host for share in self._open() if share.host and not self.name_above_all}
        if self.node_of or self.expected or len(set(runs.values())) > 1:
            self.node_of |= runs
        self._by_known_name()

    def _name_of_the_rest(self) -> str | None:
        """If the files without a node so far are all of one."""
        shares = [share for share in self._open() if share.tools or share.is_blank]
        in_paths = {_lone_name(path_of(share, self.depth, self.known).pieces, self.known) for share in shares} - {None}
        return self.name_above_all or (in_paths.pop() if len(in_paths) == 1 else None)

    def _check(self) -> None:
        """A file that lies with one node and names another is held against neither."""
        short = Hosts(node for node in self.node_of.values() if "." not in node)  # One spelling for each.
        for share, node in self.node_of.items():
            self.node_of[share] = self.listed.named(node) or short.named(node) or node
        hosts = Hosts([*self.node_of.values(), *self.expected])
        for share, node in list(self.node_of.items()):
            other = hosts.named(share.host) if share.host and not share.node else None
            if other and other != node:
                said = f"{share.file.name} is {node}'s by its path, but its content names {other}."
                self.found.conflicts.setdefault(node, []).append(printable(said))
                self.disputed.add(share)
                del self.node_of[share]

    def _is_one_node(self) -> bool:
        """A job across nodes is one certificate, also with ever smaller jobs on a part of them."""
        jobs = sorted({frozenset(run) for share in self.shares if share.is_a_job for run in share.runs}, key=len)
        is_one_job = all(smaller < larger for smaller, larger in pairwise(jobs))
        return is_one_job and len({*self.node_of.values(), *self.expected}) < 2 and not self.disputed

    def _name_of_one_node(self) -> str:
        if len(of_job := natural_order(_hosts_of_jobs(self.shares))) > 1 and not (self.expected or self.name_above_all):
            return some(of_job, 3)
        named = {*self.node_of.values(), *self.expected} or {self._name_of_the_rest() or ""} - {""}
        named = named or {share.host for share in self.shares if share.host}
        return named.pop() if len(named) == 1 else ""

    def _add_broken_jobs(self, hosts: set[str]) -> set[str]:
        """They lie among the other jobs, which ran on `hosts`. Returns their own hosts."""
        folders = {share.file.name.parent for share in self.found.jobs}
        like_a_host = "|".join(re.escape(shape).replace("0", r"\d+") for shape in Hosts(hosts).shapes) or "$^"
        own: set[str] = set()
        for share in (each for each in self.shares if each.file.name.parent in folders and not each.is_a_job):
            named = re.findall(rf"(?<![A-Za-z0-9])(?:{like_a_host})(?![A-Za-z0-9])", share.file.name.name)
            if _is_a_broken_job(share, named):
                self.found.jobs.append(share)
                own |= {*named, *(host for run in share.runs for host in run)}
                self.node_of.pop(share, None)
        return own

    def _jobs(self) -> None:
        """With the nodes that only they name."""
        found = self.found
        for share in (share for share in self.shares if share.is_a_job):
            # One in the folder of a node that took no part in it is that node's.
            if share not in self.node_of or Hosts(_hosts_of_jobs([share])).named(self.node_of[share]):
                found.jobs.append(share)
        hosts, known = _hosts_of_jobs(found.jobs), Hosts(found.nodes)
        hosts |= self._add_broken_jobs(hosts)
        for host in hosts:
            found.nodes.setdefault(node_name(host, known), [])

    def _as_a_fleet(self) -> None:
        found = self.found
        found.nodes = {node: [] for node in (*self.expected, *self.node_of.values(), *found.conflicts)}
        self._jobs()
        for share in self.shares:
            (found.nodes[self.node_of[share]] if share in self.node_of else found.unassigned).append(share)
        found.nodes = {node: found.nodes[node] for node in natural_order(found.nodes)}
        if self.expected and (unexpected := found.nodes.keys() - {*self.expected}):
            found.notes.append(f"Not in --hosts, and judged all the same: {fold(unexpected)}.")

    def group(self) -> Grouping:
        self._by_path()
        self._by_content()
        if self.expected and not self.node_of and (name := self._name_of_the_rest()):
            self.node_of = dict.fromkeys(self.shares, name)
        self._check()
        if self._is_one_node():
            self.found.nodes[self._name_of_one_node()] = list(self.shares)
        else:
            self._as_a_fleet()
        return self.found


def group_by_node(shares: Sequence[Share], expected: Sequence[str] = ()) -> Grouping:
    return _Grouper(shares, expected).group()
