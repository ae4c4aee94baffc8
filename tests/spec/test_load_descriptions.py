"""The suites, the loads' functions and the metrics agree with spec/metrics.py, and GPU models inherit."""

import importlib
import re
import shutil

import pytest

from pytest_gpuaccept.core.fault import Fault
from pytest_gpuaccept.core.shipped import LOOKING_BACK, PACKAGE, SUITES, shipped_checks
from pytest_gpuaccept.core.vendor import has_check, vendors
from pytest_gpuaccept.plugin.collection import SUBJECTS
from pytest_gpuaccept.reports.reproduce import _COMMANDS, _OTHERWISE
from pytest_gpuaccept.simulation.figures import Figures
from pytest_gpuaccept.spec.gpu_model import GPU_MODELS, load_gpu_model, shipped_gpu_models
from pytest_gpuaccept.spec.metrics import CHECKS_WITH_OTHER_GPUS, LOADS, METRICS, fault_of
from pytest_gpuaccept.spec.sku import load_sku

LAUNCH = "gpu.launch.latency"


def test_the_suites_use_exactly_the_loads_that_are_described():
    marked = {load for path in SUITES.glob("test_*.py") for load in re.findall(r'load="(.+?)"', path.read_text())}

    assert marked == LOADS.keys() >= {metric.family.load for metric in METRICS.values()} - {None}


def test_every_load_names_a_function_that_exists():
    for module, function in (load.function.split(":") for load in LOADS.values() if load.function):
        assert f"\ndef {function}(" in (PACKAGE / "loads" / f"{module}.py").read_text()


def test_a_figure_from_the_cpus_never_goes_under_a_gpus_metric():
    for name, metric in METRICS.items():
        assert metric.family.on_cpus == name.startswith(("cpu.", "gloo.")), name


@pytest.mark.parametrize("vendor", vendors(), ids=lambda vendor: vendor.name)
def test_every_check_has_a_command_that_shows_its_finding_again(vendor):
    checks = [check for check in shipped_checks() if has_check(vendor, check)]
    starts = [*_COMMANDS, *vendor.commands, *_OTHERWISE]

    assert [check for check in checks if not any(re.match(start, check) for start in starts)] == []


def test_the_checks_that_look_back_are_those_that_run_last():
    modules = {name: importlib.import_module(f"suites.test_{name}") for name in SUBJECTS}
    functions = {name: getattr(modules[name.split(".")[0]], f"test_{name.split('.')[1]}") for name in shipped_checks()}
    last = {
        name
        for name, each in functions.items()
        for mark in getattr(each, "pytestmark", ())
        if mark.kwargs.get("when") == "last"
    }

    assert last == set(LOOKING_BACK)


def test_a_retest_knows_the_checks_that_other_gpus_take_part_in():
    assert set(CHECKS_WITH_OTHER_GPUS) >= {"p2p.fastest_peer", "p2p.slowest_pair", "pcie.all_at_once"}
    assert "matmul.rate" not in CHECKS_WITH_OTHER_GPUS


def test_slow_results_share_a_fault_by_their_family_and_a_sites_metric_has_its_own():
    assert fault_of("gpu1", "matmul.bf16") == fault_of("gpu1", "lu.fp64") == Fault("slow", "gpu1")
    assert fault_of("gpu1", "site.matmul") == Fault("site.matmul", "gpu1")


def test_the_simulation_makes_up_no_figure_for_a_metric_that_has_none():
    with pytest.raises(LookupError, match="typical"):
        Figures(load_sku("cpu-only")).healthy("cpu.burn_in.sag")


def test_every_shipped_model_inherits_the_shared_limits():
    limits = {(model.limit(LAUNCH).warn, model.limit(LAUNCH).origin) for model in shipped_gpu_models()}

    assert limits == {(30, "any-gpu.yaml:3")}


def test_a_copy_of_a_shipped_model_loads_anywhere_and_a_users_own_inherits_nothing_unasked(tmp_path):
    shutil.copy(GPU_MODELS.files["t4"], tmp_path / "copy.yaml")
    (tmp_path / "own.yaml").write_text("pci_ids: [abcd]")

    assert load_gpu_model(tmp_path / "copy.yaml").limit(LAUNCH).warn == 30
    assert load_gpu_model(tmp_path / "own.yaml").limit(LAUNCH) is None
