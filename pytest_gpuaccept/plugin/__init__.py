"""The pytest plugin. Every pytest run on the machine loads this file, so it only declares options."""

from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("gpuaccept", "acceptance of GPU machines").addoption
    add("--gpuaccept", action="store_true", help="Run the shipped acceptance checks. Paths beside it add your own.")
    add(
        "--gpuaccept-sku",
        metavar="NAME|FILE|DIR",
        help="The node's SKU, only a GPU model, or a folder of your SKUs. Default: recognised from the node.",
    )
    add(
        "--gpuaccept-plan",
        metavar="NAME|FILE",
        default="standard",
        help="software, quick, standard (default), full, vendor, burn-in, delivery, llm, vision, or a file.",
    )
    add("--gpuaccept-burn-in", metavar="TIME", help="How long the plan's burn-in lasts, such as 30min or 8h.")
    add(
        "--gpuaccept-dcgm-level",
        type=int,
        choices=range(5),
        metavar="0..4",
        help="Overrides the plan's level. 1 and up requires DCGM.",
    )
    add("--gpuaccept-dcgm-host", metavar="HOST[:PORT]", help="This node's DCGM host engine, if it is not local.")
    add("--gpuaccept-out", metavar="DIR", help="Where the results go. Default: a new folder under gpuaccept-results/.")
    add("--gpuaccept-sysroot", metavar="DIR", help="Read sys/ and proc/ below DIR.")
    add(
        "--gpuaccept-simulate",
        metavar="SKU[:FAULT,...]",
        help="Rehearse on a simulated node. `gpuaccept faults` lists the faults.",
    )
    add("--gpuaccept-gpus", type=int, metavar="N", help="The expected GPU count, for a GPU model or an unlisted node.")
    add(
        "--gpuaccept-allocation",
        action="store_true",
        help="Judge only what this job was granted. The verdict is partial at best.",
    )
    add(
        "--gpuaccept-wait",
        type=float,
        default=0.0,
        metavar="SECONDS",
        help="Let the driver, the fabric and the ports finish starting.",
    )
    add(
        "--gpuaccept-strict",
        action="store_true",
        help="Warnings fail, everything in the plan is required, and partial exits 10.",
    )
    add("--gpuaccept-waivers", metavar="FILE", help="Signed-off exceptions. The checks still run, and show as waived.")
    add(
        "--gpuaccept-retest",
        metavar="DIR",
        help="Repeat what failed in that run, and carry the rest forward if nothing else has changed.",
    )
    add(
        "--gpuaccept-repaired",
        metavar="NOTE",
        help="What was done to the node before this retest. Checks that now pass are repaired, and not flaky.",
    )
    add("--gpuaccept-sign", metavar="KEY", help="Sign the results' SHA256SUMS with this SSH key.")
    add(
        "--gpuaccept-carbon-intensity",
        type=float,
        metavar="G_PER_KWH",
        help="Grams of CO2 for each kWh, to give the GPUs' energy as carbon.",
    )
    add(
        "--gpuaccept-carbon-region",
        metavar="NAME",
        help="A region of Great Britain, whose intensity is asked of the Carbon Intensity API.",
    )
    add("--gpuaccept-export-url", metavar="URL", help="Stream the telemetry there, as InfluxDB line protocol.")
    add("--gpuaccept-textfile", metavar="FILE", help="Write the verdict and the measurements there, for Prometheus.")


def _load(config: pytest.Config, module: str) -> Any:
    from pytest_gpuaccept.plugin import pytest_internals

    pytest_internals.require(config)
    try:
        return pytest_internals.import_without_rewriting(f"{__name__}.{module}")
    except ImportError as error:
        raise pytest.UsageError(f"--gpuaccept cannot run: {error}. Install pytest-gpuaccept again.") from None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    if not getattr(early_config.known_args_namespace, "gpuaccept", False):
        return (yield)
    with _load(early_config, "process").starting(early_config):
        _load(early_config, "start").confine_conftests(early_config)
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("gpuaccept") and not config.getoption("help"):
        _load(config, "start").start(config)


def _is_for_other_hosts(config: pytest.Config) -> bool:
    if not config.getoption("gpuaccept") or config.getoption("help") or hasattr(config, "workerinput"):
        return False
    return config.getoption("dist", "no") == "each" or any("popen" not in spec for spec in config.getoption("tx", []))


@pytest.hookimpl(specname="pytest_cmdline_main")
def pytest_cmdline_main_on_each(config: pytest.Config) -> int | None:
    return _load(config, "dist_each").run_on_each(config) if _is_for_other_hosts(config) else None


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, int, int]:
    if not config.getoption("gpuaccept"):
        return (yield)
    process = _load(config, "process")
    guard = process.guard_of(config)
    if hasattr(config, "workerinput"):  # Its controller reports it, however it ends.
        guard.close()
        return (yield)
    try:
        code = yield
    except pytest.UsageError:
        raise
    except (Exception, SystemExit):  # noqa: BLE001 - Python would exit with 1, or with what a plugin chose
        return int(process.settle_after_crash(guard))
    if _is_for_other_hosts(config):
        guard.code, guard.has_verdict = code, True
        return code
    return int(process.settle(guard, _load(config, "start").exit_code(config, code)))
