"""For tables of cases: a finding in a word or two, and a SKU in a line."""

from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_gpuaccept.spec.sku import Sku, load_sku
from pytest_gpuaccept.spec.sku_file import SkuFile


def gist(found):
    """Such as "failed hardware", "noted" or "passed"."""
    if found is None:
        return None
    if found.outcome == "passed" and found.note:
        return "noted"
    return f"{found.outcome} {found.cause}" if found.cause else found.outcome


def clauses(found):
    return [(judged.key, judged.found, judged.met) for judged in found.clauses]


def sku_with(**sections):
    return Sku(SkuFile(**sections))


def sku_of(text):
    with TemporaryDirectory() as folder:
        (file := Path(folder, "ours.yaml")).write_text(text)
        return load_sku(str(file))
