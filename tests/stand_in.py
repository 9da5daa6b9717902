"""Stands in for `torch.cuda` on a CPU, so that the GPU's own code for lanes and replay can run.

Its graph behaves as a real one does. Capturing records tensor operations and changes nothing,
Python numbers are baked in, a replay runs no Python of the step's, and reading a value back fails.
"""

import importlib
import warnings
from contextlib import ExitStack, contextmanager, nullcontext

import pytest
import torch
from torch.overrides import TorchFunctionMode

# PyTorch documents this class, and offers it under no other name.
from torch.utils._python_dispatch import TorchDispatchMode

from orchestrator.training import gpu, probe

aten = torch.ops.aten
READ_BACK = {aten.item.default, aten.is_nonzero.default, aten.nonzero.default, aten.equal.default}
GIGABYTE = 10**9


def _reads_back(operation, args):
    masked = operation is aten.index.Tensor and any(
        i.dtype == torch.bool for i in _tensors(args[1])
    )
    return masked or operation in READ_BACK or "local_scalar" in operation.name()


class _ToHost(TorchFunctionMode):
    """On a CPU these run no operation, but on a GPU they read back."""

    def __init__(self, react):
        super().__init__()
        self.react = react

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu):
            self.react()
        return function(*args, **(kwargs or {}))


def _refuse():
    raise RuntimeError("CUDA error: operation not permitted when stream is capturing")


def _warn():
    warnings.warn("called a synchronizing CUDA operation", stacklevel=1)


def _tensors(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _memory(tensor):
    return tensor.untyped_storage().data_ptr()


class _Recorder(TorchDispatchMode):
    """It must run each operation to learn its result's shape, and so keeps what to put back."""

    def __init__(self):
        super().__init__()
        self.operations, self.before = [], {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if _reads_back(operation, args):
            _refuse()
        for tensor in _tensors([*args, *kwargs.values()]):
            if _memory(tensor) not in self.before:
                self.before[_memory(tensor)] = tensor, tensor.untyped_storage().clone()
        result = operation(*args, **kwargs)
        made = [one for one in _tensors(result) if _memory(one) not in self.before]
        self.before |= {_memory(one): (one, None) for one in made}
        if operation.namespace == "aten" and not operation.is_view:
            # Autograd may later change a tensor object; a graph holds only addresses.
            self.operations.append((operation, _fixed(args), _fixed(kwargs), _fixed(result)))
        return result


def _fixed(value):
    if isinstance(value, torch.Tensor):
        return value.detach()
    if isinstance(value, dict):
        return {key: _fixed(item) for key, item in value.items()}
    return [_fixed(item) for item in value] if isinstance(value, list | tuple) else value


class _Watcher(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if _reads_back(operation, args):
            _warn()
        return operation(*args, **(kwargs or {}))


class _Graph:
    def __init__(self, cuda):
        self.cuda, self.recorder = cuda, _Recorder()

    def capture_begin(self, pool):
        self.random = torch.get_rng_state()
        self.modes = ExitStack()
        self.modes.enter_context(self.recorder)
        self.modes.enter_context(_ToHost(_refuse))

    def capture_end(self):
        self.modes.close()
        torch.set_rng_state(self.random)
        for tensor, content in self.recorder.before.values():
            if content is not None:
                tensor.untyped_storage().copy_(content)
        self.cuda.captures += 1

    @torch.no_grad()
    def replay(self):
        self.cuda.replays += 1
        for operation, args, kwargs, recorded in self.recorder.operations:
            result = operation(*args, **kwargs)
            for place, value in zip(_tensors(recorded), _tensors(result), strict=True):
                if _memory(place) != _memory(value):
                    place.copy_(value)


class _Event:
    """Work on a device is never done at once."""

    def record(self):
        self.looks = 0

    def query(self):
        self.looks += 1
        return self.looks > 1


class _Generator:
    """Draws come from the CPU's generator here, which a lane swaps as well."""

    def clone_state(self):
        return object()

    graphsafe_get_state = clone_state

    def graphsafe_set_state(self, state):
        pass


class StandIn:
    Event = _Event

    def __init__(self, memory, lane_bytes):
        self.memory, self.lane_bytes = memory, lane_bytes
        self.default_generators = [_Generator()]
        self.lanes = self.most_lanes = self.captures = self.replays = 0
        self.has_failed = False

    def CUDAGraph(self):
        return _Graph(self)

    def Stream(self):
        self.lanes += 1
        self.most_lanes = max(self.most_lanes, self.lanes)

    def empty_cache(self):
        """A pack begins, and after a failure it does so in a new process."""
        self.lanes, self.has_failed = 0, False

    def memory_reserved(self):
        return self.lanes * self.lane_bytes

    def mem_get_info(self):
        self.synchronize()
        return self.memory - self.memory_reserved(), self.memory

    def synchronize(self):
        if self.has_failed:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def set_sync_debug_mode(self, mode):
        if mode == "warn":
            self.modes = ExitStack()
            self.modes.enter_context(_Watcher())
            self.modes.enter_context(_ToHost(_warn))
        else:
            self.modes.close()

    def get_device_name(self):
        return "stand-in"

    def current_device(self):
        return 0

    def stream(self, stream):
        return nullcontext()

    def graph_pool_handle(self):
        return None

    get_rng_state = graph_pool_handle

    def set_rng_state(self, state):
        pass


@contextmanager
def stand_in(memory=80 * GIGABYTE, lane_bytes=GIGABYTE):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu, "cuda", cuda := StandIn(memory, lane_bytes))
        patch.setattr(gpu.Gpu, "device_type", "cpu")
        patch.setattr(probe, "gpu_problem", lambda: None)
        # These two refuse `capturable` on a CPU, although that code runs there as it is.
        for name in ("rmsprop", "adadelta"):
            module = importlib.import_module(f"torch.optim.{name}")
            patch.setattr(module, "_get_capturable_supported_devices", lambda **_: ["cpu"])
        yield cuda
