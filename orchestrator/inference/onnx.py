"""Writes a whole model as one ONNX file."""

import importlib.util
import logging
import os
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from torch import nn

from orchestrator.errors import InputError, first_line
from orchestrator.inference.model import Model
from orchestrator.models.patches import PatchConv2d
from orchestrator.models.winograd import WinogradConv2d
from orchestrator.scheduling.views import View
from orchestrator.stats.metrics import SMALLEST_PROBABILITY
from orchestrator.storage import Location
from orchestrator.sweep.configuration import Configuration
from orchestrator.training.devices import Device
from orchestrator.training.losses import probabilities

if TYPE_CHECKING:
    from orchestrator.models.backbone import Backbone

MOST_BYTES = 2 * 10**9  # of a file of protocol buffers
TOLERANCE = 1e-3


def check_exportable(members: Iterable[Configuration]) -> None:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("--onnx needs further packages: pip install 'cxr-orchestrator[onnx]'.")
    if len({member.last.framing for member in members}) > 1:
        raise InputError(
            "--onnx: this ensemble's members take images of different sizes or preparations, and "
            "the file has one input. Export a member with --config, or leave out --onnx."
        )


class _Whole(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.heads = model, nn.ModuleList()
        self.backbones: dict[object, Backbone] = {}  # members that froze the same one share it
        self.uses: list[list[object]] = []
        for member in model.loaded:
            for classifier in member.classifiers:
                pairs = zip(member.saved.backbones, classifier.parts, strict=True)
                is_frozen, keys = member.saved.configuration.backbone_is_pristine, list[object]()
                for facts, branch in pairs:
                    assert branch.backbone is not None
                    keys.append(View(facts, member.phase).folder(None) if is_frozen else branch)
                    self.backbones.setdefault(keys[-1], branch.backbone)
                    self.heads.append(branch.head)
                self.uses.append(keys)
        self.registered = nn.ModuleList(self.backbones.values())
        for module in self.modules():
            if isinstance(module, PatchConv2d | WinogradConv2d):
                module.__class__ = nn.Conv2d  # type: ignore[assignment]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """What `Model` does with NumPy: the mean, and then the temperature."""
        features = {key: one.output_and_features(images)[1] for key, one in self.backbones.items()}
        heads, uses, parts = iter(self.heads), iter(self.uses), []
        for member in self.model.loaded:
            logits = [
                sum(next(heads)(features[key]) for key in next(uses)) for _ in member.classifiers
            ]
            loss = self.model.task.loss(member.phase.loss)
            shares = torch.tensor(self.model.shares(member.saved))[:, None]
            parts.append((probabilities(loss, torch.cat(logits, 1)) * shares).sum(1))  # type: ignore[arg-type]
        mean, temperature = torch.stack(parts).sum(0), self.model.temperature
        if temperature == 1:
            return mean
        if loss.exclusive:
            return (mean.clamp(1e-30).log() / temperature).softmax(1)
        mean = mean.clamp(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        return ((mean.log() - (1 - mean).log()) / temperature).sigmoid()


def write_onnx(model: Model, file: Location) -> None:
    """It is run once, and must give what the model gives."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports to its makers
    import onnxruntime

    model.device, size = Device(), model.members[0].configuration.last.image_size
    pixels = torch.randint(
        256, (3, model.channels, size, size), generator=torch.Generator().manual_seed(0)
    )
    expected = model.calibrated(
        model.probabilities({model.loaded[0].framing: pixels.byte().numpy()}, ["a trial"] * 3)
    )
    whole = _Whole(model).eval()
    if sum(tensor.nbytes for tensor in whole.state_dict().values()) > MOST_BYTES:
        raise InputError("--onnx: the weights are over 2 GB, too much for one file. Try --refit.")
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with file.writing() as draft, warnings.catch_warnings(action="ignore"):
        try:
            torch.onnx.export(
                *(whole, (pixels[:2] / 255,), draft),
                input_names=["images"],
                output_names=["probabilities"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                dynamo=True,
                external_data=False,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = first_line(error.__cause__ or error)
            raise InputError(f"--onnx: PyTorch cannot export this model ({cause}).") from None
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(draft, options, providers=["CPUExecutionProvider"])
        (found,) = session.run(None, {"images": (pixels / 255).numpy()})
        if not (gap := abs(found - expected).max()) <= TOLERANCE:
            raise InputError(
                f"--onnx: the file would differ from the model by {gap:.2g}. Leave it out."
            )
