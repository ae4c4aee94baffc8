"""Host lists, such as gpu[001-128],login1.

ClusterShell reads one term at a time, and spells ranges. Its own sets take quadratic time for names with several
numbers, such as ip-10-7-13-31.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from math import prod

MAX_HOSTS = 20_000
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
_LIST = re.compile(r"[A-Za-z0-9_.,!/\[\]-]+")
_NUMBER = re.compile(r"[0-9]+")
_BETWEEN_TERMS = re.compile(r"(?<!,),(?!,|[0-9,/-]*\])")  # A single comma, outside brackets.

_Block = tuple[tuple[str, ...], ...]  # The numbers for each position of a pattern. Every combination is a host.


def is_host_name(name: str) -> bool:
    """Such a name is no option, no path and no syntax of a shell or a scheduler."""
    return bool(_NAME.fullmatch(name))


def _split(name: str) -> tuple[str, list[str]]:
    """r1n07 has the pattern r%sn%s, and the numbers 1 and 07."""
    return _NUMBER.sub("%s", name), _NUMBER.findall(name)


def shape_of(name: str) -> str:
    """The same for names that differ only in their numbers."""
    return _NUMBER.sub("0", name)


def without_domain(host: str) -> str:
    return host if host[:1].isdigit() else host.partition(".")[0]


def _by_value(number: str) -> tuple[int, str]:
    return len(number), number


def _place(name: str) -> tuple[str, list[tuple[int, str]]]:
    pattern, numbers = _split(name)
    return pattern, list(map(_by_value, numbers))


def _names_in(term: str) -> Collection[str]:
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    if is_host_name(term):
        return [term]
    if not _LIST.fullmatch(term) or re.search(r"\d{6}[\d,/-]*\]", term):
        raise ValueError(f"'{term[:80]}' is not a host list such as gpu[001-128],gpu200.")
    try:
        nodes: Collection[str] = NodeSet(term, resolver=RESOLVER_NOGROUP)
    except NodeSetException as error:
        raise ValueError(f"'{term[:80]}' is not a host list such as gpu[001-128],gpu200: {error}") from None
    return nodes


def _too_few_or_many(count: int) -> ValueError:
    return ValueError(f"the list names {count} hosts. Name from 1 to {MAX_HOSTS}.")


def expand(typed: str) -> tuple[str, ...]:
    """Every name, once, by pattern and then by number. Commas, spaces and line ends separate. Raises ValueError."""
    tidy = re.sub(r"\[[^\]]*\]", lambda inside: "".join(inside[0].split()), re.sub(r"#.*", "", typed))
    names: set[str] = set()
    for word in filter(None, (spelled.strip(",\"'") for spelled in tidy.split())):
        # A ! takes names away from all that comes before it in its word.
        for term in [word] if "!" in word else _BETWEEN_TERMS.split(word):
            if (count := len(nodes := _names_in(term))) > MAX_HOSTS:
                raise _too_few_or_many(count)
            names.update(nodes)
            if len(names) > MAX_HOSTS:
                raise _too_few_or_many(len(names))
    if not names:
        raise _too_few_or_many(0)
    ordered = tuple(sorted(names, key=_place))
    if odd := next((name for name in ordered if not is_host_name(name)), None):
        raise ValueError(f"'{odd[:80]}' is not a host name.")
    return ordered


def _merged(blocks: list[_Block]) -> list[_Block]:
    """Joins the blocks that differ in one position only, for each position from the last. The largest comes first."""
    for axis in reversed(range(len(blocks[0]))):
        along: dict[_Block, list[str]] = defaultdict(list)
        for block in blocks:
            along[block[:axis] + block[axis + 1 :]] += block[axis]
        blocks = [(*rest[:axis], tuple(sorted(own, key=_by_value)), *rest[axis:]) for rest, own in along.items()]
    return sorted(blocks, key=lambda block: (-prod(map(len, block)), [(-len(own), own[0], own[-1]) for own in block]))


def _ranges(numbers: tuple[str, ...]) -> str:
    from ClusterShell.RangeSet import RangeSet

    return f"[{RangeSet(numbers)}]" if len(numbers) > 1 else numbers[0]


def fold(names: Iterable[str]) -> str:
    """The inverse of `expand`. Names that a record brought, and that are no host names, are listed as they are."""
    every = list(dict.fromkeys(names))
    by_pattern: dict[str, list[_Block]] = defaultdict(list)
    for pattern, numbers in map(_split, filter(is_host_name, every)):
        by_pattern[pattern].append(tuple((number,) for number in numbers))
    terms = [
        pattern % tuple(map(_ranges, block)) for pattern in sorted(by_pattern) for block in _merged(by_pattern[pattern])
    ]
    return ",".join([*terms, *(name for name in every if name and not is_host_name(name))])


class HostList(str):
    @classmethod
    def parse(cls, typed: str) -> "HostList":
        expand(typed)
        return cls(typed)

    @property
    def names(self) -> tuple[str, ...]:
        return expand(self)
