"""Reads the published measurements of real clusters."""

import csv
import gzip
from collections import defaultdict
from statistics import median


def rates_in(file, time_of=median):
    """By node and GPU: one over the median of its times, or over another of them."""
    times = defaultdict(lambda: defaultdict(list))
    with gzip.open(file, "rt") as lines:
        for row in csv.DictReader(lines):
            if row["cabinet"] != "-1":
                times[f"{row['cabinet']}-{row['node']}"][row["uuid"]].append(float(row["perf"]))
    return {node: {f"gpu{n}": 1 / time_of(own) for n, own in enumerate(gpus.values())} for node, gpus in times.items()}
