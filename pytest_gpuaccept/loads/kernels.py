"""The burn-in's kernels. docs/methods/burn-in.md says how we know that each is deterministic."""

import contextlib
import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from pytest_gpuaccept.loads import matmul
from pytest_gpuaccept.loads.burn_in_model import Trial
from pytest_gpuaccept.loads.device import adds_in_any_order
from pytest_gpuaccept.loads.exact import IntegerFactors
from pytest_gpuaccept.loads.inputs import dtype_of, matrix

Outputs = dict[str, Tensor]
_HEAD = 64
_FP4_BLOCK = 16  # So many numbers share a scale.


class Kernel(NamedTuple):
    """With its inputs, ready to run."""

    run: Callable[[], Outputs]
    exact: Callable[[], Outputs] | None = None  # Where the arithmetic has no rounding.


def _fp4_product(a: Tensor, b: Tensor) -> Callable[[], Tensor]:
    """NVFP4. With all scales 1, their layout does not matter."""
    scales = torch.ones(2 * a.numel() // _FP4_BLOCK, device=a.device).to(torch.float8_e4m3fn)
    a, b = a.view(torch.float4_e2m1fn_x2), b.t().view(torch.float4_e2m1fn_x2).t()
    return partial(torch._scaled_mm, a, b, scale_a=scales, scale_b=scales, out_dtype=torch.bfloat16)


def _product(precision: str, a: Tensor, b: Tensor) -> Callable[[], Tensor]:
    if precision == "int8":
        return partial(torch._int_mm, a, b)
    if precision == "fp8":
        return partial(matmul.fp8_product, a, b, torch.ones((), device=a.device))
    if precision == "fp4":
        return _fp4_product(a, b)
    return partial(torch.matmul, a, b)


def _matmul(device: torch.device, trial: Trial) -> Kernel:
    matmul.set_precision(trial.precision)
    if trial.inputs != "integers" or trial.precision == "fp4":
        a, b = (matrix(device, trial.precision, trial.size, trial.inputs) for _ in range(2))
        product = _product(trial.precision, a, b.t())
        return Kernel(lambda: {"product": product()})
    largest_sum = 2**22 if trial.precision == "int8" else matmul.exact_up_to(trial.precision)
    factors = IntegerFactors(trial.size, largest_sum, trial.seed)
    a, b = factors.on(device, dtype_of(trial.precision, device))
    product = _product(trial.precision, a, b)
    dtype = {"int8": torch.int32, "fp8": torch.bfloat16}.get(trial.precision, a.dtype)
    return Kernel(lambda: {"product": product()}, lambda: {"product": factors.product(device, dtype)})


def _sum(device: torch.device, trial: Trial) -> Kernel:
    """Its way back is only a broadcast."""

    def sums(x: Tensor) -> Outputs:
        return {"sum of each row": torch.sum(x, 1), "sum of each column": torch.sum(x, 0)}

    if trial.inputs != "integers":
        return Kernel(partial(sums, matrix(device, trial.precision, trial.size, trial.inputs)))
    # No part of a sum comes near the largest integer that the precision holds. The integer units give the answer.
    spread = min(32, matmul.exact_up_to(trial.precision) / (16 * trial.size**0.5))
    x = matrix(device, "fp32", trial.size).mul_(spread).round_()

    def exact() -> Outputs:
        return {name: each.to(dtype_of(trial.precision, device)) for name, each in sums(x.long()).items()}

    return Kernel(partial(sums, x.to(dtype_of(trial.precision, device))), exact)


def _both_ways(forward: Callable[..., Tensor], gradient: Tensor, **inputs: Tensor) -> Kernel:
    operands = [each.detach().requires_grad_() for each in inputs.values()]

    def run() -> Outputs:
        output = forward(*operands)
        gradients = torch.autograd.grad(output, operands, gradient)
        named = {f"gradient of the {name}": each for name, each in zip(inputs, gradients, strict=True)}
        return {"output": output.detach(), **named}

    return Kernel(run)


def _fused_attention(query: Tensor, key: Tensor, value: Tensor, *, causal: bool) -> Tensor:
    """cuDNN's has no deterministic way back, and the unfused one is only matmul and softmax."""
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        return functional.scaled_dot_product_attention(query, key, value, is_causal=causal)


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias)


def prepared(device: torch.device, trial: Trial) -> Kernel:
    torch.manual_seed(trial.seed)
    if trial.operation == "matmul":
        return _matmul(device, trial)
    if trial.operation == "sum":
        return _sum(device, trial)
    normal = partial(matrix, device, trial.precision, trial.size)
    x, gradient = normal(trial.inputs), normal()
    if trial.operation == "softmax":
        return _both_ways(partial(torch.softmax, dim=1), gradient, input=x)
    if trial.operation == "vector-norm":
        return _both_ways(partial(torch.linalg.vector_norm, dim=1), gradient.select(0, 0), input=x)
    if trial.operation == "layer-norm":
        weight, bias = gradient.narrow(0, 0, 2).unbind()
        return _both_ways(_layer_norm, gradient, input=x, weight=weight, bias=bias)
    # Only the values take the trial's range. With such queries, each row would attend to one key.
    query, key, value, gradient = (
        each.view(1, -1, trial.size // 4, _HEAD) for each in (normal(), normal(), x, gradient)
    )
    attention = partial(_fused_attention, causal=random.Random(trial.seed).random() < 0.5)
    if adds_in_any_order(device):  # Its way back need not repeat, in any mode.
        return Kernel(lambda: {"output": attention(query, key, value)})
    return _both_ways(attention, gradient, query=query, key=key, value=value)


@contextlib.contextmanager
def deterministic(device: torch.device, trial: Trial) -> Iterator[None]:
    """In this mode torch picks kernels that repeat, and raises where it has none.

    Older releases of torch refuse it for matmul without a setting that slows it.
    """
    if trial.operation == "matmul":
        with matmul.in_one_order(device):
            yield
        return
    torch.set_deterministic_debug_mode("error")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")
