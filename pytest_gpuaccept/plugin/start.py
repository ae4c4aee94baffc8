"""From options to a bench, and the plugins that work on it."""

import contextlib
import math
import os
import pickle
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_gpuaccept.bench.bench import Bench
from pytest_gpuaccept.bench.machine import Machine, pause, still_starting, this_machine
from pytest_gpuaccept.bench.workers import start_torch
from pytest_gpuaccept.core import children
from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.core.facts import Node
from pytest_gpuaccept.core.load_lock import LoadLock
from pytest_gpuaccept.core.shipped import SUITES, shipped_checks, shipped_loads
from pytest_gpuaccept.core.signals import handle_stop_signals
from pytest_gpuaccept.core.vendor import Vendor
from pytest_gpuaccept.plugin import fixtures
from pytest_gpuaccept.plugin.checks import Checks, Staging
from pytest_gpuaccept.plugin.collection import MARKERS, Collection
from pytest_gpuaccept.plugin.controller import Controller
from pytest_gpuaccept.plugin.ids import ids_among, paths_among
from pytest_gpuaccept.plugin.load_lock import TakingTurns, parts_to_load, wait_for
from pytest_gpuaccept.plugin.pytest_internals import ignore_conftests_in, one_worker_scheduler
from pytest_gpuaccept.plugin.retesting import Retesting
from pytest_gpuaccept.plugin.run_options import RunOptions, burn_in_of, refuse_repeated_options
from pytest_gpuaccept.plugin.secrecy import Secrecy
from pytest_gpuaccept.plugin.selection import asks_for_a_listing
from pytest_gpuaccept.plugin.shared_state import SharedState
from pytest_gpuaccept.plugin.site_checks import SiteChecks
from pytest_gpuaccept.record.folder import RunFolder
from pytest_gpuaccept.record.locks import sole_writer
from pytest_gpuaccept.record.verdict import EXIT_INCOMPLETE
from pytest_gpuaccept.spec.choice import NoSku, Signs, choose
from pytest_gpuaccept.spec.plan import IN_FLEET, Plan, load_plan
from pytest_gpuaccept.spec.recognise import recognise, with_gpu_count
from pytest_gpuaccept.spec.sku import Sku
from pytest_gpuaccept.spec.sku_file import SkuFile
from pytest_gpuaccept.spec.sku_folder import SkuFolder, load_sku_or_folder


def confine_conftests(config: pytest.Config) -> None:
    """Only conftest.py files at and below the given paths are loaded, not those of the working folder."""
    options = config.known_args_namespace
    given = [Path(config.invocation_params.dir, path.partition("::")[0]) for path in paths_among(options.file_or_dir)]
    given = list(filter(os.path.exists, given))  # The value of a site's option is among them, and may be of any length.
    folders = [os.path.abspath(path if path.is_dir() else path.parent) for path in given]  # noqa: PTH100
    options.confcutdir = os.path.commonpath(folders or [str(SUITES)])
    options.file_or_dir = [*options.file_or_dir, str(SUITES)]
    # pytest has only one such folder. Two paths side by side, or a .venv, would still bring in the working folder.
    here = config.invocation_params.dir
    unrelated = {each for each in (here, *here.parents) if not any(map(each.is_relative_to, folders))}
    ignore_conftests_in(config, unrelated)


@dataclass(eq=False)
class _XdistWorkers:
    handover: bytes  # Every worker must collect the same checks, so they all take the controller's look at the node.

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["gpuaccept"] = self.handover

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        """Gives every check, in order, to one worker.

        A load already runs on all GPUs at once. Two loads side by side would disturb each other, and so
        might a site's own check, so nothing is gained by spreading them and a true figure is lost.
        """
        return one_worker_scheduler(config, log)


def _vendor_of(named: Sku | SkuFolder | None) -> Vendor | None:
    """That of the SKU's GPUs, or the one that all SKUs of a folder share."""
    skus = named.skus.values() if isinstance(named, SkuFolder) else [named]
    vendors = {sku.vendor for sku in skus if sku and sku.vendor}
    return vendors.pop() if len(vendors) == 1 else None


def _machine(config: pytest.Config, scratch: Path, folder: RunFolder) -> tuple[Machine, Sku | SkuFolder | None]:
    """The machine, and the SKU or the folder of them if the options name one."""
    options = config.option
    named = load_sku_or_folder(options.gpuaccept_sku) if options.gpuaccept_sku is not None else None
    if options.gpuaccept_simulate is None:
        sysroot = options.gpuaccept_sysroot and Path(options.gpuaccept_sysroot)
        machine = this_machine(sysroot, folder.evidence, _vendor_of(named))
    elif options.gpuaccept_sysroot:
        raise BadInput("--gpuaccept-simulate brings its own sysroot. Drop --gpuaccept-sysroot.")
    else:
        from pytest_gpuaccept.simulation.machine import simulate

        machine, own = simulate(options.gpuaccept_simulate, scratch, folder, options.gpuaccept_gpus)
        named = named or own
    config.add_cleanup(machine.close)
    return machine, named


def _or_none(sku: Sku | NoSku) -> Sku:
    return sku if isinstance(sku, Sku) else Sku(SkuFile(name="none"))


def _look(machine: Machine, named: Sku | SkuFolder | None, plan: Plan) -> tuple[Node, Sku | NoSku]:
    node = machine.probes.node(builder_allowed=plan.image_only or (isinstance(named, Sku) and named.cpu_only))
    if not isinstance(named, SkuFolder):
        return node, named or recognise(node)
    chosen = choose(named, Signs.of(node))
    if isinstance(chosen, Sku) and chosen.cpu_only:  # It was not known before that the node needs no driver.
        return _look(machine, chosen, plan)
    return node, chosen


def _discover(
    config: pytest.Config, machine: Machine, named: Sku | SkuFolder | None, plan: Plan, say: Callable[[str], None]
) -> tuple[Node, Sku | NoSku]:
    if not 0 <= (wait_s := config.option.gpuaccept_wait) < math.inf:
        raise BadInput("--gpuaccept-wait must be a number of seconds, zero or more.")
    until = time.monotonic() + wait_s
    said: list[str] = []
    while True:
        node, sku = _look(machine, named, plan)
        if isinstance(sku, Sku):
            sku = with_gpu_count(sku, config.option.gpuaccept_gpus)
        waiting = still_starting(node, _or_none(sku)) if node.driver.problem != "not started" else []
        if waiting != said and waiting and wait_s:
            say(f"gpuaccept: waiting up to {until - time.monotonic():.0f} s for {' and '.join(said := waiting)}")
        if not waiting or not pause(until):
            return node, sku


def _bench(
    config: pytest.Config, machine: Machine, node: Node, sku: Sku, plan: Plan, folder: RunFolder, shared: SharedState
) -> Bench:
    options = config.option
    level = plan.dcgm_level if options.gpuaccept_dcgm_level is None else options.gpuaccept_dcgm_level
    allocation, dcgm_host = options.gpuaccept_allocation, options.gpuaccept_dcgm_host
    return Bench(machine, node, sku, plan, level, allocation, folder, shared.folder, dcgm_host)


def _add(config: pytest.Config, **plugins: object) -> None:
    for name, plugin in plugins.items():
        config.pluginmanager.register(plugin, f"gpuaccept-{name}")


def _runs_whole_plan(config: pytest.Config) -> bool:
    """False also where only the collection can tell."""
    options = config.option
    return not (asks_for_a_listing(config) or options.keyword or options.markexpr or ids_among(options.file_or_dir))


def _will_load(config: pytest.Config, plan: Plan) -> bool:
    return _runs_whole_plan(config) and any(map(plan.includes, shipped_loads()))


def _will_ask_torch(config: pytest.Config, plan: Plan) -> bool:
    """In this process. Under xdist a worker does, and a retest has its own order."""
    if config.getoption("dist", "no") != "no" or config.option.gpuaccept_retest:
        return False
    return _runs_whole_plan(config) and plan.includes("software.torch")


def _register(
    config: pytest.Config, bench: Bench, shared: SharedState, run_options: RunOptions, has_turn: bool | None
) -> None:
    collection = Collection(config, bench, shared)
    config.stash[fixtures.BENCH] = bench
    checks = Checks(config, bench, collection, shared, run_options)
    _add(config, collection=collection, checks=checks, fixtures=fixtures, staging=Staging(collection))
    _add(config, site=SiteChecks(), turns=TakingTurns(bench, has_turn))
    if run_options.retest:
        _add(config, retesting=Retesting(run_options.retest, collection, shared))


def _start_controller(config: pytest.Config) -> None:
    shared = SharedState(Path(tempfile.mkdtemp(prefix="gpuaccept-")))
    config.add_cleanup(lambda: shutil.rmtree(shared.folder, ignore_errors=True))
    config.add_cleanup((holding := contextlib.ExitStack()).close)
    if config.option.gpuaccept_out and not asks_for_a_listing(config):
        holding.enter_context(sole_writer(Path(config.option.gpuaccept_out)))
    controller = Controller(config, shared)
    if not config.option.gpuaccept_out:  # So that another run does not take its burn-in for one that was cut off.
        holding.enter_context(sole_writer(controller.publisher.folder.path))
    with controller.starting():
        refuse_repeated_options(config)
        folder = controller.publisher.folder
        plan = load_plan(config.option.gpuaccept_plan)
        plan.verify(shipped_checks())
        plan = plan.with_burn_in(burn_in_of(config))
        machine, named = _machine(config, shared.folder, folder)
        node, sku = _discover(config, machine, named, plan, controller.progress.say)
        plan = plan.on_node(node.hostname, in_fleet=os.environ.get(IN_FLEET) == "1")
        bench = _bench(config, machine, node, _or_none(sku), plan, folder, shared)
        holding.callback((lock := LoadLock(parts_to_load(bench))).release)
        has_turn = lock.take() if isinstance(sku, Sku) and _will_load(config, plan) else None
        if has_turn is False and (has_turn := wait_for(lock, controller.progress.say)):
            node, sku = _discover(config, machine, named, plan, controller.progress.say)  # Its GPUs were busy before.
            bench = _bench(config, machine, node, _or_none(sku), plan, folder, shared)
        if isinstance(sku, Sku) and _will_ask_torch(config, plan):
            start_torch(bench)
        controller.begin(bench, recognised=not isinstance(named, Sku), no_sku=sku if isinstance(sku, NoSku) else None)
        workers = _XdistWorkers(pickle.dumps((node, sku, plan, folder, shared, controller.run_options, has_turn)))
    _add(config, controller=controller, recorder=controller.recorder, outputs=controller.outputs, xdist=workers)
    if isinstance(sku, NoSku):
        config.args = []  # There is nothing to collect.
    else:
        _register(config, bench, shared, controller.run_options, has_turn)


def _start_worker(config: pytest.Config, handover: bytes) -> None:
    children.end_with_parent(signal.SIGTERM)
    node, sku, plan, folder, shared, run_options, has_turn = pickle.loads(handover)
    if isinstance(sku, NoSku):
        config.args = []
        return
    machine, _ = _machine(config, shared.folder, folder)
    _register(config, _bench(config, machine, node, sku, plan, folder, shared), shared, run_options, has_turn)


def start(config: pytest.Config) -> None:
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    config.addinivalue_line("python_files", str(SUITES / "test_*.py"))
    _add(config, secrecy=Secrecy(config))
    config.args = [str(SUITES), *paths_among(config.option.file_or_dir)]
    # SIGTERM and a closed terminal end the run as Ctrl-C does: children stopped, reports written.
    config.add_cleanup(handle_stop_signals(signal.default_int_handler).close)
    if worker := getattr(config, "workerinput", None):
        _start_worker(config, worker["gpuaccept"])
    elif not config.option.markers:
        try:
            _start_controller(config)
        except BadInput as error:
            raise pytest.UsageError(str(error)) from None
        except OSError as error:
            raise pytest.UsageError(f"the run cannot start: {error}") from None


def exit_code(config: pytest.Config, proposed: int) -> int:
    """pytest has ways to exit 0 without running a test, such as --fixtures. Only a verdict may say 0."""
    if proposed or hasattr(config, "workerinput") or asks_for_a_listing(config):
        return proposed
    controller = config.pluginmanager.get_plugin("gpuaccept-controller")
    return controller.record.exit_code if isinstance(controller, Controller) else EXIT_INCOMPLETE
