"""Which node each file is from. Its path says so, and the hosts that the files name are the check."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_gpuaccept.core.text import printable, some
from pytest_gpuaccept.importing.names import Hosts, Piece, pieces_of
from pytest_gpuaccept.importing.paths import Name, names_in_paths, parts_of, shared_folders
from pytest_gpuaccept.importing.reading.forms import NCCL_TESTS
from pytest_gpuaccept.importing.shares import Share
from pytest_gpuaccept.spec.hosts import fold, is_host_name, natural_order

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


def _like_a_host(part: str, *, is_folder: bool) -> str | None:
    """A file's n8 is more likely a count of nodes."""
    pieces = pieces_of(part, is_folder=is_folder)
    return next((each.text for each in pieces if each.is_like_a_host or (is_folder and each.shape == "n0")), None)


class _Grouper:
    def __init__(self, shares: Sequence[Share], expected: Sequence[str]) -> None:
        self.shares, self.expected, self.listed = shares, expected, Hosts(expected)
        folders = shared_folders(shares)
        self.depth, self.top = len(folders), "".join(folders[-1:])
        self.node_of = {share: self.listed.named(share.node) or share.node for share in shares if share.node}
        self.found = Grouping()
        self.guesses: set[str] = set()
        self.disputed: set[Share] = set()

    def _open(self) -> list[Share]:
        return [share for share in self.shares if share not in self.node_of]

    def _parts(self, share: Share) -> tuple[str, ...]:
        return parts_of(share, self.depth)

    def _name_above_all(self) -> str | None:
        """That of the folder which holds every file, if it is a host's."""
        named = Hosts(share.host for share in self.shares if share.host)
        if self.expected:
            return self.listed.first_in([self.top])
        return named.first_in([self.top]) or _like_a_host(self.top, is_folder=True)

    def _find(self, hosts: Hosts, *, in_content: bool) -> None:
        for share in self._open():
            node = hosts.first_in(self._parts(share))
            if in_content and share.host:
                node = node or hosts.named(share.host)
            if node:
                self.node_of[share] = node

    def _names_in_paths(self) -> dict[Share, Name]:
        """Without those that the files' content, or the folder above them all, shows to be no hosts."""
        names = names_in_paths([share for share in self.shares if not share.node], self.depth)
        if self._name_above_all() and all(name.is_a_guess for name in names.values()):
            return {}
        logged: dict[str, set[str]] = defaultdict(set)
        of_one_host = {name.text for share, name in names.items() if not share.is_a_job}
        for share, name in names.items():
            logged[name.text] |= {share.host} if share.host and share.logged_hosts else set()

        def stands(share: Share, name: Name) -> bool:
            if share.is_a_job:
                return name.text in of_one_host or Piece(name.text, is_folder=True).is_like_a_host
            if name.is_a_guess and share.host and share.logged_hosts:  # A log knows better than a word in its path.
                is_its_host = Hosts([share.host]).named(name.text) is not None
                return is_its_host or (name.is_folder and len(logged[name.text]) == 1)
            return is_host_name(name.text)

        return {share: name for share, name in names.items() if stands(share, name)}

    def _by_path(self) -> None:
        names = self._names_in_paths()
        # Where the path holds the very host that the file names, that is the name, however it looks.
        confirmed = Hosts(
            each.host for each in self._open() if each.host and Hosts([each.host]).first_in(self._parts(each))
        )
        for share in (share for share in self._open() if share.tools):
            name, host = names.get(share), confirmed.first_in(self._parts(share))
            if share.is_a_job and Hosts(host for run in share.runs for host in run).first_in(self._parts(share)):
                continue
            if host and not (name and (confirmed.named(name.text) or name.text.endswith(f"-{host}"))):
                self.node_of[share] = host
            elif name:
                self.node_of[share] = name.text
                self.guesses |= {name.text} if name.is_a_guess and not share.host else set()
        self._find(Hosts(self.node_of.values()), in_content=True)
        self.node_of |= {share: names[share].text for share in self._open() if share in names and not share.tools}

    def _by_content(self) -> None:
        """nccl-tests may name a container. So it contradicts neither a log nor the name of a folder."""
        sure = {share: share.host for share in self._open() if share.host and (share.label or share.logged_hosts)}
        if self.node_of or self.expected or len(set(sure.values())) > 1:
            self.node_of |= sure
        elif sure or self._name_above_all():
            return
        runs = {share: share.host for share in self._open() if share.host}
        if self.node_of or self.expected or len(set(runs.values())) > 1:
            self.node_of |= runs
        self._find(Hosts(self.node_of.values()), in_content=True)

    def _check(self) -> None:
        """A file that lies with one node and names another is held against neither."""
        hosts = Hosts([*self.node_of.values(), *self.expected])
        for share, node in list(self.node_of.items()):
            other = hosts.named(share.host) if share.host and not share.node else None
            if other and other != node:
                said = f"{share.file.name} is {node}'s by its path, but its content names {other}."
                self.found.conflicts.setdefault(node, []).append(printable(said))
                self.disputed.add(share)
                del self.node_of[share]

    def _is_one_node(self) -> bool:
        """A job across nodes, also with smaller ones on some of them, is one certificate."""
        jobs = {frozenset(run) for share in self.shares if share.is_a_job for run in share.runs}
        is_one_job = not jobs or frozenset().union(*jobs) in jobs
        return is_one_job and len({*self.node_of.values(), *self.expected}) < 2 and not self.disputed

    def _lone_name(self) -> str:
        """With no like file to compare, only a name that the files give counts, or one that looks like a host's."""
        named, in_paths = {share.host for share in self.shares if share.host}, set()
        for share in (share for share in self.shares if share.tools or share.is_empty):
            parts = self._parts(share)
            likely = (
                _like_a_host(part, is_folder=part != share.file.name.name or share.file.is_hollow) for part in parts
            )
            in_paths.add(Hosts(named).first_in(parts) or next(filter(None, likely), ""))
        for names in ({*self.node_of.values(), *self.expected}, {self._name_above_all() or ""}, in_paths, named):
            if len(names := names - {""}) == 1:
                return names.pop()
        return ""

    def _is_for_the_jobs(self, share: Share) -> bool:
        """Unless it lies in the folder of a node that took no part in it."""
        if not share.is_a_job:
            return False
        took_part = Hosts(host for run in share.runs for host in run)
        return share not in self.node_of or took_part.named(self.node_of[share]) is not None

    def _as_a_fleet(self) -> None:
        found = self.found
        found.nodes = {node: [] for node in (*self.expected, *self.node_of.values(), *found.conflicts)}
        found.jobs = list(filter(self._is_for_the_jobs, self.shares))
        # One that broke off before its list of ranks lies among the others.
        folders = {share.file.name.parent for share in found.jobs}
        for share in (share for share in self.shares if share.tools == [NCCL_TESTS] and not share.has_rates):
            if share.file.name.parent in folders and share not in found.jobs and not share.node:
                found.jobs.append(share)
        for share in self.shares:
            if share in self.node_of:
                found.nodes[self.node_of[share]].append(share)
            else:
                found.unassigned.append(share)
        hosts = Hosts(found.nodes)
        for host in {host for share in found.jobs for run in share.runs for host in run}:
            found.nodes.setdefault(node_name(host, hosts), [])
        found.nodes = {node: found.nodes[node] for node in natural_order(found.nodes)}
        if self.expected and (unexpected := found.nodes.keys() - {*self.expected}):
            found.notes.append(f"Not in --hosts, and judged all the same: {fold(unexpected)}.")
        elif not self.expected and (guesses := self.guesses & found.nodes.keys()):
            said = f"{some(natural_order(guesses))}: taken as nodes only because like files lie under these names."
            found.notes.append(f"{said} If that is wrong: {TO_SETTLE}")

    def group(self) -> Grouping:
        self._find(self.listed, in_content=False)
        self._by_path()
        self._find(self.listed, in_content=True)
        self._by_content()
        if self.expected and (name := self._name_above_all()):
            self.node_of |= dict.fromkeys(self._open(), name)
        self._check()
        if self._is_one_node():
            self.found.nodes[self._lone_name()] = list(self.shares)
        else:
            self._as_a_fleet()
        return self.found


def node_name(host: str, known: Hosts) -> str:
    """Of a host as a log spells it. It names a folder, so it must be safe."""
    return known.named(host) or (host if is_host_name(host) else "_" + "".join(filter(str.isalnum, ascii(host)))[:64])


def group_by_node(shares: Sequence[Share], expected: Sequence[str] = ()) -> Grouping:
    return _Grouper(shares, expected).group()
