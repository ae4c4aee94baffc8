"""A tool's saved output as a record with its verdict."""

from pathlib import PurePosixPath

from pytest_gpuaccept.importing.files import SentFile
from pytest_gpuaccept.importing.node import import_file, import_node
from pytest_gpuaccept.importing.nodes import group_by_node
from pytest_gpuaccept.importing.shares import shares_of
from pytest_gpuaccept.record.verdict import conclude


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
