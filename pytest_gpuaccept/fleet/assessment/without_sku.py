"""Which contracts a node leaves open that gave no result, or that no file of the site's folder recognised."""

import contextlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.fleet.assessment.hosts import Host
from pytest_gpuaccept.fleet.transport.input_files import stored_folder
from pytest_gpuaccept.judge.unrecognised import UNRECOGNISED
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.spec.choice import listing, skus_by_name_alone
from pytest_gpuaccept.spec.sku_folder import SkuFolder


def possible_skus(hosts: Mapping[str, Host], records: Mapping[str, Record]) -> dict[str, list[str]]:
    """Their names, by host. A host that might be of any SKU is left out."""

    @cache
    def folder_of(run_folder: Path, reference: str | None) -> SkuFolder | None:
        with contextlib.suppress(BadInput):
            return stored_folder(run_folder, reference)
        return None

    found: dict[str, list[str]] = {}
    for name in (name for name, record in records.items() if not record.sku.sha256):
        host = hosts[name]
        folder = folder_of(host.folder, host.journal.settings.sku) if host.folder and host.journal else None
        is_unrecognised = any(check.id == UNRECOGNISED for check in records[name].checks)
        if is_unrecognised and not (folder and listing(folder, name)):
            found[name] = []
        elif folder:
            found[name] = [sku.name for sku in skus_by_name_alone(folder, name)]
    return found
