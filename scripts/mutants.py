"""Puts a seeded sample of cosmic-ray's small faults into the rules, one at a time, and counts those that a test finds.

It needs `pip install cosmic-ray`, and works on copies of the checkout. Each survivor is printed as a diff.
"""

import argparse
import difflib
import os
import queue
import random
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast_from_path
from cosmic_ray.mutating import mutate_code

HOME = Path(__file__).resolve().parents[1]
PARTS = ("rules", "judge", "runs")
_LIMIT_S = 300


def _is_in_a_type(node):
    """The `|` of `int | None` is no operation."""
    while node.parent:
        before = node.get_previous_sibling()
        if node.parent.type in ("annassign", "tfpdef", "funcdef") and before in (":", "->") and node.type != "suite":
            return True
        node = node.parent
    return False


def places(file):
    """The mutants of each place. One `+` has eleven, which would outweigh all else if each were drawn by itself."""
    found, nodes = defaultdict(list), list(ast_nodes(get_ast_from_path(file)))
    for name in sorted(plugins.operator_names()):
        kind = plugins.get_operator(name)
        if kind.arguments():
            continue
        operator = kind()
        positions = ((node, position) for node in nodes for position in operator.mutation_positions(node))
        for occurrence, (node, position) in enumerate(positions):
            if not _is_in_a_type(node):
                found[position, name.partition("_")[0]].append((file.relative_to(HOME), operator, occurrence))
    return list(found.values())


def _tests_fail(copy, tests):
    command = [sys.executable, "-m", "pytest", "-xq", "-p", "no:cacheprovider", "-m", "not slow and not service"]
    env = os.environ | {"PYTHONPATH": str(copy)}
    try:
        code = subprocess.run([*command, *tests], cwd=copy, env=env, capture_output=True, timeout=_LIMIT_S).returncode
    except subprocess.TimeoutExpired:
        return True
    return code not in (0, 5)  # 5: no test was selected.


def survives(copy, file, operator, occurrence):
    """Its diff, if it does. Only the tests of its own part count, and those of its own module go first."""
    source = (HOME / file).read_text()
    mutant = mutate_code(source, operator, occurrence)
    folder = Path("tests", file.parent.name)
    own = folder / f"test_{file.name}"
    (copy / file).write_text(mutant)
    try:
        if (copy / own).exists() and _tests_fail(copy, [own]):
            return None
        if _tests_fail(copy, [folder, "--ignore", own, "--ignore-glob", "*_in_runs.py"]):
            return None
    finally:
        (copy / file).write_text(source)
    return "".join(difflib.unified_diff(source.splitlines(True), mutant.splitlines(True), str(file), str(file), n=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    files = [file for part in PARTS for file in sorted((HOME / "pytest_gpuaccept" / part).glob("*.py"))]
    every, chance = [place for file in files for place in places(file)], random.Random(options.seed)
    sample = [chance.choice(place) for place in chance.sample(every, options.count)]
    copies, cores = queue.Queue(), len(os.sched_getaffinity(0))

    def try_one(mutant):
        copy = copies.get()
        diff = survives(copy, *mutant)
        copies.put(copy)
        print(diff or "", end="", flush=True)
        return diff is None

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(cores) as pool:
        for n in range(cores):
            copy = shutil.copytree(HOME, Path(scratch, str(n)), ignore=shutil.ignore_patterns(".*"))
            copies.put(copy)
        if _tests_fail(copy, [*(f"tests/{part}" for part in PARTS), "--ignore-glob", "*_in_runs.py"]):
            sys.exit("The tests fail without a mutant.")
        killed = sum(pool.map(try_one, sample))
    print(
        f"{killed} of {len(sample)} were killed ({killed / len(sample):.1%}). They were drawn from {len(every)} places."
    )


if __name__ == "__main__":
    main()
