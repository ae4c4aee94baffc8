"""The pieces of a path that could be a host's name: what is left without the words for tools, runs and devices."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

_ENDINGS = re.compile(
    r"(?:\.(?:(?:log|out|txt)(?:\.\d+)?|err|std(?:out|err)|xml|json|[ct]sv|dat|md|tar|t?[gx]z|bz2|zip|[oe]\d+))+$", re.I
)
_TOOL_WORDS = {
    "nvidia-bug-report": r"(?:nvidia[-_ ]?)?bug[-_ ]?reports?",
    "nvidia-smi": r"(?:nvidia[-_ ]?|nv)?smi(?:[-_][qxL])*|nvlink(?:[-_][se])?|topo(?:logy|[-_]m)?|query",
    "dmesg": r"dmesg(?:[-_]T)?|kern(?:el)?|syslog|messages|journal(?:ctl)?|kmsg|xid[-_]?\d*",
    "dcgm": r"dcgmi?(?:[-_]?diag)?(?:[-_]r[1-4])?|diag",
    "nccl-tests": r"nccl(?:[-_]?tests?)?|(?:all_?reduce|all_?gather|all_?to_?all|reduce_?scatter|broadcast|sendrecv"
    r"|reduce|gather|scatter)(?:_perf)?",
    "nvbandwidth": r"nvbandwidth",
    "bandwidthtest": r"bandwidth(?:test)?",
    "p2pbandwidthlatencytest": r"p2p\w*",
    "stream": r"stream",
    "hpl": r"x?hpl(?:[-_]mxp)?|linpack",
    "perftest": r"perftest|ib_(?:write|read|send)_(?:bw|lat)",
    "fabricmanager": r"(?:nv-|nvidia-)?fabric[-_]?manager",
    "gpu-burn": r"gpu[-_]?burn",
    "ibstat": r"ibstat(?:us)?",
    "ibv_devinfo": r"ibv[-_]devinfo",
    "lspci": r"lspci(?:[-_][nv]+)?",
    "mlxlink": r"m(?:lx|st)link",
    "smartctl": r"smartctl|smart[-_]log",
}
_DATE = r"20\d\d[-_]?[01]\d[-_]?[0-3]\d(?:[-_T ]?[0-2]\d[-_:.]?[0-5]\d(?:[-_:.]?[0-5]\d)?Z?)?"
_ANYWHERE = rf"{_DATE}|sosreport|mlx\d_\w+|nvme\d+(?:n\d+)?"
# These may be within a host's name, as in test-node-01. So they count only at its end, or between underscores.
_OF_A_RUN = (
    r"logs?|results?|outputs?|out|reports?|tests?|perf|xml|text|json|csv|readme|notes|std(?:out|err)|errors?|all|full"
    r"|before|after|old|new|first|second|final|latest|copy|retest|rerun|client|server|pairs?"
    r"|(?:run|try|attempt|day|week|boot|job|batch|round|pass|iter|slurm)[-_]?\d*"
)
_OF_A_SETTING = r"(?:rank|numa|socket|port|nic|dev|device|np|ppn|qp)-?\d+|\d+(?:[kmgt]i?b?|x\d+|gpus?|nodes?|ranks?)"
_ALONE = re.compile(f"{_OF_A_RUN}|{_OF_A_SETTING}", re.IGNORECASE)
_AT_AN_END = re.compile(rf"^(?:(?:logs?|results?|outputs?)-(?!\d))+|(?:[-.](?:{_OF_A_RUN}))+$", re.IGNORECASE)
_LIKE_A_HOST = re.compile(
    r"(?:.*[-_.])?(?:(?:[a-z]*node|host|server|srv|worker|compute|tray|dgx|hgx|cn)[-_]?(?:[a-z]\d+-)?\d+|gpu[-_]?\d\d+"
    r"|ip(?:-\d+){4}|(?:node|host)[-_][a-z])(?:[-_.].*)?|\d+(?:\.\d+){3}",
    re.IGNORECASE,
)
_GROUP = re.compile(r"(?:rack|row|pod|su|cluster|zone|site|dc|chassis)(?:[-_]?(?:\w?\d+|[a-z]))?", re.IGNORECASE)
_OF_A_GPU = re.compile(r"gpu-?\d", re.IGNORECASE)
# One node has one output of these. Of the others it may have many, each with its own settings.
OF_A_WHOLE_NODE = frozenset(
    ("dmesg", "nvidia-bug-report", "nvidia-smi", "dcgm", "lspci", "ibstat", "ibstatus", "ibv_devinfo", "fabricmanager")
)
_OF_ONE_GPU = frozenset(("bandwidthtest", "stream", "gpu-burn"))


class Piece(NamedTuple):
    text: str
    is_folder: bool

    @property
    def shape(self) -> str:
        return re.sub(r"\d+", "0", self.text)

    @property
    def is_like_a_host(self) -> bool:
        return bool(_LIKE_A_HOST.fullmatch(self.text))

    @property
    def is_a_group(self) -> bool:
        """Of nodes, as a rack is."""
        return bool(_GROUP.fullmatch(self.text))


def _words_of(tools: Iterable[str]) -> re.Pattern[str]:
    words = "|".join((*(_TOOL_WORDS[tool] for tool in tools if tool in _TOOL_WORDS), _ANYWHERE))
    return re.compile(rf"(?<![a-z0-9])(?:{words})(?![a-z0-9])", re.IGNORECASE)


_ANY_TOOL = _words_of(_TOOL_WORDS)


def names_a_tool(file_name: str) -> bool:
    return re.search(rf"(?<![a-z0-9])(?:{'|'.join(_TOOL_WORDS.values())})(?![a-z0-9])", file_name, re.I) is not None


def without_endings(name: str) -> str:
    return _ENDINGS.sub("", name)


def _words_in(name: str, tools: Collection[str]) -> Iterator[str]:
    """A tool's word that a number follows is a name, as in stream-01, unless the file is of that tool."""

    def cut(word: re.Match[str]) -> str:
        is_numbered = re.match(r"-\d", name[word.end() :])
        return word[0] if is_numbered and tools and not _words_of(tools).fullmatch(word[0]) else "/"

    for between in _ANY_TOOL.sub(cut, name).split("/"):
        yield from re.split(r"[^A-Za-z0-9.-]+", between)
        yield ""


def pieces_of(name: str, tools: Collection[str] = (), *, is_folder: bool) -> list[Piece]:
    """Of one folder's or file's name. `tools` are those whose output the file holds."""
    texts: list[str] = []
    goes_on = False
    for word in _words_in(without_endings(name), tools):
        word = word.strip("-.")
        word = "" if _ALONE.fullmatch(word) else _AT_AN_END.sub("", word)
        if (
            word
            and goes_on
            and (is_folder or not re.search(r"[A-Za-z].*\d|\d\.\d", word))
            and (is_folder or word.isdecimal() or not re.search(r"\d", texts[-1]))
        ):
            texts[-1] += f"_{word}"  # As in gpu_01 and node_a, but not in n1_health or health_n1.
        elif word and (is_folder or not word.isdecimal()):
            texts.append(word)
        else:
            word = ""
        goes_on = bool(word)
    return [Piece(text[:200], is_folder) for text in texts]


def are_gpus(names: Collection[str], tools: Collection[str]) -> bool:
    """Whether gpu0, gpu1 and so on are the GPUs of one node. Hosts have such names too, but count from 1."""
    if not all(map(_OF_A_GPU.fullmatch, names)) or not OF_A_WHOLE_NODE.isdisjoint(set(tools) - {"nvidia-smi", "dcgm"}):
        return False
    return any(name.endswith("0") for name in names) or (bool(tools) and _OF_ONE_GPU.issuperset(tools))


def can_name_a_node(label: str, tools: Collection[str]) -> bool:
    """A script may also put the name of a device, a rank or a run before each line."""
    return bool(pieces_of(label, tools, is_folder=True))


def _tokens(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[a-z0-9]+", name.lower()))


class Hosts:
    """Finds known hosts in a path or a log, in any case, and with or without their domain."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_tokens = {_tokens(name): name for name in names}
        short: dict[tuple[str, ...], list[str]] = {}
        for name in self._by_tokens.values():
            if not name[0].isdigit():
                short.setdefault(_tokens(name.partition(".")[0]), []).append(name)
        self._by_tokens = {tokens: own[0] for tokens, own in short.items() if len(own) == 1} | self._by_tokens
        self._longest = max(map(len, self._by_tokens), default=0)

    def named(self, host: str) -> str | None:
        short = host if host[:1].isdigit() else host.partition(".")[0]
        found = self._by_tokens.get(_tokens(host)) or self._by_tokens.get(_tokens(short))
        return None if found and "." in found and "." in host and _tokens(found) != _tokens(host) else found

    def first_in(self, parts: Sequence[str]) -> str | None:
        """The outermost, and of those the longest: gpu002 in gpu002/allreduce_n8.log, though n8 be a host too."""
        tokens = _tokens("/".join(map(without_endings, parts)))
        for start in range(len(tokens)):
            for length in range(self._longest, 0, -1):
                if name := self._by_tokens.get(tokens[start : start + length]):
                    return name
        return None
