"""The networks at full size without their memory, and the lines of training that only a GPU executes."""

import sys
import types

import pynvml
import pytest
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from pytest_gpuaccept.core.children import Failure
from pytest_gpuaccept.core.errors import NoModelLibrary, UnfitModelLibrary
from pytest_gpuaccept.loads import collectives, networks, training
from pytest_gpuaccept.loads.device import TorchDevice
from pytest_gpuaccept.rules.error_messages import of_failure
from pytest_gpuaccept.spec.stages import Stage
from pytest_gpuaccept.spec.workloads import WORKLOADS
from pytest_gpuaccept.vendors.nvidia import cuda

GPU = "cuda:3"
pytestmark = pytest.mark.slow
pinned_build = pytest.mark.skipif(
    torch.cuda.is_available() or torch.__version__ < "2.13", reason="needs the pinned CPU build"
)


def count(weights):
    return sum(each.numel() for each in weights)


@pinned_build
@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("bert-base", 109_514_298),
        ("llama-7b", 6_738_415_616),
        ("swin", 28_288_354),
        ("stable-diffusion", 859_520_964),
        ("unet", 152_720_579),
    ],
)
def test_the_full_size_has_its_parameters_and_its_arithmetic(model, parameters, monkeypatch):
    job, network = Stage(model=model).training(8, cuda.precisions((8, 0))), networks.build(model, "full", "meta")

    assert count(network.parameters()) == parameters == job.workload.parameters
    monkeypatch.setattr(torch.Tensor, "__bool__", lambda _: True)  # LLaMA asks whether each row is one sequence.
    with FlopCounterMode(display=False) as counter:
        networks.task(model, network, job.batch, job.length, "meta")(network).backward()
    assert counter.get_total_flops() == pytest.approx(job.flop, rel=0.005)
    assert all(each.grad is not None for each in network.parameters()), "DDP would wait for an unused weight"


def test_bert_is_the_published_one_with_its_masked_word_head_for_its_pooler():
    network, pooler = networks.build("bert-base", "full", "meta"), 768 * 768 + 768

    assert count(network.bert.parameters()) + pooler == 109_482_240


@pinned_build
def test_llama_keeps_as_much_for_its_backward_pass_as_the_arithmetic_says(monkeypatch):
    job, kept = Stage(model="llama-7b").training(8, cuda.precisions((8, 0))), {}
    networks.try_library("llama-7b")

    def keep(tensor):
        kept[tensor.untyped_storage()._cdata] = tensor.untyped_storage()

    torch.set_default_dtype(torch.bfloat16)  # As FSDP gathers them.
    try:
        with FakeTensorMode(), torch.autograd.graph.saved_tensors_hooks(keep, lambda _: None):
            network = networks.build("llama-7b", "full", "cpu")
            networks.task("llama-7b", network, job.batch, job.length, "cpu")(network)
    finally:
        torch.set_default_dtype(torch.float32)

    weights = {each.untyped_storage()._cdata for each in network.parameters()}
    activations = sum(storage.nbytes() for key, storage in kept.items() if key not in weights)
    assert activations == pytest.approx(job.workload.kept_bytes * job.batch * job.length, rel=0.02)
    assert count(network.model.layers[0].parameters()) == job.workload.layer_parameters


@pinned_build
@pytest.mark.parametrize("model", ["swin", "stable-diffusion", "unet"])
def test_another_length_that_a_plan_may_give_runs(model):
    network = networks.build(model, "tiny", "cpu")

    assert networks.task(model, network, 1, WORKLOADS[model].lengths[0], "cpu")(network).isfinite()


class WithoutCudaRuntime(TorchFunctionMode):
    """Python's bindings of some operators ask the CUDA runtime for its device. Those run on the meta device."""

    def __init__(self):
        super().__init__()
        self.products = set()

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        def on(device):
            return lambda each: torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device=device)

        try:
            result = function(*arguments, **(keywords or {}))
        except RuntimeError as error:
            if "not linked with support for cuda" not in str(error):
                raise
            tensors = [each for each in tree_leaves((arguments, keywords)) if torch.is_tensor(each) and each.ndim]
            assert {each.device for each in tensors} <= {torch.device(GPU)}
            arguments, keywords = tree_map_only(torch.Tensor, on("meta"), (arguments, keywords or {}))
            return tree_map_only(torch.Tensor, on(GPU), function(*arguments, **keywords))
        if function.__name__ in ("linear", "conv2d"):
            self.products.add(result.dtype)
        return result


@pinned_build
@pytest.mark.parametrize("model", WORKLOADS)
def test_batch_and_network_meet_on_the_gpu_under_autocast(model, monkeypatch):
    """The forward pass alone: a CPU build's autograd refuses fake CUDA tensors."""
    job = Stage(model=model, size="tiny").training(8, cuda.precisions((7, 0)))
    networks.try_library(model)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)

    with FakeTensorMode(), WithoutCudaRuntime() as seen, torch.no_grad():
        network = networks.build(model, "tiny", GPU).requires_grad_(False)
        loss = networks.task(model, network, job.batch, job.length, GPU)
        with torch.autocast("cuda", training.DTYPES[job.precision]):
            value = loss(network)

    assert (value.device, value.dtype, value.shape) == (torch.device(GPU), torch.float32, ())
    assert seen.products == {torch.float16}


@pytest.fixture
def on_stand_in_gpu(monkeypatch, tmp_path):
    """Real tensors on the CPU, with stand-ins for CUDA's events and NVML. Each event comes 0.1 s after the last."""
    seen = types.SimpleNamespace(events=0, waits=[], joules={"GPU-b": iter([0, 1000e3, 1750e3])})

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self, stream):
            self.ms, seen.events = 100 * seen.events, seen.events + 1

        def synchronize(self):
            seen.waits.append(seen.events)

        def elapsed_time(self, end):
            return end.ms - self.ms

    def energy(uuid):
        if uuid not in seen.joules:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return next(seen.joules[uuid])

    stand_ins = {
        torch.cuda: {"Event": Event, "current_stream": str, "max_memory_allocated": lambda device: 5 << 30},
        pynvml: {"nvmlInit": int, "nvmlShutdown": int, "nvmlDeviceGetHandleByUUID": str}
        | {"nvmlDeviceGetTotalEnergyConsumption": energy},
        collectives: {"join": lambda *_: None},
    }
    for owner, functions in stand_ins.items():
        for name, function in functions.items():
            monkeypatch.setattr(owner, name, function)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    device = TorchDevice("cpu:1")
    device.is_gpu = True

    def run(visible):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        job = Stage(model="bert-base", size="tiny", batch=1, sequence=8, steps=10, warmup=2).training(1, None)
        return training.run.__wrapped__(device, "store", 0, 1, **job.arguments), seen

    yield run
    dist.destroy_process_group()


@pinned_build
def test_on_a_gpu_steps_are_timed_by_events_and_energy_is_that_gpus_counter(on_stand_in_gpu):
    result, seen = on_stand_in_gpu("GPU-a,GPU-b")

    # A step's events: its start; forward and backward; then, after the wait for the gradients, the optimizer.
    assert result.series["step_s"].samples == pytest.approx([0.5] * 10)
    assert result.series["compute_s"].samples == pytest.approx([0.2] * 10)
    assert set(seen.waits) == {seen.events}, "nothing waits for an event until the last is queued"
    assert (result.details["energy_j"], result.details["peak_bytes"]) == (750, 5 << 30)


@pinned_build
def test_weights_that_the_last_step_spoils_do_not_go_unseen(on_stand_in_gpu, monkeypatch):
    step, calls = training.Trainer.step, iter(range(1, 99))

    def spoiling(trainer):
        loss = step(trainer)
        if next(calls) == 12:
            next(trainer.network.parameters()).data[0] = torch.nan
        return loss

    monkeypatch.setattr(training.Trainer, "step", spoiling)

    assert len(on_stand_in_gpu("GPU-a")[0].series["loss"].samples) == 11


@pinned_build
def test_a_gpu_without_an_energy_counter_has_no_energy(on_stand_in_gpu):
    assert "energy_j" not in on_stand_in_gpu("GPU-b,GPU-c")[0].details


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("raise ModuleNotFoundError(name='transformers')", "pip install 'pytest-gpuaccept[models]'"),
        ("import a_module_that_it_needs", "Install compatible versions"),
        ("def __getattr__(name): raise ImportError('it requires the PyTorch library')", "'transformers<5'"),
    ],
)
def test_an_absent_or_unfit_library_is_no_fault_of_the_node(source, advice, tmp_path, monkeypatch):
    (tmp_path / "transformers.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "transformers", None)
    del sys.modules["transformers"]

    with pytest.raises((NoModelLibrary, UnfitModelLibrary)) as raised:
        networks.try_library("bert-base")

    found = of_failure(Failure.of(raised.value), "training", "node", siblings_fine=False)
    assert (found.outcome, found.cause) == ("error", "setup") and advice in found.action
