"""A tool's saved output as a record with its verdict."""

from functools import cache
from pathlib import Path, PurePosixPath

from pytest_gpuaccept.importing.builder import ImportBuilder
from pytest_gpuaccept.importing.files import SentFile
from pytest_gpuaccept.importing.node import import_file, import_node
from pytest_gpuaccept.importing.nodes import group_by_node
from pytest_gpuaccept.importing.shares import shares_of
from pytest_gpuaccept.record.verdict import conclude
from pytest_gpuaccept.spec.sku import load_sku

SAMPLES = Path(__file__).parents[1] / "data/samples"
sku_named = cache(load_sku)


def judged(tool, path, sku=None):
    record = import_file(tool, SentFile(PurePosixPath(path.name), path), sku).record
    conclude(record)
    return record


def recognised(path, sku=None):
    """As `judged`, but the content says what the tool is."""
    shares = shares_of(SentFile(PurePosixPath(path.name), path), stays_whole=True)
    record = import_node(shares, sku, next(iter(group_by_node(shares).nodes))).record
    conclude(record)
    return record


def imported(reader, text, sku=None):
    """By that reader alone, with a SKU's name or file."""
    builder = ImportBuilder.blank("import", ["sent"], sku and sku_named(sku))
    reader(builder, text)
    builder.expect_all_gpus()
    conclude(builder.record)
    return builder.record


def sample(name, *edits):
    """Each edit is of the last place that has the old text, which is the last GPU's or port's."""
    text = (SAMPLES / (name if "." in name else f"{name}.txt")).read_text()
    for old, new in edits:
        assert old in text
        text = new.join(text.rsplit(old, 1))
    return text
