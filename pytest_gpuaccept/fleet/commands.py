"""What `gpuaccept fleet run`, `retest` and `report` do. Bad input is found before any load starts."""

import dataclasses
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.once import pytest_values, repeated_in
from pytest_gpuaccept.core.text import exact_time
from pytest_gpuaccept.fleet.assessment import drain
from pytest_gpuaccept.fleet.assessment.assess import ReportOptions, assess
from pytest_gpuaccept.fleet.assessment.node_labels import Marking
from pytest_gpuaccept.fleet.assessment.publish import prepare, publish
from pytest_gpuaccept.fleet.launchers.base import Launcher, require
from pytest_gpuaccept.fleet.launchers.kubernetes.kubectl import Kubectl, with_context
from pytest_gpuaccept.fleet.running import private, resume
from pytest_gpuaccept.fleet.running.control import has_controller, in_control, write_journal
from pytest_gpuaccept.fleet.running.fleet_run import FleetRun, begin
from pytest_gpuaccept.fleet.running.progress import say
from pytest_gpuaccept.fleet.running.repairs import read_repair
from pytest_gpuaccept.fleet.transport.input_files import InputFiles, located, stored_folder
from pytest_gpuaccept.record.fleet import JOURNAL, Fleet, Repair
from pytest_gpuaccept.record.locks import sole_writer
from pytest_gpuaccept.record.plain_files import require_plain
from pytest_gpuaccept.record.seal import check_key
from pytest_gpuaccept.runs.journal import GIVEN, OF_A_RUN, Journal, Settings, read_journal, trusted_journal
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.plan import load_plan
from pytest_gpuaccept.spec.sku_folder import SkuFolder, load_sku_or_folder
from pytest_gpuaccept.spec.waivers import load_waivers

_OF_ALL_LOADS = ("fleet.speed", "fleet.outlier", "fleet.retest")  # No figure that is carried forward settles these.
# Once a run has begun.
_FIXED = ("hosts", "plan", "burn_in_s", "sku", "checks", "simulate", "strict", "fabric", "rails", "hpl")


class Ending(NamedTuple):
    fleet: Fleet
    finished: bool
    drained: list[str]  # What --drain, --label and --taint did to each node.


def _for_nodes(typed: dict[str, Any], given: InputFiles, hosts: list[str]) -> dict[str, Any]:
    """The user's files are put into `given`, and named as the nodes will find them."""
    plan = partial(given.plan, hosts=hosts, burn_in_s=typed.get("burn_in_s"))
    packers: dict[str, Callable[[Any], object]] = {"plan": plan, "sku": given.sku}
    packers |= {"waivers": given.waivers, "checks": given.checks, "simulate": given.simulated}
    return {name: packers[name](value) if name in packers else value for name, value in typed.items()}


def _require_no_jobs(folder: Path, journal: Journal) -> None:
    """Another launcher cannot pick them up, and would start their tasks again on nodes that others are using."""
    for task in journal.tasks.values():
        if task.state == "running" and task.job_id:
            raise BadInput(
                f"job {task.job_id} of the run in {folder} may be running. "
                "End that run first, with `gpuaccept fleet stop` or `gpuaccept fleet run --resume`."
            )


def _require_time_for_burn_in(settings: Settings, plan_reference: str) -> None:
    plan = load_plan(plan_reference).with_burn_in(settings.burn_in_s)
    if plan.has_burn_in and settings.timeout_s and settings.timeout_s <= plan.burn_in_s:
        limit, length = exact_time(settings.timeout_s), exact_time(plan.burn_in_s)
        raise BadInput(f"--timeout {limit} would end every node within its burn-in of {length}. Raise it.")


@dataclass
class FleetCommand:
    typed: dict[str, Any]  # The settings that the command line gives, by their names in Settings.
    choose_launcher: Callable[[Settings, InputFiles], Launcher]
    key: Path | None
    scheduler: drain.SchedulerName | None
    drains: bool
    marking: Marking | None = None

    def __post_init__(self) -> None:
        own = [f"--gpuaccept-{name}={self.typed[name]}" for name in ("sku", "waivers") if name in self.typed]
        if problem := repeated_in([*own, *self.typed.get("pytest_arguments", ())]):
            raise BadInput(f"with the arguments after --, {problem}")
        if "--gpuaccept-burn-in" in pytest_values(self.typed.get("pytest_arguments", ())):
            raise BadInput("--gpuaccept-burn-in after -- would not reach the soak. Use `fleet run --burn-in`.")

    def _report_options(self, via: str | None) -> ReportOptions:
        if self.key:
            check_key(self.key)
        scheduler = self.scheduler or next((name for name in drain.PROGRAMS if name == via), None)
        if self.drains:
            if not scheduler:
                raise BadInput("--drain needs to know the scheduler. Add --scheduler slurm, pbs or kubernetes.")
            require(drain.PROGRAMS[scheduler], option="--drain")
        if self.marking:
            if scheduler != "kubernetes":
                raise BadInput("--label and --taint are for Kubernetes nodes. Add --scheduler kubernetes.")
            require("kubectl", option="--label or --taint")
        waivers = load_waivers(self.typed["waivers"]) if "waivers" in self.typed else None
        return ReportOptions(siblings=self.typed.get("siblings"), scheduler=scheduler, waivers=waivers)

    def _end(self, options: ReportOptions, settings: Settings | None, fleet: Fleet, finished: bool = True) -> Ending:
        done: list[str] = []
        for_kubectl = settings.kubectl_arguments if settings else []
        if self.drains and options.scheduler:
            done += drain.drain(options.scheduler, fleet.nodes, for_kubectl)
        if self.marking:
            done += self.marking.apply(Kubectl(for_kubectl), fleet.nodes)
        return Ending(fleet, finished, done)

    def _run(
        self, folder: Path, journal: Journal, given: InputFiles, launcher: Launcher, options: ReportOptions
    ) -> Ending:
        self.marking = self.marking and dataclasses.replace(self.marking, just_tested=True)
        run = FleetRun(folder.absolute(), journal, given, launcher, options, self.key)
        return self._end(options, journal.settings, *run.run())

    def start(self, folder: Path, hosts: list[str]) -> Ending:
        defaults = {"hosts": hosts, "plan": "standard", "via": "local" if "simulate" in self.typed else "ssh"}
        settings = Settings(**_for_nodes(defaults | self.typed, given := InputFiles(), hosts))
        _require_time_for_burn_in(settings, self.typed.get("plan", settings.plan))
        if settings.via == "kubernetes":
            settings.run_id, settings.site_arguments = secrets.token_hex(4), with_context(settings.site_arguments)
        options, launcher = self._report_options(settings.via), self.choose_launcher(settings, given)
        with begin(folder, given):
            return self._run(folder, Journal(settings=settings), given, launcher, options)

    def _require_same_run(self, folder: Path, stored: Settings, given: InputFiles, names: Sequence[str]) -> None:
        """The command that began a run may be repeated. It may not ask for another run."""
        fixed = _for_nodes({n: self.typed[n] for n in names if n in self.typed}, new := InputFiles(), stored.hosts)
        differing = [f"--{name}" for name, value in fixed.items() if value != getattr(stored, name)]
        differing = ["--burn-in" if each == "--burn_in_s" else each for each in differing]
        differing += given.complete_from(new)
        if differing:
            raise BadInput(f"{differing[0]} differs from the run in {folder}. Leave it out, or start a new run.")
        if lacking := given.not_stored:
            raise BadInput(f"{folder / lacking[0]} holds a secret, and so was not stored. Give --checks again.")

    def _take_new_folder(self, folder: Path, stored: Settings, given: InputFiles) -> None:
        """For the nodes that no file recognised. The others keep their results, so their SKUs must not change."""
        old, new = stored_folder(folder, stored.sku), load_sku_or_folder(self.typed["sku"])
        if not old or not isinstance(new, SkuFolder):
            raise BadInput("a retest takes --sku only as a folder, and only if its run had one. Leave it out.")
        digests = {sku.sha256 for sku in new.skus.values()}
        if changed := [sku.name for sku in old.skus.values() if sku.sha256 not in digests]:
            raise BadInput(
                f"SKU {changed[0]} is not as in the run in {folder}. A retest takes only other hosts and new files. "
                "Start a new run, or use `gpuaccept verify --rejudge`."
            )
        given.sku(self.typed["sku"])

    def _hosts_to_retest(self, fleet: Fleet, folder: Path, settings: Settings, repairs: list[Repair]) -> list[str]:
        hosts: list[str] = self.typed.get("hosts", [])
        if unknown := [host for host in hosts if host not in settings.hosts]:
            raise BadInput(f"{fold(unknown)} took no part in the run in {folder}.")
        if not hosts:
            nodes = (node for node in fleet.nodes if node.hostname in settings.hosts)
            hosts = [node.hostname for node in nodes if node.verdict in ("rejected", "incomplete")]
        hosts = [*hosts, *(host for repair in repairs if not repair.is_link for host in repair.hosts)]
        say(f"retest: {fold(hosts) or 'no node by itself'}")
        return hosts

    def go_on(self, folder: Path, *, retest: bool = False, whole: bool = False, repaired: Sequence[str] = ()) -> Ending:
        """Resumes the run in the folder, or repeats what failed in it."""
        read_journal(folder)  # No lock is put into a folder that holds no run.
        with in_control(folder), sole_writer(folder):
            require_plain(folder, OF_A_RUN)
            journal, given = trusted_journal(folder), InputFiles.read(folder)
            self._require_same_run(folder, journal.settings, given, ["checks"] if retest else _FIXED)
            if retest and "sku" in self.typed:
                self._take_new_folder(folder, journal.settings, given)
            changes = {name: value for name, value in self.typed.items() if name not in (*_FIXED, *private.OPTIONS)}
            stored = journal.settings.faults
            changes["faults"] = stored + [each for each in changes.get("faults", ()) if retest or each not in stored]
            settings = replace(journal.settings, **_for_nodes(changes, given, []))
            _require_time_for_burn_in(settings, located(folder, settings.plan))
            is_same_way = settings.via == journal.settings.via
            if retest and not is_same_way:
                _require_no_jobs(folder, journal)
            settings = journal.settings = private.restored(settings, self.typed, is_same_way=is_same_way)
            options, launcher = self._report_options(settings.via), self.choose_launcher(settings, given)
            if retest:
                repairs = [read_repair(typed, journal) for typed in repaired]
                fleet = assess(folder, folder, options).fleet
                hosts = self._hosts_to_retest(fleet, folder, settings, repairs)
                anew = {node.hostname for node in fleet.nodes if any(c.name in _OF_ALL_LOADS for c in node.findings)}
                resume.retest(journal, hosts, whole=whole, repairs=repairs, anew=anew)
            else:
                resume.resume(journal, settings.hosts)
            prepare(folder)
            given.save(folder)
            return self._run(folder, journal, given, launcher, options)

    def _keep_waivers(self, folder: Path, journal: Journal) -> None:
        """For the reports and retests that follow."""
        require_plain(folder, [GIVEN])
        journal.settings.waivers = (given := InputFiles()).waivers(self.typed["waivers"])
        prepare(folder)  # The earlier seal no longer fits the journal.
        try:
            given.save(folder)
            write_journal(journal, folder)
        except OSError as error:
            raise BadInput(f"cannot write to {folder}: {error.strerror}.") from None

    def report(self, folder: Path, out: Path) -> Ending:
        if has_controller(out):
            raise BadInput(f"a fleet run is going on in {out}. For a report so far, name another folder with --out.")
        journal = trusted_journal(folder) if (folder / JOURNAL).exists() else None
        settings = journal.settings if journal else None
        options = self._report_options(settings.via if settings else None)
        options.hosts = self.typed.get("hosts", ())
        if settings and settings.kubectl_arguments and (self.drains or self.marking):
            settings = private.restored(settings, self.typed, needed=["site_arguments"])
        if not folder.is_dir():
            raise BadInput(f"{folder} is not a folder.")
        with sole_writer(out):
            if journal and "waivers" in self.typed and out.samefile(folder):
                self._keep_waivers(folder, journal)
            del journal  # The report reads it again, and that of a large fleet takes hundreds of MB.
            fleet = publish(folder, out, options, self.key, keep_earlier=True)
        return self._end(options, settings, fleet)
