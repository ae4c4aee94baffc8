"""Interleaving, and the rows of the table."""

import shutil
import subprocess
from statistics import mean
from typing import NamedTuple


class Row(NamedTuple):
    measure: str
    ours: str
    peer: str
    result: str
    target: str
    holds: bool


class Missing(Exception):
    """The peer is not installed."""


def program(name, package):
    if path := shutil.which(name):
        return path
    raise Missing(f"{name} is not installed (Debian: apt install {package})")


def output_of(*argv, **options):
    return subprocess.run(list(map(str, argv)), check=True, capture_output=True, text=True, **options).stdout


def interleaved(ours, peer, rounds):
    """Both, in turn and in alternating order, so that a noisy machine treats them alike."""
    pairs = []
    for turn in range(rounds):
        first, second = (ours, peer) if turn % 2 else (peer, ours)
        figures = first(), second()
        pairs.append(figures if turn % 2 else figures[::-1])
    return pairs


def ratio_row(measure, peer_name, unit, pairs, least, most=float("inf")):
    """The figures of the round whose ratio is the median, that ratio, and the range of all."""
    ratios = [ours / peer for ours, peer in pairs]
    by_ratio = sorted(pairs, key=lambda pair: pair[0] / pair[1])
    middle = by_ratio[(len(pairs) - 1) // 2 : len(pairs) // 2 + 1]  # Of an even number, two rounds.
    ours, peer = (mean(column) for column in zip(*middle, strict=True))
    return Row(
        measure,
        f"{ours:.4g} {unit}",
        f"{peer:.4g} ({peer_name})",
        f"{ours / peer:.2f} ({min(ratios):.2f}-{max(ratios):.2f})",
        f"{least} or more" if most == float("inf") else f"{least} to {most}",
        least <= ours / peer <= most,
    )
