"""Which machine each host is, when a rehearsal is given a folder of SKUs."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from pytest_gpuaccept.spec.choice import listing
from pytest_gpuaccept.spec.sku_folder import SkuFolder


def files_of(folder: SkuFolder, hosts: Sequence[str]) -> dict[str, Path]:
    """A host is built as the file that lists it. The others are built as the files without a list, in turn."""
    without_a_list = [file for file, sku in folder.skus.items() if not sku.declared.recognise.hosts]
    in_turn = itertools.cycle(without_a_list or folder.skus)
    return {host: own[0] if (own := listing(folder, host)) else next(in_turn) for host in hosts}
