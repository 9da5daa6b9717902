"""Any timm model as a function from images to features."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

import timm
import torch
from torch import nn

from orchestrator.errors import InputError, suggest
from orchestrator.models.hardware import autocast, inference_batch, resolve_precision
from orchestrator.models.hooks import watching
from orchestrator.models.own import OwnNet
from orchestrator.models.patches import use_patches
from orchestrator.models.winograd import use_winograd
from orchestrator.sweep.configuration import Phase
from orchestrator.sweep.parts import part_of

Recipe = dict[str, Any] | None  # a repository's settings, or the seed of a user's own
SIZE_ERRORS = (RuntimeError, AssertionError, ValueError, ZeroDivisionError)


def has_weights(module: nn.Module) -> bool:
    return any(True for _ in module.parameters(recurse=False))


def timm_defaults(name: str) -> Any:
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError:
        architecture = name.partition(".")[0]
        hint = suggest(name, timm.list_pretrained(f"{architecture}.*") or [architecture])
        raise InputError(f"training.backbone: '{name}' is not a timm backbone. {hint}") from None


def create_net(
    name: str, image_size: int, pretrained: bool = False, recipe: Recipe = None, **overlay: Any
) -> Any:
    options: dict[str, Any] = {"num_classes": 0, "pretrained_cfg_overlay": overlay}
    if recipe:
        name, options = recipe["architecture"], recipe["options"] | options
        overlay |= recipe["overlay"]
    if (defaults := timm_defaults(name)) and defaults.fixed_input_size:
        options["img_size"] = image_size
    return timm.create_model(name, pretrained, **options)


@contextmanager
def _blaming_size(name: str, image_size: int, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(
            f"training.image_size: {name} cannot take images of {image_size} pixels ({cause}). "
            "Use a larger size, such as 224."
        ) from None


class Backbone(nn.Module):
    """Frozen, and set to average its map, until `configure` says otherwise."""

    def __init__(
        self, name: str, image_size: int, pretrained: bool = False, recipe: Recipe = None
    ) -> None:
        super().__init__()
        self.recipe, is_own = recipe, bool(part_of(name))
        # Users' code often takes views that only the usual layout allows.
        self.layout = torch.contiguous_format if is_own else torch.channels_last
        # With weights, an error may as well be the download's.
        with _blaming_size(name, image_size, *(() if pretrained else SIZE_ERRORS)):
            self.net: Any = (
                OwnNet(name, image_size, (recipe or {}).get("seed", 0))
                if is_own
                else create_net(name, image_size, pretrained, recipe)
            )
        self.image_size = image_size
        self.pool, self.normalize, self.precision = "avg", "backbone", "fp32"
        self.learning: list[nn.Module] = []
        self.mean: torch.Tensor
        self.std: torch.Tensor
        for key in ("mean", "std"):
            self.register_buffer(
                key, torch.tensor(self.net.pretrained_cfg[key]).float().view(3, 1, 1)
            )
        self.requires_grad_(False).eval()
        with _blaming_size(name, image_size, *SIZE_ERRORS):
            self._probe()
        if is_own:
            return
        self.to(memory_format=torch.channels_last)
        # On a CPU, compiling, folding batch norm and a grey first convolution gain nothing.
        if torch.backends.cpu.get_cpu_capability() == "AVX2":
            use_winograd(self.net)
        elif resolve_precision("auto", torch.device("cpu")) == "bf16":
            use_patches(self.net)

    def _probe(self) -> None:
        """Measures one pass, and removes the parts of the old classifier that it never reaches."""
        self.operations = self.activations = 0
        reached = set()

        def see(module: nn.Module, output: Any) -> None:
            reached.add(module)
            weight = getattr(module, "weight", None)
            if isinstance(weight, torch.Tensor) and isinstance(output, torch.Tensor):
                self.activations += output.numel()
                self.operations += 2 * output.numel() * weight[:1].numel()

        with watching(self.net.modules(), see):
            output = self.net.forward_features(torch.zeros(1, 3, self.image_size, self.image_size))
            self.channels = self.pooled(output).shape[1]
        self.positions = self.as_map(output)[0, 0].numel()
        for name, child in list(self.net.named_children()):
            if reached.isdisjoint(child.modules()) and any(map(has_weights, child.modules())):
                setattr(self.net, name, nn.Identity())

    def as_map(self, output: torch.Tensor) -> torch.Tensor:
        """[images, channels, height, width], whichever layout the model has."""
        if output.ndim == 3:  # tokens, of which the first few are not patches
            side = math.isqrt(output.shape[1] - getattr(self.net, "num_prefix_tokens", 0))
            return output[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
        return output.movedim(self.channel_axis(output), 1)

    def pooled(self, output: torch.Tensor) -> torch.Tensor:
        if self.pool == "flatten":
            return self.as_map(output).flatten(1)
        if self.pool == "max":
            return self.as_map(output).amax((2, 3))
        # Hidden layers of the old classifier, such as VGG's, are no part of the backbone.
        if self.net.head_hidden_size != self.net.num_features:
            return self.as_map(output).mean((2, 3))
        return self.net.forward_head(output, pre_logits=True)

    def stages(self) -> list[nn.Module]:
        """None, for the few models whose stages timm does not name as modules."""
        try:
            return [self.net.get_submodule(stage["module"]) for stage in self.net.feature_info]
        except AttributeError:
            return []

    def modules_after(self, stage: nn.Module) -> list[nn.Module]:
        modules = list(self.net.modules())
        return modules[modules.index(list(stage.modules())[-1]) + 1 :]

    def layers(self, trainable: str | int) -> list[nn.Module]:
        modules = list(self.net.modules())
        if trainable == "head":
            return []
        if isinstance(trainable, int):
            return [module for module in modules if has_weights(module)][-trainable:]
        if trainable == "last_stage":
            for stage in reversed(self.stages()[:-1]):
                if any(map(has_weights, after := self.modules_after(stage))):
                    return after
        return modules

    def configure(self, phase: Phase) -> "Backbone":
        self.pool, self.normalize, self.precision = (
            phase.head.pool,
            phase.normalize,
            phase.precision,
        )
        self.learning = self.layers(phase.trainable)
        self.requires_grad_(False)
        for module in self.learning:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(True)
        return self

    def train(self, mode: bool = True) -> "Backbone":
        """Frozen layers stay in evaluation mode, and so keep their batch-norm statistics."""
        super().train(False)
        for module in self.learning:
            # Under `stages`, a batch's own statistics would throw off the head's standardisation.
            keeps_statistics = self.pool == "stages" and hasattr(module, "running_mean")
            module.training = mode and not keeps_statistics
        return self

    def rate_scales(self, layer_decay: float) -> dict[torch.Tensor, float]:
        """By timm's rule. A user's module that has none is cut at each layer with weights."""
        if hasattr(net := getattr(self.net, "module", self.net), "group_matcher"):
            from timm.optim import param_groups_layer_decay

            groups = param_groups_layer_decay(net, layer_decay=layer_decay)
            return {weight: group["lr_scale"] for group in groups for weight in group["params"]}
        layers = enumerate(reversed(list(filter(has_weights, net.modules()))))
        return {
            p: layer_decay**depth for depth, one in layers for p in one.parameters(recurse=False)
        }

    def learning_names(self, trainable: str | int | None = None) -> set[str]:
        """The weights and statistics that training changes, by default as it is configured."""
        learning = set(self.learning if trainable is None else self.layers(trainable))
        owners = {name for name, module in self.named_modules() if module in learning}
        return {name for name in self.state_dict() if name.rpartition(".")[0] in owners}

    def output(self, images: torch.Tensor) -> torch.Tensor:
        """`images` is float [images, 1 or 3, size, size], from 0 to 1."""
        if self.normalize == "backbone":
            images = (images - self.mean) / self.std
        elif self.normalize == "per_image":
            std, mean = torch.std_mean(images, (1, 2, 3), correction=0, keepdim=True)
            images = (images - mean) / (std + 1e-6)
        images = images.expand(-1, 3, -1, -1).contiguous(memory_format=self.layout)
        return self.net.forward_features(images)

    @contextmanager
    def pooling_stages(self) -> Iterator[list[torch.Tensor]]:
        """Under `pool: stages`, gathers the mean of each stage before the last."""
        means: list[torch.Tensor] = []
        stages = self.stages()[:-1] if self.pool == "stages" else []

        def see(stage: nn.Module, output: torch.Tensor) -> None:
            # Images differ little in these means, and 16 bits would round that away.
            means.append(self.as_map(output).mean((2, 3), dtype=torch.float32))

        with watching(stages, see):
            yield means

    def output_and_features(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        with self.pooling_stages() as means:
            output = self.output(images)
        return output, torch.cat([*means, self.pooled(output)], 1)

    def channel_axis(self, output: torch.Tensor) -> int:
        return 1 if output.ndim == 4 and getattr(self.net, "output_fmt", None) != "NHWC" else -1

    @cached_property
    def fewest_images(self) -> int:
        """In a batch that it can run."""
        try:
            self.net.forward_features(self.mean.new_zeros(0, 3, self.image_size, self.image_size))
        except RuntimeError:  # many transformers cannot reshape an empty batch
            return 1
        return 0

    def precise(self) -> AbstractContextManager[object]:
        return autocast(resolve_precision(self.precision, self.mean.device), self.mean.device)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """float32 [images, features]"""
        alone = not (self.learning and torch.is_grad_enabled())
        parts = images.split(inference_batch(self.image_size, images.device)) if alone else [images]
        with self.precise():
            return torch.cat([self.output_and_features(part)[1] for part in parts]).float()
