"""`--dist=each --tx ...`: a whole run on each of xdist's hosts, with a certificate for each.

xdist itself would send tests to workers and merge their reports. But each node must collect its own checks, from
its own SKU, and reach its own verdict. So the hosts are handed to the fleet's launchers.
"""

import contextlib
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import execnet
import pytest

from pytest_gpuaccept.core.errors import BadInput
from pytest_gpuaccept.fleet.assessment.publish import OF_A_REPORT
from pytest_gpuaccept.fleet.launchers.base import Launch, Launcher, Problem
from pytest_gpuaccept.fleet.launchers.direct import Child, Local
from pytest_gpuaccept.fleet.launchers.ssh import Ssh
from pytest_gpuaccept.fleet.running.fleet_run import FleetRun, begin
from pytest_gpuaccept.fleet.running.progress import say
from pytest_gpuaccept.fleet.transport.input_files import InputFiles
from pytest_gpuaccept.fleet.transport.order import MpiOrder, Order, Shell
from pytest_gpuaccept.plugin.ids import ids_among, paths_among
from pytest_gpuaccept.plugin.outputs import clash
from pytest_gpuaccept.plugin.pytest_internals import typed_options
from pytest_gpuaccept.plugin.run_options import burn_in_of, named_path, path_of, refuse_repeated_options
from pytest_gpuaccept.plugin.selection import asks_for_a_listing
from pytest_gpuaccept.probes.node import hostname
from pytest_gpuaccept.record.fleet import FLEET_PAGE
from pytest_gpuaccept.record.folder import DEFAULT_HOME, JUNIT, dated_folder
from pytest_gpuaccept.record.signature import check_key
from pytest_gpuaccept.record.verdict import EXIT_INTERRUPTED
from pytest_gpuaccept.reports.fleet_summary import summary
from pytest_gpuaccept.runs.journal import OF_A_RUN, Journal, Settings
from pytest_gpuaccept.simulation.fleet import SimulatedFleet
from pytest_gpuaccept.spec.hosts import is_host_name

_PASSED_ON = (
    "dcgm_level",
    "dcgm_host",
    "sysroot",
    "gpus",
    "wait",
    "carbon_intensity",
    "carbon_region",
    "export_url",
    "textfile",
)


@dataclass
class _LauncherPerHost(Launcher):
    launchers: dict[str, Launcher] = field(default_factory=dict)

    def start(self, hosts: Sequence[str], order: Order | MpiOrder, folder: Path) -> Launch:
        return self.launchers[hosts[0]].start(hosts, order, folder)

    def explain(self, host: str, output: str) -> Problem | None:
        return self.launchers[host].explain(host, output)


def _launchers(specs: Sequence[str]) -> dict[str, Launcher]:
    launchers: dict[str, Launcher] = {}
    logging_in: list[Child] = []
    for typed in specs:
        count, text = re.fullmatch(r"(?:(\d{1,4})\*)?(.*)", typed, re.DOTALL).groups()  # type: ignore[union-attr]
        for _ in range(int(count or 1)):
            try:
                spec = execnet.XSpec(text)
                words = shlex.split(spec.ssh) if isinstance(spec.ssh, str) else []
            except (ValueError, AttributeError) as error:
                raise BadInput(f"--tx {typed}: {error}") from None
            if not words and not spec.popen:
                raise BadInput(f"--tx {typed}: only ssh=HOST and popen can carry an acceptance run.")
            name = spec.id or (words[-1].rpartition("@")[2] if words else f"{hostname()}-gw{len(launchers)}")
            if not is_host_name(name) or name in launchers:
                raise BadInput(f"--tx {typed}: '{name}' is no host name, or is taken. Name the node with //id=NAME.")
            shell = Shell(spec.python, tuple(f"export {shlex.quote(f'{k}={v}')}" for k, v in spec.env.items()))
            before = (*(("-F", spec.ssh_config) if spec.ssh_config else ()), *words[:-1])
            launchers[name] = Ssh(shell, before, {name: words[-1]}, logging_in) if words else Local(shell)
    return launchers


def _arguments(config: pytest.Config) -> list[str]:
    """Only a selection that was typed: one from an ini file would pass for the user's own on the node."""
    options, typed = config.option, typed_options(config)
    valued = {f"--gpuaccept-{name.replace('_', '-')}": getattr(options, f"gpuaccept_{name}") for name in _PASSED_ON}
    return [
        *(f"{name}={value}" for name, value in valued.items() if value is not None),
        *(["--gpuaccept-allocation"] if options.gpuaccept_allocation else []),
        *(f"-{letter}={value}" for letter, value in (("k", typed.keyword), ("m", typed.markexpr)) if value),
        *ids_among(typed.file_or_dir),
        *(f"--deselect={each}" for each in typed.deselect or ()),
        *([f"--maxfail={typed.maxfail}"] if typed.maxfail else []),
    ]


def _settings(config: pytest.Config, launchers: dict[str, Launcher], given: InputFiles) -> Settings:
    options = config.option
    retests = options.gpuaccept_retest or options.gpuaccept_repaired is not None or getattr(options, "lf", False)
    if options.dist != "each" or asks_for_a_listing(config) or retests:
        raise BadInput("--tx on other hosts needs --dist=each, and cannot list or retest. See `gpuaccept fleet`.")
    simulated, _, faults = (options.gpuaccept_simulate or "").partition(":")
    here = any(isinstance(each, Local) for each in launchers.values())
    return Settings(
        hosts=list(launchers),
        via="local" if here else "ssh",
        plan=given.plan(options.gpuaccept_plan, list(launchers), burn_in_of(config)),
        burn_in_s=burn_in_of(config),
        sku=options.gpuaccept_sku and given.sku(options.gpuaccept_sku),
        waivers=given.waivers(file) if (file := named_path(config, "waivers")) else None,
        checks=given.checks([Path(each) for each in paths_among(typed_options(config).file_or_dir)]),
        pytest_arguments=_arguments(config),
        strict=options.gpuaccept_strict,
        fanout=1 if here else None,  # Runs on one machine would disturb each other.
        simulate=given.simulated(simulated) if simulated else None,
        faults=[f"{','.join(launchers)}:{faults}"] if faults else [],
        alone=True,
    )


def _run(config: pytest.Config) -> int:
    refuse_repeated_options(config)
    options, given = config.option, InputFiles()
    launchers = _launchers(options.tx or ["popen"])
    settings = _settings(config, launchers, given)
    if key := named_path(config, "sign"):
        check_key(key)
    launcher: Launcher = _LauncherPerHost(Shell(), launchers=launchers)
    launcher = SimulatedFleet(launcher, settings, given) if settings.simulate else launcher
    out = Path(options.gpuaccept_out).expanduser() if options.gpuaccept_out else dated_folder(DEFAULT_HOME, "fleet")
    copies = {JUNIT: path_of(vars(options).get("xmlpath")), FLEET_PAGE: path_of(vars(options).get("htmlpath"))}
    for option, name in (("--junitxml", JUNIT), ("--html", FLEET_PAGE)):
        if problem := clash(option, copies[name], out, (*OF_A_REPORT, *OF_A_RUN), name):
            raise problem
    with begin(out, given):
        fleet, finished = FleetRun(out.absolute(), Journal(settings=settings), given, launcher, key=key).run()
    for name, copy in copies.items():
        try:
            with contextlib.suppress(shutil.SameFileError):
                if copy:
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(out / name, copy)
        except OSError as error:
            raise BadInput(f"cannot write {copy}: {error.strerror}. The results are in {out}.") from None
    say("\n".join(["", *summary(fleet, out, shutil.get_terminal_size((120, 24)).columns)]))
    return fleet.exit_code if finished else EXIT_INTERRUPTED


def run_on_each(config: pytest.Config) -> int:
    try:
        return _run(config)
    except (BadInput, OSError) as error:
        raise pytest.UsageError(str(error)) from None
