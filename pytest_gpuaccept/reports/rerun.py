"""The shell commands that repeat a run, or some of its checks."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from pytest_gpuaccept.core.check_id import CheckId
from pytest_gpuaccept.core.secrets import HIDDEN
from pytest_gpuaccept.core.shipped import LOOKING_BACK
from pytest_gpuaccept.record.folder import PLAN_FILE, SKU_FILE
from pytest_gpuaccept.record.model import Check, Record
from pytest_gpuaccept.spec.plan import PLANS, burn_in_option, load_plan

# Neither the run's folder nor the link `latest` may come to show a run of a few checks.
_ELSEWHERE = '--gpuaccept-out="$(mktemp -d)"'
_MOST_IDS_OF_A_CHECK, _MOST_IDS = 3, 8
_FOR_RDMA = {"software.memlock", "software.peer_memory"}  # Unless the SKU asks, they apply only beside a NIC's load.


@lru_cache(maxsize=64)
def _length_option(shipped_plan: str, burn_in_s: float) -> tuple[str, ...]:
    plan = load_plan(shipped_plan)
    return (burn_in_option(burn_in_s),) if plan.has_burn_in and burn_in_s not in (0, plan.burn_in_s) else ()


def whole_run(record: Record, folder: Path, shipped_sku: str | None = None) -> list[str]:
    """With the copies of the SKU and the plan in the run's folder, since the user's files may have changed."""
    words = ["pytest", "--gpuaccept"]
    words.append(f"--gpuaccept-plan={record.plan if record.plan in PLANS.files else folder / PLAN_FILE}")
    if record.plan in PLANS.files and record.effort:
        words += _length_option(record.plan, record.effort.burn_in_s)
    if record.sku.named:
        words.append(f"--gpuaccept-sku={shipped_sku or folder / SKU_FILE}")
    if record.strict:
        words.append("--gpuaccept-strict")
    arguments = record.effort.arguments if record.effort else ()
    if record.simulated and not arguments:  # A rehearsal must not lead to a real run.
        words.append(f"--gpuaccept-simulate={folder / SKU_FILE}")
    return [*words, *arguments]


def _can_be_selected(check: Check) -> bool:
    """What a fleet found, or what is said of the run as a whole, is no test of pytest's."""
    if check.of_fleet or (check.carried_from and check.waiver):  # The latter may be of another plan.
        return False
    return CheckId.parse(check.id).suite not in ("run", "fleet") and not check.name.endswith(".collect")


def _selection(checks: Sequence[Check]) -> list[str]:
    """Nothing, where it takes the whole plan."""
    if any(check.name in LOOKING_BACK for check in checks):  # Without the loads they would pass.
        return []
    by_name = defaultdict(list)
    for check in checks:
        by_name[check.name].append(check.id)
    chosen = []
    for name, ids in by_name.items():
        chosen += ids if len(ids) <= _MOST_IDS_OF_A_CHECK else [name]
    if len(chosen) > _MOST_IDS:
        chosen = list(by_name)
    if _FOR_RDMA.intersection(by_name):
        chosen.append("loopback")  # No id, since the plan may lack that check.
    return ["-k", " or ".join(chosen)] if len(chosen) <= _MOST_IDS else []


def command(record: Record, checks: Iterable[Check]) -> str:
    """To paste where the run was started. Empty if there is none, or if each check's next step has a command."""
    if not record.command or record.rejudged or any(HIDDEN in word for word in record.command):
        return ""
    wanted = [check for check in checks if _can_be_selected(check) and not check.command]
    if not wanted:
        return ""
    return f"{shlex.join([*record.command, *_selection(wanted)])} {_ELSEWHERE}"
