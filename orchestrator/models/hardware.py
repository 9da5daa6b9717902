"""The precision and the batch size that suit a processor."""

import re
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path

import torch

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
LARGEST_GPU_BATCH = 256


def _cpu_has_bf16() -> bool:
    """A CPU without these instructions emulates bf16, many times more slowly than fp32."""
    about = Path("/proc/cpuinfo")
    return about.exists() and bool(re.search(r"\b(avx512|amx)_bf16\b", about.read_text()))


@cache
def resolve_precision(wanted: str, device: torch.device) -> str:
    if wanted == "fp32":
        return wanted
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and _cpu_has_bf16() else "fp32"


def autocast(precision: str, device: torch.device) -> AbstractContextManager[object]:
    if precision == "fp32":
        return nullcontext()
    # A captured graph must make its own 16-bit copies of the weights.
    return torch.autocast(device.type, DTYPES[precision], cache_enabled=device.type != "cuda")


def inference_batch(image_size: int, device: torch.device) -> int:
    """A CPU is fastest while a batch stays in its cache. On a GPU, every lane holds one."""
    if device.type == "cuda":
        return max(1, min(64 * 224**2 // image_size**2, LARGEST_GPU_BATCH))
    images_at_224 = 4 if resolve_precision("auto", device) == "fp32" else 16
    return max(1, images_at_224 * 224**2 // image_size**2)
