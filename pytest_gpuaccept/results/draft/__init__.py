"""A SKU file from the record of one run, or from those of a fleet. It extends the SKU that they were held to."""

from collections.abc import Collection
from pathlib import Path

from pytest_gpuaccept.results.draft.inventory import InventoryDrafter
from pytest_gpuaccept.results.draft.limits import LimitDrafter
from pytest_gpuaccept.results.draft.sample import sample_of
from pytest_gpuaccept.results.draft.text import Draft
from pytest_gpuaccept.results.draft.used import start_with_the_used_sku


def draft(results: Path, sku: str | None = None, hosts: Collection[str] = ()) -> Draft:
    """`sku` and `hosts` choose among a fleet's nodes."""
    text = Draft()
    sample = sample_of(text, results, sku, hosts)
    start_with_the_used_sku(text, sample)
    used = text.loaded()
    InventoryDrafter(text, used, sample).add_clauses()
    LimitDrafter(text, used, sample).add_limits()
    if "shipped" in text.values:
        text.comment("Which of these values came with the package. Leave this line as it is.", ("shipped",))
    return text
