"""`gpuaccept faults`"""

import argparse
from collections.abc import Callable

from pytest_gpuaccept.cli.table import print_table
from pytest_gpuaccept.record.verdict import EXIT_OK


def _list(_: argparse.Namespace) -> int:
    from pytest_gpuaccept.simulation.catalogue import FAULTS, MAKERS, ODDITIES
    from pytest_gpuaccept.simulation.fleet_faults import FLEET_FAULTS

    print("pytest --gpuaccept --gpuaccept-simulate SKU:FAULT[=PART],...\n")
    rows = [(it.name, it.plan, it.verdict, it.cause or "", MAKERS.get(it.name, "any"), it.summary) for it in FAULTS]
    print_table([("FAULT", "SHOWN BY PLAN", "VERDICT", "CAUSE", "GPUS", "WHAT HAPPENS"), *rows])
    print()
    oddities = [(entry.name, MAKERS.get(entry.name, "any"), entry.summary) for entry in ODDITIES]
    print_table([("HEALTHY ODDITY", "GPUS", "WHAT HAPPENS"), *oddities])
    print("\ngpuaccept fleet run --simulate SKU --fault HOSTS:FAULT,... takes all of those, and these:\n")
    print_table([("FAULT OF A FLEET", "WHAT HAPPENS"), *FLEET_FAULTS.items()])
    return EXIT_OK


def add_to(add_command: Callable[..., argparse.ArgumentParser]) -> None:
    add_command("faults", help="list what --gpuaccept-simulate can rehearse").set_defaults(run=_list)
