"""Prints the table of whole sweeps on a GPU, ours against the expert's script.

python -m tests.benchmarks.gpu DATA [training.pretrained=false]
"""

import sys
from pathlib import Path

import torch

from tests.benchmarks.sweeps import time_sweep

FINE_TUNING = Path(__file__).with_name("gpu-finetune.yaml")
HEADS = Path(__file__).parents[2] / "reports/cxr3-heads/sweep.yaml"
SWEEPS = {
    "fine-tuning, 40 fits": (FINE_TUNING, []),
    "the same with 30 epochs": (FINE_TUNING, ["training.epochs=30"]),
    "heads, 1,800 fits": (HEADS, []),
}


def main(data, *settings):
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device.")
    lines = ["| sweep | expert's script | ours | ratio |", "| --- | --- | --- | --- |"]
    for name, (sweep, own) in SWEEPS.items():
        theirs, ours = time_sweep(sweep, data, [*own, *settings]).values()
        lines.append(f"| {name} | {theirs:.0f} s | {ours:.0f} s | {theirs / ours:.2f}× |")
    print(torch.cuda.get_device_name(), *lines, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
