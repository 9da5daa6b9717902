"""Loads a user's weights file into a backbone: all of the backbone, or nothing."""

import argparse
import pickle
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import takewhile
from typing import Any

import safetensors.torch
import torch
from timm.models import adapt_input_conv
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from orchestrator.errors import InputError
from orchestrator.models.backbone import Backbone, create_net
from orchestrator.storage import Location
from orchestrator.text import count, listed

Tensors = dict[str, torch.Tensor]
CONTAINERS = ("state_dict_ema", "model_ema", "state_dict", "model")  # as timm prefers them


def _refusal(file: Location, cause: str) -> InputError:
    return InputError(f"training.pretrained: {file} {cause}")


def _flattened(content: object, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """A container's name becomes one more prefix."""
    if isinstance(content, torch.Tensor):
        yield path.removesuffix("."), content
    elif isinstance(content, Mapping):
        for key, item in content.items():
            yield from _flattened(item, f"{path}{key}.")


def _read_jax(path: str, name: str, image_size: int) -> Tensors:
    """timm copies these into a model, so what it leaves untouched shows what the file lacks."""
    net = create_net(name, image_size)
    tensors = {
        key: t.fill_(torch.nan) for key, t in net.state_dict().items() if t.is_floating_point()
    }
    net.load_pretrained(path)
    return {key: tensor for key, tensor in tensors.items() if not tensor.isnan().all()}


def _read(file: Location, name: str, image_size: int) -> Tensors:
    path = str(file.local_path())
    try:
        if file.name.endswith(".safetensors"):
            return safetensors.torch.load_file(path)
        if file.name.endswith(".npz"):
            return _read_jax(path, name, image_size)
        with torch.serialization.safe_globals([argparse.Namespace]):
            return dict(_flattened(torch.load(path, map_location="cpu", weights_only=True)))
    except (PermissionError, MemoryError):
        raise
    except pickle.UnpicklingError:
        cause = "is no checkpoint, or holds Python objects that it is not safe to load."
    except Exception as error:  # each reader has errors of its own
        cause = f"cannot be read as weights of {name} ({type(error).__name__})."
    raise _refusal(file, f"{cause} Save the model's state_dict() alone, as .safetensors or .pth.")


def _under(tensors: Tensors, prefix: str) -> Tensors:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def _prefixes(tensors: Tensors, wanted: Collection[str]) -> list[str]:
    """Those under which the most wanted names are found. Several mean several networks."""
    votes = Counter(
        key[:start]
        for key in tensors
        for start in (0, *(i + 1 for i, letter in enumerate(key) if letter == "."))
        if key[start:] in wanted
    )
    best = [prefix for prefix, number in votes.items() if number == max(votes.values())]
    for container in CONTAINERS:
        best = [prefix for prefix in best if container in prefix.split(".")] or best
    return best


def _outer_prefixes(tensors: Tensors) -> list[str]:
    """Where to look when the names are not timm's: in the container, and below what all share."""
    container = next((f"{name}." for name in CONTAINERS if _under(tensors, f"{name}.")), "")
    levels = zip(*(key.split(".")[:-1] for key in _under(tensors, container)), strict=False)
    shared = takewhile(lambda names: len(set(names)) == 1, levels)
    return [container, container + "".join(f"{names[0]}." for names in shared)]


def _named_in(net: Any, key: str) -> list[str]:
    names = net.pretrained_cfg.get(key) or ()
    return [names] if isinstance(names, str) else list(names)


def _in_colour(tensors: Tensors, net: Any) -> Tensors:
    """A first layer made for grey images gives the same output for three equal channels."""
    first = (f"{name}.weight" for name in _named_in(net, "first_conv"))
    grey = (key for key in first if key in tensors and tensors[key].ndim == 4)
    return tensors | {
        key: adapt_input_conv(3, tensors[key].float(), base_chans=1)
        for key in grey
        if tensors[key].shape[1] == 1
    }


def _converted(tensors: Tensors, name: str, backbone: Backbone) -> Tensors:
    """With other libraries' names translated, and position embeddings resized.

    timm does so only on the way into a new model, and then passes over what is missing. So this
    watches what that model is offered.
    """
    offered: list[Tensors] = []
    with ExitStack() as hooks, suppress(Exception):  # what timm cannot convert is judged as it is

        def watch(parent: nn.Module, *_: object) -> None:
            see = parent.register_load_state_dict_pre_hook
            hooks.enter_context(see(lambda module, state, *_: offered.append(dict(state))))

        hooks.enter_context(register_module_module_registration_hook(watch))
        create_net(name, backbone.image_size, True, backbone.recipe, state_dict=dict(tensors))
    return offered[0] if offered else tensors


def _faults(tensors: Tensors, net: Any) -> list[str]:
    wanted, faults = net.state_dict(), []
    for key, own in wanted.items():
        if key not in tensors:
            # Counters and indices are not learned.
            faults += [f"{key} is missing"] * own.is_floating_point()
        elif tensors[key].shape != own.shape:
            faults.append(f"{key} is {list(tensors[key].shape)}, not {list(own.shape)}")
        elif not tensors[key].isfinite().all():
            faults.append(f"{key} is not finite")
    # A deeper network of the same family has every wanted tensor, and more in between.
    heads = {name.partition(".")[0] for name in _named_in(net, "classifier")}
    body = {key.partition(".")[0] for key in wanted} - heads
    extra = (key for key in tensors if key not in wanted and key.endswith(".weight"))
    return faults + [f"{key} has no place" for key in extra if key.partition(".")[0] in body]


def _candidates(
    found: Tensors, prefixes: list[str], backbone: Backbone, name: str
) -> Iterator[tuple[str, Tensors]]:
    for prefix in dict.fromkeys(prefixes):
        yield prefix, (tensors := _in_colour(_under(found, prefix), backbone.net))
        if tensors:  # given none, timm would download its own
            yield prefix, _converted(tensors, name, backbone)


def load_file(backbone: Backbone, name: str, file: Location) -> str:
    """Returns a sentence on what was loaded."""
    found, wanted = _read(file, name, backbone.image_size), backbone.net.state_dict()
    likeliest, refused = _prefixes(found, wanted), []
    prefixes = [*likeliest[:1], *_outer_prefixes(found)]
    for prefix, tensors in _candidates(found, prefixes, backbone, name):
        if faults := _faults(tensors, backbone.net):
            refused.append(faults)
            continue
        own = _under(found, prefix)
        rivals = (_under(found, other) for other in likeliest[1:] if prefix in likeliest)
        if any(not t.equal(own.get(k, t)) for one in rivals for k, t in one.items() if k in wanted):
            where = listed([f"'{one}'" for one in likeliest])
            raise _refusal(file, f"holds several networks, under {where}. Save one of them alone.")
        used = {key: tensors[key] for key in wanted if key in tensors}
        backbone.net.load_state_dict(wanted | used)
        under = f", under '{prefix}'" if prefix else ""
        return f"Loaded {count(len(used), 'tensor')}, all of {name}, from {file.name}{under}."
    faults = min(refused, key=len)
    more = f", and {len(faults) - 3} more" if faults[3:] else ""
    has = f"Its names begin with {next(iter(found))}" if found else "It holds no tensors"
    raise _refusal(
        file,
        f"does not hold the weights of {name}: {'; '.join(faults[:3])}{more}. {has}. Set "
        "training.backbone to the network that the file was saved from, or give another file.",
    )
