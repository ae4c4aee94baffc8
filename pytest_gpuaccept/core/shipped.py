"""Where the shipped folders are: inside the package in a wheel, beside it in a checkout."""

import re
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
_HOME = PACKAGE if (PACKAGE / "suites").is_dir() else PACKAGE.parent

SUITES = _HOME / "suites"
THRESHOLDS = _HOME / "thresholds"
SITE_NAMESAKE = "site_"  # Begins the id of a site's check that has the name of a shipped one.
WEAR_PREFIX = "wear."  # Begins the metrics that tell of a part's ageing.
FLEET_SUITES = ("fleet", "fabric", "scaling")  # A fleet makes their checks, and pytest does not.
_ONLY_LOOKING = ("inventory.", "software.", "health.")
LOOKING_BACK = (
    "health.under_load", "health.gpu_counters", "health.nic_counters", "health.host_memory", "health.nvme",
    "health.bmc_events", "health.bmc_sensors", "health.xid", "health.kernel_log", "health.nic_log", "health.nic_flaps",
    "cables.error_rates",
)  # fmt: skip
"""The checks that run last, and judge what the loads did to the node."""


@cache
def shipped_checks() -> list[str]:
    """Every SUITE.CHECK, read from the files themselves: no setting of pytest can hide one from this list."""
    return [
        f"{path.stem.removeprefix('test_')}.{name}"
        for path in sorted(SUITES.glob("test_*.py"))
        for name in re.findall(r"^def test_(\w+)", path.read_text(), re.MULTILINE)
    ]


@cache
def shipped_loads() -> frozenset[str]:
    """The checks that do more than look at the node."""
    return frozenset(check for check in shipped_checks() if not check.startswith(_ONLY_LOOKING))
