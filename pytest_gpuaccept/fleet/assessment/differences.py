"""What comparing the nodes has shown, as findings on those nodes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from pytest_gpuaccept.core.text import brief, figure
from pytest_gpuaccept.judge.finding import Finding, error, warning
from pytest_gpuaccept.record.fleet import Fleet, Oddity, Outlier
from pytest_gpuaccept.record.model import Record
from pytest_gpuaccept.runs.parts import are_two_machines
from pytest_gpuaccept.runs.run import Run
from pytest_gpuaccept.spec.metrics import family_of

Findings = Iterator[tuple[str, str, Finding]]  # Each with its host and its check's id.
_LOOK_CLOSER = "Compare it with a healthy node by `gpuaccept diff`, and retest it."


def of_outliers(outliers: Sequence[Outlier], records: Mapping[str, Record], far_behind: Collection[str]) -> Findings:
    """Nothing is said twice: not what a node's own checks have found, nor that the GPUs of these hosts are slow."""
    known = {
        (host, part, entry.metric.rpartition(".")[0])
        for host, record in records.items()
        for check, entry in record.measurements
        if check.outcome != "passed"
        for part in (check.component, "node")
    }
    findings = ((host, check) for host, record in records.items() for check in record.findings)
    failed = {(host, check.component) for host, check in findings if check.is_bad and check.cause == "hardware"}
    for each in sorted(outliers, key=lambda each: each.component != "node"):
        where = each.hostname, each.component
        if each.hostname in far_behind and (family := family_of(each.metric)) and family.area == "GPU":
            continue
        if where not in failed and (*where, each.metric.rpartition(".")[0]) not in known:
            said = f"{each.component}: " if each.component != "node" else ""
            said += f"{each.metric} {figure(each.value)} {each.unit} is {each.how}."
            yield each.hostname, "fleet.outlier[node]", warning("hardware", said, _LOOK_CLOSER)


def of_versions(odd_ones_out: Sequence[Oddity]) -> Findings:
    for odd in odd_ones_out:
        said = f"{odd.component}: {odd.what} is {odd.value}, where other nodes of its SKU have {odd.usual}."
        yield odd.hostname, "fleet.versions[node]", warning("image", said, "Bring it to the same version.")


def of_serials(fleet: Fleet, run_of: Mapping[str, Path]) -> Findings:
    for serial in fleet.returned_serials:
        said = f"Serial {serial.serial} was rejected as {serial.places[0]}, and is back as {serial.places[1]}."
        action = "Ask the vendor for its repair record, and run the burn-in plan on it."
        yield serial.places[1].rpartition("/")[0], "fleet.serials[node]", warning("hardware", said, action)
    for serial in fleet.duplicate_serials:
        hosts = [place.rpartition("/")[0] for place in serial.places]
        # Runs at different times may have met one GPU in two VMs. Within one run, a machine was counted twice.
        one_run = len({run_of.get(host, host) for host in hosts}) == 1
        said = f"Serial {serial.serial} is in {brief(', '.join(serial.places), 200)}."
        action = "Check for two names of one machine, for a copied record, and for a part that was moved."
        for host in set(hosts):
            yield host, "fleet.serials[node]", (error if one_run else warning)("setup", said, action)


def of_shared_names(runs: Mapping[str, Sequence[Run]]) -> Findings:
    for host, (*earlier, latest) in runs.items():
        if any(are_two_machines(run.record, latest.record) for run in earlier):
            said = "Two machines have this name: two of its runs overlap in time, and have different GPUs."
            yield host, "fleet.serials[node]", error("setup", said, "Give each its own name, and test them again.")
