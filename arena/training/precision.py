"""Selection of bfloat16 mixed precision."""

import torch

from arena.contracts.recipe import Recipe


def has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        # `torch.cuda.is_bf16_supported` describes the current device, which may be another.
        return bool(torch.version.hip) or torch.cuda.get_device_capability(device)[0] >= 8
    return torch.cpu._is_avx512_bf16_supported()


def is_bf16_enabled(recipe: Recipe, device: torch.device) -> bool:
    """Return whether `recipe.bf16` requests bfloat16 on `device` and the hardware supports it."""
    is_requested = recipe.bf16 == "native" or (recipe.bf16 == "cuda" and device.type == "cuda")
    return is_requested and has_native_bf16(device)
