"""The five networks, built from configuration, each with a synthetic batch and its loss. Nothing is downloaded."""

import importlib
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pytest_gpuaccept.core.errors import NoModelLibrary, UnfitModelLibrary
from pytest_gpuaccept.core.text import brief

Loss = Callable[[Any], Tensor]
"""Of the one batch. It is given the network as wrapped for its ranks."""
_MASK_TOKEN, _MASKED_SHARE = 103, 0.15
_PROMPT_TOKENS, _TIMESTEPS, _PIXELS_PER_LATENT = 77, 1000, 8


def library(name: str) -> Any:
    os.environ["HF_HUB_OFFLINE"] = "1"
    return importlib.import_module(name)


def _skewed(count: int, *shape: int) -> Tensor:
    """Low numbers are frequent, as in real labels. So there is something to learn, however large the batch."""
    return (torch.rand(shape) ** 4 * count).long().clamp(max=count - 1)


def _bert(transformers: Any, tiny: bool) -> nn.Module:
    small = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(**(small | {"vocab_size": 1024} if tiny else {}), attn_implementation="sdpa")
    return transformers.BertForMaskedLM(config)  # type: ignore[no-any-return]


def _masked_words(config: Any, batch: int, length: int) -> Loss:
    words = 1 + _skewed(config.vocab_size - 1, batch, length)  # 0 is padding.
    masked = (torch.rand(batch, length) < _MASKED_SHARE) | (torch.arange(length) == 0)  # A mean over none is NaN.
    given, labels = words.masked_fill(masked, _MASK_TOKEN), words.masked_fill(~masked, -100)
    return lambda network: network(input_ids=given, labels=labels).loss


def _llama(transformers: Any, tiny: bool) -> nn.Module:
    small = {"hidden_size": 128, "intermediate_size": 344, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        **(small | {"vocab_size": 1024} if tiny else {}), use_cache=False, attn_implementation="sdpa"
    )
    return transformers.LlamaForCausalLM(config)  # type: ignore[no-any-return]


def _next_words(config: Any, batch: int, length: int) -> Loss:
    words = _skewed(config.vocab_size, batch, length)
    return lambda network: network(input_ids=words, labels=words).loss


def _swin(transformers: Any, tiny: bool) -> nn.Module:
    small = {"image_size": 56, "embed_dim": 32, "depths": [2, 2], "num_heads": [2, 4]}
    config = transformers.SwinConfig(**(small if tiny else {}), num_labels=1000)
    return transformers.SwinForImageClassification(config)  # type: ignore[no-any-return]


def _classes(config: Any, batch: int, side: int) -> Loss:
    images, labels = torch.randn(batch, 3, side, side), _skewed(config.num_labels, batch)
    return lambda network: functional.cross_entropy(network(pixel_values=images).logits.float(), labels)


def _denoiser(diffusers: Any, tiny: bool) -> nn.Module:
    small = {
        "block_out_channels": (32, 64),
        "layers_per_block": 1,
        "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
        "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
        "cross_attention_dim": 32,
        "norm_num_groups": 8,
    }
    return diffusers.UNet2DConditionModel(**(small if tiny else {"cross_attention_dim": 768}))  # type: ignore[no-any-return]


def _noise(config: Any, batch: int, side: int) -> Loss:
    latents, noise = torch.randn(2, batch, config.in_channels, *[side // _PIXELS_PER_LATENT] * 2).unbind()
    prompts, times = torch.randn(batch, _PROMPT_TOKENS, config.cross_attention_dim), torch.randint(_TIMESTEPS, (batch,))
    betas = torch.linspace(0.00085**0.5, 0.012**0.5, _TIMESTEPS) ** 2  # Stable Diffusion's schedule.
    signal = (1 - betas).cumprod(0).index_select(0, times).view(-1, 1, 1, 1)
    noisy = signal.sqrt() * latents + (1 - signal).sqrt() * noise
    return lambda network: functional.mse_loss(network(noisy, times, prompts, return_dict=False)[0].float(), noise)


def _unet(diffusers: Any, tiny: bool) -> nn.Module:
    widths = (16, 32) if tiny else (64, 128, 256, 512, 1024)
    return diffusers.UNet2DModel(  # type: ignore[no-any-return]
        in_channels=3,
        out_channels=3,
        block_out_channels=widths,
        layers_per_block=1,
        down_block_types=("DownBlock2D",) * len(widths),
        up_block_types=("UpBlock2D",) * len(widths),
        add_attention=False,
        norm_num_groups=8 if tiny else 32,
    )


def _segments(config: Any, batch: int, side: int) -> Loss:
    images, times = torch.randn(batch, config.in_channels, side, side), torch.zeros(batch, dtype=torch.long)
    labels = images.argmax(1)  # Each pixel's strongest colour.
    return lambda network: functional.cross_entropy(network(images, times, return_dict=False)[0].float(), labels)


class Recipe(NamedTuple):
    """Both functions make their tensors on torch's default device."""

    library: str
    network: Callable[[Any, bool], nn.Module]  # From the library, and whether it is to be tiny.
    task: Callable[[Any, int, int], Loss]  # From the network's configuration, the batch and the length.


RECIPES = {
    "bert-base": Recipe("transformers", _bert, _masked_words),
    "llama-7b": Recipe("transformers", _llama, _next_words),
    "swin": Recipe("transformers", _swin, _classes),
    "stable-diffusion": Recipe("diffusers", _denoiser, _noise),
    "unet": Recipe("diffusers", _unet, _segments),
}


def build(model: str, size: str, device: torch.device | str) -> nn.Module:
    recipe = RECIPES[model]
    imported = library(recipe.library)
    with torch.device(device):
        return recipe.network(imported, size == "tiny").train()


def try_library(model: str) -> None:
    """Raises if the library is absent or unfit. pip does not match it to torch, and it imports its parts late."""
    name = RECIPES[model].library
    try:
        build(model, "tiny", "cpu")
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            raise NoModelLibrary(f"{name}, of pytest-gpuaccept[models], is not installed") from error
        why = brief(str(error), 300)
        raise UnfitModelLibrary(f"{name} cannot build a model with torch {torch.__version__}: {why}") from error


def task(model: str, network: nn.Module, batch: int, length: int, device: torch.device | str) -> Loss:
    with torch.device(device):
        return RECIPES[model].task(network.config, batch, length)


def llama_parts(llama: Any, device: torch.device) -> Iterator[nn.Module]:
    """Gives a LLaMA on the meta device its weights, a part at a time, so that each can be sharded before the next."""
    for part in (llama.model.embed_tokens, *llama.model.layers, llama.model.norm, llama.lm_head):
        for weights in part.to_empty(device=device).parameters():
            if weights.ndim > 1:
                nn.init.normal_(weights, std=llama.config.initializer_range)
            else:
                nn.init.ones_(weights)
        yield part
    for owner in [module for module in llama.modules() if hasattr(module, "rotary_emb")]:
        owner.rotary_emb = type(owner.rotary_emb)(config=llama.config).to(device)  # Its table is no weight.
