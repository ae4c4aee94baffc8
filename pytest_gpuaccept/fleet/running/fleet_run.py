"""A whole fleet run: every node alone, then nodes of the same SKU together, then the report."""

import contextlib
import math
import os
import resource
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.text import brief, counted, duration
from pytest_gpuaccept.fleet.assessment.assess import ReportOptions
from pytest_gpuaccept.fleet.assessment.publish import prepare, publish
from pytest_gpuaccept.fleet.launchers.base import Launcher, Refused
from pytest_gpuaccept.fleet.running import private
from pytest_gpuaccept.fleet.running.control import in_control, save_journal
from pytest_gpuaccept.fleet.running.engine import Engine, Interrupted
from pytest_gpuaccept.fleet.running.progress import FleetProgress
from pytest_gpuaccept.fleet.stages import fabric, hpl, racks, rail_trials, rails, scaling, soak
from pytest_gpuaccept.fleet.stages.jobs import Member, NodeGroup, member_of
from pytest_gpuaccept.fleet.stages.nodes import NodeStage
from pytest_gpuaccept.fleet.transport.estimate import Estimate
from pytest_gpuaccept.fleet.transport.input_files import InputFiles, located
from pytest_gpuaccept.judge.waivers import today
from pytest_gpuaccept.record.fleet import JOURNAL, Fleet, Task
from pytest_gpuaccept.record.folder import RESULT, SKU_FILE
from pytest_gpuaccept.record.locks import sole_writer
from pytest_gpuaccept.record.model import Check, read_record
from pytest_gpuaccept.record.verdict import without_the_fleet
from pytest_gpuaccept.runs.between_nodes import ever_failed
from pytest_gpuaccept.runs.journal import (
    LAUNCH,
    NODES,
    OF_A_RUN,
    OPEN,
    Journal,
    read_journal,
)
from pytest_gpuaccept.runs.order import MOVED_ASIDE
from pytest_gpuaccept.spec.flat import require_flat
from pytest_gpuaccept.spec.hosts import fold
from pytest_gpuaccept.spec.plan import RailTest, load_plan
from pytest_gpuaccept.spec.sku import load_sku_file
from pytest_gpuaccept.spec.waivers import load_waivers

_USUAL_ROUNDS = 3


@contextlib.contextmanager
def begin(folder: Path, given: InputFiles) -> Iterator[None]:
    """Holds the folder for a new run. An earlier one is moved aside."""
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(in_control(folder))
            stack.enter_context(sole_writer(folder))
            earlier = read_journal(folder).tasks.values() if (folder / JOURNAL).exists() else ()
            if job := next((task.job_id for task in earlier if task.state == "running" and task.job_id), None):
                raise BadInput(f"job {job} of the run in {folder} may be running. Pass --resume, or stop that run.")
            if not (folder / JOURNAL).exists() and (
                taken := [name for name in OF_A_RUN if os.path.lexists(folder / name)]
            ):
                raise BadInput(f"{folder / taken[0]} exists already. Name another folder with --out.")
            prepare(folder, *OF_A_RUN)
            given.save(folder)
        except OSError as error:
            raise BadInput(f"cannot write the results to {folder}: {error.strerror}. Name another folder.") from None
        yield


def _allow_open_files(count: int) -> None:
    """A soak reaches all nodes at once, with a pipe for each. The usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


@dataclass
class FleetRun:
    folder: Path
    journal: Journal
    given: InputFiles
    launcher: Launcher
    options: ReportOptions = field(default_factory=ReportOptions)
    key: Path | None = None

    def __post_init__(self) -> None:
        journal, settings = self.journal, self.journal.settings
        self.plan = load_plan(located(self.folder, settings.plan)).with_burn_in(settings.burn_in_s)
        self.progress = FleetProgress(journal)
        self.engine = Engine(self.launcher, journal, self.folder, self.progress.on_change, self.progress.say)
        self.fabric = "off" if settings.alone or len(settings.hosts) < 2 else settings.fabric or self.plan.fabric
        journal.tests_fabric = self.fabric != "off"
        self.rails = self._whose_rails()
        journal.tests_rails = self.rails == "all"
        journal.tests_soak = bool(self.plan.soak_s) and not self._why_no_soak()
        journal.skips_soak = bool(self.plan.soak_s) and settings.fabric == "off" and len(settings.hosts) > 1
        settings.siblings = settings.siblings or self.plan.declared.siblings
        if self.plan.shortened:
            journal.note(self.plan.shortened)
        for host in settings.hosts:
            self.engine.add_task(Task(f"node-{host}", "node", [host]))

    def _whose_rails(self) -> RailTest:
        """`--fabric off` takes the plan's rails along, but not those that the command line asks for."""
        settings = self.journal.settings
        if settings.alone or len(settings.hosts) < 2:
            return "off"
        if self.fabric == "off" and (settings.fabric or not self.plan.declared.rails):
            return settings.rails or "off"
        return settings.rails or self.plan.rails

    def _why_no_soak(self) -> str | None:
        settings = self.journal.settings
        if len(settings.hosts) < 2:
            return "it takes two nodes"
        if settings.alone:
            return "each node ran by itself"
        if (settings.fabric or self.plan.declared.fabric) == "off":
            return "--fabric off has left it out" if settings.fabric else "the plan has 'fabric: off'"
        return None

    def _soak(self) -> None:
        """Last, and once: it is too long to be repeated for a late node."""
        settings = self.journal.settings
        _allow_open_files(2 * len(settings.hosts) + 256)
        waivers = load_waivers(Path(located(self.folder, settings.waivers))) if settings.waivers else ()
        soak.run_soak(self._groups(), self._suspects(), waivers, today())

    def _fabric_s(self, nodes: int, gpus: int, at_once: int) -> float:
        rounds = nodes - 1 + nodes % 2 if self.fabric == "all-pairs" else _USUAL_ROUNDS
        jobs = rounds * math.ceil(nodes / 2 / at_once) + len(fabric.sweep_sizes(nodes, gpus or 1))
        return jobs * fabric.usual_s(self.plan, on_gpus=bool(gpus))

    def _seconds_by_stage(self, node: Estimate, gpus: int) -> dict[str, float]:
        settings, nodes = self.journal.settings, len(self.journal.settings.hosts)
        left = sum(task.kind == "node" and task.state in OPEN for task in self.journal.tasks.values())
        at_once = settings.fanout or self.launcher.fanout_for_estimate
        parts = {"the nodes": node.usual_s * math.ceil(left / at_once)}
        if self.fabric != "off":
            parts["the fabric"] = self._fabric_s(nodes, gpus, at_once)
            if node.in_rack and nodes > 1:
                parts["the racks"] = racks.usual_s(self.plan, nodes, at_once)
        if self.rails == "all":  # Most nodes have a rail for each GPU.
            parts["the rails"] = math.ceil(nodes / 2 / at_once) * rail_trials.usual_s(gpus or 1)
        if settings.hpl:
            parts["HPL"] = hpl.USUAL_S
        if not settings.alone and (training_s := scaling.usual_s(self.plan, settings.hosts, gpus)):
            parts["training"] = training_s
        if self.journal.tests_soak:
            soaked = [own.load_s for own in self.journal.soaked.values() if not own.has_left]
            done_s = min(soaked, default=0)
            parts["the soak"] = soak.usual_s(self.plan, nodes, done_s, settings.fanout, on_gpus=bool(gpus))
        return parts

    def _estimate(self, node: Estimate, gpus: int) -> None:
        parts = self._seconds_by_stage(node, gpus)
        self.progress.estimate_s = sum(parts.values())
        line = "estimated duration on real nodes" if self.journal.settings.simulate else "estimated duration"
        line += f" {duration(self.progress.estimate_s)}"
        if len(parts) > 1:
            line += f" ({', '.join(f'{duration(s)} for {name}' for name, s in parts.items())})"
        self.progress.say(f"{line}, without any queueing")

    def _groups(self) -> list[NodeGroup]:
        kinds: dict[object, dict[str, Member]] = defaultdict(dict)
        for host in self.journal.settings.hosts:
            task, findings = self.journal.tasks[f"node-{host}"], self.journal.findings.get(host, {})
            if task.state == "completed" and LAUNCH not in findings:
                with contextlib.suppress(BadInput):  # The report tells of a damaged record.
                    record = without_the_fleet(read_record(self.folder / NODES / host / RESULT))
                    if not record.exit_code:
                        member = member_of(host, self.journal.addresses.get(host, host), record)
                        kinds[member.kind][host] = member
        groups = []
        for kind, members in kinds.items():
            sku = load_sku_file(require_flat(self.folder / NODES / next(iter(members)) / SKU_FILE))
            groups.append(NodeGroup(self.engine, self.plan, sku, members, self.journal.suffix_of(kind)))
        return groups

    def _suspects(self) -> list[tuple[Check, list[str]]]:
        """What has failed between nodes, here or in a run that this one replaced. Only a new test lifts that."""
        journals = [self.journal]
        for earlier in (path for path in self.folder.iterdir() if MOVED_ASIDE.fullmatch(path.name)):
            with contextlib.suppress(BadInput):
                if not earlier.is_symlink():
                    journals.append(read_journal(earlier))
        return list(ever_failed(journals))

    def _test_together(self, groups: list[NodeGroup]) -> None:
        suspects = self._suspects()
        for group in groups:
            if len(groups) > 1:
                self.progress.say(f"nodes of SKU {group.sku.name}: {brief(fold(group.members))}")
            slow = fabric.run_pairs(group, self.fabric == "all-pairs", suspects) if self.fabric != "off" else []
            if self.rails != "off":
                rails.run_rails(group, slow, suspects, every_node=self.rails == "all")
            if self.fabric != "off":
                racks.run_racks(group)
                fabric.run_sweep(group)
            if self.journal.settings.hpl:
                hpl.run_hpl(group)
            scaling.run_scaling(group)

    def _stages(self) -> None:
        settings = self.journal.settings
        uses_fabric = self.fabric != "off" or self.rails == "all"
        goes_on = not settings.alone and bool(uses_fabric or settings.hpl or scaling.stages_of(self.plan))
        NodeStage(self.engine, self.plan, self.given.files, self._estimate).run(patient=not goes_on)
        if late := set(self.engine.left_behind):
            self.progress.say(f"going on without {brief(fold(late))}, which may join later")
        if goes_on:
            self._test_together(self._groups())
        if late:
            self.engine.catch_up()
            self._test_together([group for group in self._groups() if not late.isdisjoint(group.members)])
        if self.journal.tests_soak:
            self._soak()
        elif self.plan.soak_s:
            self.journal.note(f"The plan's soak of the fabric did not run: {self._why_no_soak()}.")
        if not (uses_fabric or self.journal.tests_soak) and len(settings.hosts) > 1:
            self.journal.note("The fabric between the nodes was not tested.")

    def run(self) -> tuple[Fleet, bool]:
        """The report, and whether the run came to its end. From the first moment there is a report that says no."""
        settings, label = self.journal.settings, "SIMULATED " if self.journal.settings.simulate else ""
        private.keep(settings)
        try:
            save_journal(self.journal, self.folder)
            publish(self.folder, self.folder, self.options, sealed=False)
            self.progress.say(
                f"{label}{counted(len(settings.hosts), 'node')} via {settings.via}, plan {self.plan.name}"
            )
            with contextlib.suppress(Interrupted, KeyboardInterrupt), self.engine.session():
                self._stages()
                self.journal.finished = True
            save_journal(self.journal, self.folder)
        except OSError as error:
            raise BadInput(f"the run ended early: {error}. Fix that, and go on with --resume.") from None
        except Refused as refusal:
            raise BadInput(f"the scheduler does not answer: {refusal}. Go on with --resume.") from None
        return publish(self.folder, self.folder, self.options, self.key), self.journal.finished
