"""Looks inside a model as it runs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn


@contextmanager
def watching(modules: Iterable[nn.Module], see: Callable[[nn.Module, Any], Any]) -> Iterator[None]:
    """Calls `see(module, output)` when one of the modules has run. It may replace the output."""
    hooks = [
        m.register_forward_hook(lambda module, _, output: see(module, output)) for m in modules
    ]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
