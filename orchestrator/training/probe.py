"""Finds out whether PyTorch can use the GPU, by running kernels on it."""

import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from orchestrator.errors import first_line, is_out_of_gpu_memory
from orchestrator.training.devices import Device
from orchestrator.training.gpu import Gpu


@cache
def gpu_problem() -> str | None:
    """A device can be counted, and even be available, and still have no kernel built for it."""
    if sys.platform == "darwin":
        return "Apple's GPUs are not supported."
    try:
        image = torch.ones(1, 1, 8, 8, device="cuda")
        torch.nn.functional.conv2d(image @ image, image).item()
    except (RuntimeError, AssertionError) as error:
        if not (is_out_of_gpu_memory(error) or "busy" in str(error)):  # another job has it
            return (
                f"PyTorch {torch.__version__} cannot use the GPU ({first_line(error)[:160]}). "
                "Install the PyTorch build that suits this GPU and its driver: see docs/cluster.md."
            )
    return None


def _has_a_gpu() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return sys.platform == "darwin" or (not hidden and any(Path("/dev").glob("nvidia[0-9]*")))


def best_device(notice: Callable[[str], None]) -> Device:
    """For commands that run without Ray."""
    if not (problem := gpu_problem()):
        return Gpu()
    if _has_a_gpu():
        notice(f"{problem} Using all the CPU's cores instead.")
    return Device()
