"""`gpuaccept fleet reason`"""

import argparse
import sys

from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.fleet.assessment.drain_reason import reason_of_record
from pytest_gpuaccept.record.verdict import EXIT_OK
from pytest_gpuaccept.results.folders import record_file
from pytest_gpuaccept.runs.node import as_it_stands


def reason(options: argparse.Namespace) -> int:
    """The standard output is only the reason, for a script to pass on."""
    record = as_it_stands(record_file(options.folder))
    print(printable(record.summary), file=sys.stderr)
    if line := reason_of_record(record):
        print(line)
    return EXIT_OK
