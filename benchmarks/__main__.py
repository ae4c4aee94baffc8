import argparse
import sys

from benchmarks import burn_in, fleet, history, imports, loads, long_burn_in, rails, runs, telemetry, training
from benchmarks.harness import Missing
from pytest_gpuaccept.cli.table import print_table

_MODULES = (loads, burn_in, long_burn_in, runs, imports, telemetry, training, fleet, history, rails)
BENCHMARKS = {each.__name__: each for module in _MODULES for each in module.ALL}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Run it on an idle machine.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(BENCHMARKS)}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", default="cpu", help="for matmul, copy, burn_in_checks and quick: cpu or cuda")
    parser.add_argument("--folder", default="/var/tmp", help="for disk")
    parser.add_argument("--nodes", type=int, help="for a brief fleet_report, fleet_growth, rehearsal or history")
    parser.add_argument("--against", metavar="CHECKOUT", help="for fleet_report and kernel_log: another version")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"unknown benchmark: {', '.join(unknown)}")
    rows, whole = [], True
    for name in options.names or BENCHMARKS:
        print(f"{name} ...", file=sys.stderr)
        try:
            rows += BENCHMARKS[name](options)
        except Missing as missing:
            whole = False
            print(f"  not measured: {missing}", file=sys.stderr)
    table = [(*row[:-1], "holds" if row.holds else "MISSED") for row in rows]
    print_table([("MEASURE", "OURS", "PEER", "RATIO (RANGE)", "TARGET", ""), *table])
    return 0 if whole and all(row.holds for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
