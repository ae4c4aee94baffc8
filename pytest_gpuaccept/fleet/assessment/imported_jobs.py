"""What an import found that is no one node's. No journal holds it, so each report takes it from those before."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import printable
from pytest_gpuaccept.judge.check_builder import check_of
from pytest_gpuaccept.judge.finding import error
from pytest_gpuaccept.judge.waivers import unwaived
from pytest_gpuaccept.record.fleet import FLEET, Fleet, read_fleet
from pytest_gpuaccept.record.folder import EARLIER
from pytest_gpuaccept.record.model import SEVERITY, Check
from pytest_gpuaccept.record.plain_files import is_plain
from pytest_gpuaccept.record.seal import listed_digests, sha256_of
from pytest_gpuaccept.runs.reading import Found

COMPONENT = "import"  # Tells these checks from those that a report makes anew.
_RESTORE = "Restore it, or import the files again into a new folder."


def of_report(fleet: Fleet) -> list[Check]:
    return [unwaived(check) for check in fleet.checks if check.component == COMPONENT]


def _read(folder: Path) -> Fleet | None:
    """Raises BadInput if the report is not as it was sealed."""
    sealed, file = listed_digests(folder, FLEET).get(FLEET), folder / FLEET
    if sealed and not (is_plain(file) and sha256_of(file) == sealed):
        raise BadInput(f"{file} was changed or is missing")
    return read_fleet(file) if is_plain(file) else None


def _folders(found: Found) -> list[Path]:
    """That may hold a report. Of two that were written in one second, the one that was moved aside comes first."""
    imports = {file.parents[2] for file in found.records if len(file.relative_to(found.top).parts) > 2}
    homes = {found.top, *imports, *found.seals}
    homes |= {each for home in homes for each in home.glob(f"{EARLIER}*") if not each.is_symlink()}
    return sorted(homes, key=lambda folder: (-len(folder.parts), folder))


def _terms(check: Check) -> set[tuple[object, ...]]:
    return {
        (entry.metric, entry.min, entry.warn, entry.details.get("ranks"), entry.details.get("size_bytes"))
        for entry in check.measurements
    }


def _standing(checks: Iterable[Check]) -> Iterator[Check]:
    """Oldest first. A check takes another's place if it is as bad, or has measured the same under the same limits."""
    by_id: dict[str, Check] = {}
    lifted = set()
    for check in checks:
        earlier = by_id.setdefault(check.id, check)
        if SEVERITY[check.outcome] >= SEVERITY[earlier.outcome] or not earlier.is_bad:
            by_id[check.id] = check
        elif check.measurements and _terms(earlier) <= _terms(check):
            by_id[check.id] = check
            lifted.add(check.id)
    # A healthy link is shown only where it lifts a failure.
    return (c for c in by_id.values() if c.outcome != "passed" or not c.link_ends or c.id in lifted)


def checks_below(found: Found, new: Sequence[Check]) -> list[Check]:
    """Those that stand, of the reports below the folder and the `new` ones."""
    reports, lost = {}, []
    for folder in _folders(found):
        try:
            if fleet := _read(folder):
                reports[folder] = fleet
        except (BadInput, OSError):
            lost.append(folder)
    in_order = sorted(reports, key=lambda folder: reports[folder].written)
    stored = [(folder, check) for folder in in_order for check in of_report(reports[folder])]
    # Of a report that was moved aside, only the failures count, and what has lifted them.
    failed = {check.id for _, check in stored if check.outcome == "failed"}
    earlier = [check for folder, check in stored if check.id in failed or not folder.name.startswith(EARLIER)]
    checks = list(_standing([*earlier, *(replace(check, component=COMPONENT) for check in new)]))
    if lost:
        said = f"{lost[0] / FLEET} was changed or is missing. It alone holds what an import found between nodes."
        checks.append(check_of("fleet.imported[fleet]", error("setup", printable(said), _RESTORE)))
    return checks
