"""One rank of a load across nodes, as torchrun starts it. It leaves its answer in a file."""

import importlib
import os
import signal
import sys
import traceback
import typing
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from pytest_gpuaccept.core import children
from pytest_gpuaccept.loads.binding import bind
from pytest_gpuaccept.loads.model import Result


class RankReport(Struct):
    rank: int
    ranks: int  # As the process group counts them.
    gpu: str | None = None
    result: Result | None = None
    failure: children.Failure | None = None


def _typed(function: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    kinds = typing.get_type_hints(function.__wrapped__)
    return {name: msgspec.convert(value, kinds[name]) for name, value in arguments.items()}


def main(job: Path, out: Path) -> int:
    children.end_with_parent(signal.SIGKILL)
    load, arguments, slots = msgspec.json.decode(job.read_bytes())
    rank, place = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
    slot = slots[place]
    bind(slot["cpus"], slot["numa_node"])
    import torch.distributed as dist

    from pytest_gpuaccept.loads.probe import first_kernel

    device = f"cuda:{place}" if slot["gpu"] else "cpu"
    module, name = load.split(":")
    try:
        first_kernel(device, slot["gpu"])  # Also proves that this is the GPU that was certified.
        function = getattr(importlib.import_module(f"pytest_gpuaccept.loads.{module}"), name)
        result = function(device, "env://", rank, int(os.environ["WORLD_SIZE"]), **_typed(function, arguments))
        report = RankReport(rank, dist.get_world_size(), slot["gpu"], result)
    except Exception as error:  # noqa: BLE001 - handed to the controller, which never reads it as a pass
        traceback.print_exc()
        report = RankReport(rank, 0, slot["gpu"], failure=children.Failure.of(error))
    (out / f"rank-{rank}.json").write_bytes(msgspec.json.encode(report))
    if report.result:
        dist.barrier()  # The first node holds the store, and must not leave while another still needs it.
        dist.destroy_process_group()
    return 0 if report.result else 1


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
