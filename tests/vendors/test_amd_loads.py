"""The loads as a ROCm build of torch runs them: on fake GPU tensors, and on the CPU with AMD's type of fp8."""

import types
import uuid

import pytest
import torch

from pytest_gpuaccept.bench.group_loads import lone_suspect
from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.core.vendor import vendor_named
from pytest_gpuaccept.loads import burn_in, device, inputs, kernels, matmul, memory, probe
from pytest_gpuaccept.loads.burn_in_model import INPUTS, Trial
from pytest_gpuaccept.loads.model import Goal
from pytest_gpuaccept.loads.runner import for_measuring
from pytest_gpuaccept.loads.trials import Trials
from pytest_gpuaccept.rules import error_messages
from pytest_gpuaccept.vendors.amd import kfd, rocm, worker
from tests.helpers.fake_gpus import ON_THE_PINNED_BUILD, fake_gpus

pytestmark = ON_THE_PINNED_BUILD
GPU, GOAL, CPU = "cuda:3", Goal(0.02, 0.02), torch.device("cpu")
UNIQUE_ID = "9f444a2fb30adeb0"
MI300X = {
    "uuid": uuid.UUID(bytes=UNIQUE_ID.encode()),
    "gcnArchName": "gfx942:sramecc+:xnack-",
    "multi_processor_count": 304,
}


@pytest.fixture
def rocm_build(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", "6.4.43482-0f2d60242")
    monkeypatch.setattr(torch._C, "_cuda_getArchFlags", lambda: "gfx90a gfx942", raising=False)
    device.vendor_code.cache_clear()
    yield
    device.vendor_code.cache_clear()


@pytest.fixture
def calls(rocm_build, monkeypatch):
    with fake_gpus(monkeypatch, **MI300X) as calls:
        yield calls


def test_a_rocm_build_tells_its_release_and_its_targets(rocm_build, monkeypatch):
    details = probe.build().details
    monkeypatch.setattr(torch.version, "rocm", "7.2.1")

    assert (details["rocm"], details["architectures"], "cuda" in details) == ("6.4", "gfx90a gfx942", False)
    assert probe.build().details["rocm"] == "7.2"


@pytest.mark.parametrize(
    ("architectures", "target", "install"),
    [
        ("gfx90a gfx942", "gfx942", None),
        ("gfx90a:xnack-;gfx942:xnack+", "gfx942", None),
        ("gfx9-4-generic", "gfx950", None),
        ("", "gfx950", None),
        ("gfx90a", "gfx942", "rocm6.4"),
        ("gfx90a gfx942", "gfx950", "rocm7.0"),
    ],
)
def test_a_build_without_code_for_the_gpu_is_the_images_fault(architectures, target, install):
    found = rocm.torch_build({"torch": "2.8", "rocm": "6.4", "architectures": architectures}, [target], proven=False)

    assert (found.outcome, found.cause) == (("failed", "image") if install else ("passed", None))
    assert install is None or f"/whl/{install}`" in found.action


def test_a_worker_that_got_another_gpu_refuses(calls):
    assert probe.first_kernel(GPU, f"GPU-{UNIQUE_ID}").series == {}
    with pytest.raises(RuntimeError, match=f"is GPU-{UNIQUE_ID}, where GPU-0123456789abcdef was asked for"):
        probe.first_kernel(GPU, "GPU-0123456789abcdef")


@pytest.mark.parametrize("given", [{}, {"uuid": uuid.UUID(int=0)}, {"uuid": uuid.UUID(int=2**127 + 5)}])
def test_where_the_uuid_does_not_tell_the_pci_address_does(monkeypatch, given):
    topology = {kfd.without_function("0003:83:00.0"): types.SimpleNamespace(unique_id=0xAB)}
    monkeypatch.setattr(kfd, "read_topology", lambda _: topology)

    def seen(**place):
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: types.SimpleNamespace(**given, **place))
        return worker.uuid(0)

    assert seen(pci_domain_id=3, pci_bus_id=0x83, pci_device_id=0) == "GPU-00000000000000ab"
    assert seen(pci_domain_id=3, pci_bus_id=0x84, pci_device_id=0) is None
    assert seen() is None


@pytest.mark.parametrize(("target", "dtype"), [("gfx942", torch.float8_e4m3fnuz), ("gfx950", torch.float8_e4m3fn)])
def test_fp8_is_of_the_type_that_the_gpu_has(rocm_build, monkeypatch, target, dtype):
    with fake_gpus(monkeypatch, **MI300X | {"gcnArchName": f"{target}:sramecc+:xnack-"}) as calls:
        matmul.run(GPU, "fp8", 8192, GOAL)
        burn_in.repeat(GPU, Trial("matmul.fp8", 4096, 1, "integers"), 0)

    assert {call for call in calls if "float8" in call} == {f"{dtype} in one order"}


@pytest.mark.parametrize("precision", ["fp64", "bf16"])
def test_every_product_that_is_compared_bit_for_bit_is_added_in_one_order(calls, precision):
    products = matmul.Products(device.TorchDevice(GPU), precision, 1024)
    products.timed(3)
    burn_in.repeat(GPU, Trial(f"matmul.{precision}", 1024, 1), 0)

    assert calls.count(f"{products.product.dtype} in one order") == products.count + 3
    assert not torch.are_deterministic_algorithms_enabled()
    assert torch.utils.deterministic.fill_uninitialized_memory


def test_attention_is_checked_only_forwards(monkeypatch):
    monkeypatch.setattr(kernels, "adds_in_any_order", lambda _: True)

    outputs, _ = Trials(device.TorchDevice("cpu")).run(Trial("attention.bf16", 256, 1))

    assert list(outputs) == ["output"]


def test_a_gpu_whose_memory_is_the_hosts_leaves_half_of_it(rocm_build, monkeypatch):
    with fake_gpus(monkeypatch, **MI300X, is_integrated=1):
        assert 17 << 30 < memory.pattern(GPU).details["tested_bytes"] < 19 << 30


@pytest.fixture
def fnuz(monkeypatch):
    """torch's CPU multiplies this type too."""
    for module in (matmul, inputs):
        monkeypatch.setattr(module, "fp8_type", lambda _: torch.float8_e4m3fnuz)


def test_the_narrower_fp8_meets_its_checksum_and_the_exact_answer(fnuz):
    products = matmul.Products(device.TorchDevice("cpu"), "fp8", 256)
    products.timed(2)

    assert (products.a.dtype, products.wrong(), products.inexact()) == (torch.float8_e4m3fnuz, None, None)


@pytest.mark.parametrize("kind", INPUTS)
def test_the_narrower_fp8_is_finite_and_right_on_every_kind_of_input(fnuz, kind):
    trials = Trials(device.TorchDevice("cpu"))

    product = trials.run(Trial("matmul.fp8", 256, 1, kind))[0]["product"]

    assert trials.wrong is None and product.isfinite().all() and product.count_nonzero() > 0


def test_a_rare_large_input_ends_at_the_largest_number_of_the_narrower_fp8(fnuz, monkeypatch):
    monkeypatch.setattr(torch, "randn", lambda *shape, **_: torch.full(shape, -8.0))

    assert inputs.matrix(CPU, "fp8", 2, "large").float().tolist() == [[-240, -240]] * 2


def test_variables_that_would_change_the_result_do_not_reach_a_worker():
    given = dict.fromkeys(("PYTORCH_TUNABLEOP_ENABLED", "CUDA_VISIBLE_DEVICES", "HSA_NO_SCRATCH_RECLAIM"), "1")

    assert list(for_measuring(given, vendor_named("amd"))) == ["HSA_NO_SCRATCH_RECLAIM"]


ABORTED = "its process ended with signal 6 (Aborted). "
FAULT = f"{ABORTED}Memory access fault by GPU node-4 (Agent handle: 0x55) on address 0x7f. Reason: {{}}."
EXCEPTION = f"{ABORTED}HW Exception by GPU node-4 (Agent handle: 0x55) reason :{{}}"


@pytest.mark.parametrize(
    ("message", "outcome", "cause", "blames_the_gpu"),
    [
        ("RuntimeError: HIP error: invalid device function", "failed", "image", False),
        ("rocBLAS error: Cannot read /opt/rocblas/library/TensileLibrary.dat: Illegal seek", "failed", "image", False),
        ("RuntimeError: No HIP GPUs are available", "error", "setup", False),
        ("OutOfMemoryError: HIP out of memory. Tried to allocate 4.00 GiB", "error", "setup", False),
        ("NCCL WARN hipIpcGetMemHandle failed : invalid argument", "error", "image", False),
        (EXCEPTION.format("ECC"), "error", "hardware", False),
        (FAULT.format("DRAM ECC failure"), "error", "hardware", False),
        (EXCEPTION.format("GPU Hang"), "error", "hardware", True),
        (FAULT.format("Unknown"), "error", "hardware", True),
    ],
)
def test_whose_fault_an_error_of_rocm_is_if_only_one_gpu_has_it(message, outcome, cause, blames_the_gpu):
    found = error_messages.of_failure(Failure("crashed", message), "matmul", "gpu2", siblings_fine=True)

    assert (found.outcome, found.cause, found.fault is not None and found.fault.part == "gpu2") == (
        outcome,
        cause,
        blames_the_gpu,
    )


def test_a_hang_names_a_rank_only_if_it_did_not_end_the_others_too():
    hang, left = Failure("crashed", EXCEPTION.format("GPU Hang")), Failure("abandoned", "another rank failed")

    assert lone_suspect({"gpu0": left, "gpu1": hang}) == "gpu1"
    assert lone_suspect({"gpu0": hang, "gpu1": hang}) is None
