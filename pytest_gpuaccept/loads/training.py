"""Real training steps on one repeated batch: forward, backward and AdamW, under DDP or FSDP2."""

import contextlib
import importlib
import inspect
import itertools
import math
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

from pytest_gpuaccept.core.children import wait_for_the_others
from pytest_gpuaccept.core.errors import NoFsdpOnCpus
from pytest_gpuaccept.loads import collectives, networks
from pytest_gpuaccept.loads.bits import digest
from pytest_gpuaccept.loads.device import TorchDevice, on_device, vendor_code
from pytest_gpuaccept.loads.model import Details, Result, Series
from pytest_gpuaccept.loads.stopwatch import Stopwatch

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
# Keeps small gradients above fp16's floor. Adam divides it out again, and a fixed scale never skips a step.
_FP16_SCALE = 256.0
_LEAST_ENERGY_S = 2.0  # The counter moves in steps of up to 0.1 s.


def replicated(network: nn.Module) -> nn.Module:
    """No buffer changes, and sending them in each forward pass would hide a wait inside the compute time."""
    known = inspect.signature(DistributedDataParallel).parameters
    options: dict[str, Any] = {
        "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers": False
    }
    return DistributedDataParallel(network, gradient_as_bucket_view=True, **options)


def sharded(network: nn.Module, device: TorchDevice, ranks: int, shards: int, dtype: torch.dtype) -> list[nn.Module]:
    """Spreads each copy of the network over `shards` neighbouring ranks. Returns its parts."""
    if not device.is_gpu and not hasattr(torch.cpu.Stream, "record_event"):
        raise NoFsdpOnCpus(f"torch {torch.__version__} has FSDP2 only for GPUs")
    fsdp: Any = importlib.import_module("torch.distributed.fsdp")
    if not hasattr(fsdp, "fully_shard"):  # Before torch 2.6.
        fsdp = importlib.import_module("torch.distributed._composable.fsdp")
    shape = {"copies": ranks // shards, "shards": shards} if ranks > shards else {"shards": shards}
    mesh = init_device_mesh(device.torch.type, tuple(shape.values()), mesh_dim_names=tuple(shape))
    options = {"mesh": mesh, "mp_policy": fsdp.MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32)}
    parts = []
    for part in networks.llama_parts(network, device.torch):
        fsdp.fully_shard(part, **options)
        parts.append(part)
    fsdp.fully_shard(network, **options)
    return parts


class Trainer:
    """One rank's network, batch and optimizer. Every rank has the same weights and a batch of its own."""

    def __init__(
        self,
        device: TorchDevice,
        rank: int,
        ranks: int,
        *,
        model: str,
        size: str,
        batch: int,
        length: int,
        precision: str,
        shards: int,
        learning_rate: float,
        seed: int,
    ) -> None:
        self.device, self.watch, self.dtype, self.is_sharded = device, Stopwatch(device), DTYPES[precision], shards > 0
        if precision == "fp32":
            torch.backends.cudnn.allow_tf32 = False  # Or convolutions would outrun the fp32 peak.
        torch.manual_seed(seed)
        self.network = networks.build(model, size, "meta" if shards else device.torch)
        self.wrapped: nn.Module = self.network
        if shards:
            for part in sharded(self.network, device, ranks, shards, self.dtype):
                self.watch.follow(part)
        else:
            self.wrapped = replicated(self.network)
        torch.manual_seed(seed + 1 + rank)
        self.loss = networks.task(model, self.network, batch, length, device.torch)
        self.scale = _FP16_SCALE if precision == "fp16" else 1.0
        self.optimizer = torch.optim.AdamW(self.network.parameters(), learning_rate, eps=1e-8 * self.scale, fused=True)

    def step(self) -> Tensor:
        """Returns the loss, without waiting for it."""
        self.watch.next_step()
        if not self.is_sharded:
            self.watch.work()
        casts = not self.is_sharded and self.dtype != torch.float32  # FSDP casts the weights as it gathers them.
        with torch.autocast(self.device.torch.type, self.dtype) if casts else contextlib.nullcontext():
            loss = self.loss(self.wrapped)
        scaled = loss * self.scale
        self.watch.wait_after_backward(scaled)
        scaled.backward()
        self.watch.work()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.watch.wait()
        return loss.detach().float()

    @torch.no_grad()
    def has_finite_weights(self) -> bool:
        weights: list[Any] = list(self.network.parameters())
        own = (each.to_local() if self.is_sharded else each for each in weights)
        return math.isfinite(torch.stack([each.sum() for each in own]).sum().item())

    @torch.no_grad()
    def digests(self) -> Details:
        """Of the weights that this rank keeps, and of the whole network as it reaches this rank."""
        weights: list[Any] = list(self.network.parameters())
        own = digest(each.to_local() if self.is_sharded else each for each in weights)
        whole = digest(each.full_tensor() for each in weights) if self.is_sharded else own
        return {"own_digest": own, "whole_digest": whole}


def energy_j(device: TorchDevice) -> float | None:
    return vendor_code().energy_j(device.torch.index) if device.is_gpu else None


def _forget_peak(device: TorchDevice) -> None:
    """A GPU's job has a process of its own."""
    if not device.is_gpu:
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.


def _peak_bytes(device: TorchDevice) -> Details:
    if device.is_gpu:
        return {"peak_bytes": torch.cuda.max_memory_allocated(device.torch)}
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text(errors="replace"))
    return {"peak_bytes": int(found[1]) * 1024} if found else {}


@on_device
def run(
    device: TorchDevice,
    store: str,
    rank: int,
    ranks: int,
    model: str,
    size: str,
    batch: int,
    length: int,
    steps: int,
    warmup: int,
    precision: str,
    shards: int,
    learning_rate: float,
    seed: int,
) -> Result:
    """One rank of a job. The arguments are those of `spec.workloads.Training`.

    Series 'step_s' and 'compute_s' have the timed steps. 'loss' has the warm-up too, and ends before the first loss
    that is not finite. The detail 'energy_j' is absent where it is unknown.
    """
    recipe = networks.RECIPES[model]
    networks.try_library(model)  # Before any rank waits for another.
    _forget_peak(device)
    collectives.join(device, store, rank, ranks)
    trainer = Trainer(
        device,
        rank,
        ranks,
        model=model,
        size=size,
        batch=batch,
        length=length,
        precision=precision,
        shards=shards,
        learning_rate=learning_rate,
        seed=seed,
    )
    losses = [trainer.step() for _ in range(warmup)]
    energy_j(device)  # The first reading is slow.
    wait_for_the_others()
    collectives.slowest(device, 0)  # Drains the queue, and lines the ranks up.
    before_j = energy_j(device)
    losses += [trainer.step() for _ in range(steps)]
    trainer.watch.next_step()
    values: list[float] = torch.stack(losses).tolist()
    after_j = energy_j(device)
    seen = collectives.slowest(device, not all(map(math.isfinite, values)))
    # No loss follows the last step. All ranks tell of it, since a spoilt weight need not lie where it was spoilt.
    if collectives.slowest(device, not trainer.has_finite_weights()) and not seen:
        values[-1] = math.nan
    step_s, compute_s = (times[warmup:] for times in trainer.watch.read())
    details: Details = {
        "parameters": sum(each.numel() for each in trainer.network.parameters()),
        "torch": str(torch.__version__),
        "library": f"{recipe.library} {networks.library(recipe.library).__version__}",
        **_peak_bytes(device),
        **trainer.digests(),
    }
    if before_j is not None and after_j is not None and after_j > before_j and sum(step_s) >= _LEAST_ENERGY_S:
        details["energy_j"] = after_j - before_j
    series = {"step_s": step_s, "compute_s": compute_s, "loss": list(itertools.takewhile(math.isfinite, values))}
    return Result({name: Series([samples]) for name, samples in series.items()}, details)
