"""What differs between a CPU and a GPU, in one place."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import torch

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def default_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.backends.cudnn.allow_tf32 = False  # or fp32 convolutions would keep only 10 bits
    return torch.device("cuda")


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


@cache
def resolve_precision(wanted: str, device: torch.device) -> str:
    if wanted == "fp32":
        return wanted
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # A CPU without these instructions emulates bf16, many times more slowly than fp32.
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return "bf16" if features.get("avx512_bf16") or features.get("amx_bf16") else "fp32"


def autocast(precision: str, device: torch.device) -> AbstractContextManager[object]:
    return nullcontext() if precision == "fp32" else torch.autocast(device.type, DTYPES[precision])


def inference_batch(image_size: int, device: torch.device) -> int:
    """A CPU is fastest while a batch's activations stay in its cache."""
    on_cpu = 4 if resolve_precision("auto", device) == "fp32" else 16
    images_at_224 = 128 if device.type == "cuda" else on_cpu
    return max(1, images_at_224 * 224**2 // image_size**2)


def to_device(array: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """A pinned copy does not wait for the GPU, so the next batch is read while this one runs."""
    tensor = torch.as_tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
