"""A CUDA device: lanes on streams of their own, and data that stays in its memory."""

import gc
import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import cuda

from orchestrator.errors import first_line, is_out_of_gpu_memory
from orchestrator.training.devices import Device, Done, Lane, Pause, Reader, Rows, Steps, Trainee
from orchestrator.training.replay import Replayed

DATA_SHARE = 0.25  # of the memory, for pixels and views
SPARE_SHARE = 0.1  # for what PyTorch does not count, and for a hungrier optimizer
BYTES_IN_AN_UPLOAD = 2**26


def has_failed() -> bool:
    """After a fatal error, every call fails."""
    try:
        cuda.synchronize()
    except RuntimeError:
        return True
    return False


def choose_gpu(place: float) -> None:
    """For a process that sees them all. `place` runs from 0 up to 1."""
    cuda.set_device(int(place * cuda.device_count() + 1e-9))


@cache
def _writer() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(2)


class Gpu(Device):
    is_gpu, device_type = True, "cuda"

    def __init__(
        self,
        share: float = 1,
        *,
        streams: bool = False,
        replays: bool = True,
        verified: set[str] | None = None,
    ) -> None:
        """`share` of the memory is ours. `verified` holds the kinds whose replays are right."""
        super().__init__()
        torch.backends.cudnn.allow_tf32 = False  # or fp32 convolutions would keep only 10 bits
        torch.backends.cudnn.deterministic = True  # or a fit's sums would follow its neighbours
        self.place = torch.device(self.device_type)
        self.name, self.replays = cuda.get_device_name(), replays
        self.verified = set() if verified is None else verified
        self.generator = cuda.default_generators[cuda.current_device()]
        self.capture_failed = False
        self.step_seconds: dict[str, float] = {}  # by kind, with the device to itself
        # An earlier pack's memory would hide what the first fit takes.
        gc.collect()
        cuda.empty_cache()
        self.memory = share * cuda.mem_get_info()[1]
        self._data_room = 0 if streams else DATA_SHARE * self.memory
        self._kept: dict[Hashable, torch.Tensor] = {}
        self._shared_bytes = cuda.memory_reserved()

    def upload(self, array: np.ndarray | torch.Tensor) -> torch.Tensor:
        """A pinned copy does not wait for the GPU, so the next batch is read as this one runs."""
        tensor = torch.as_tensor(array)
        pinned = tensor.pin_memory() if self.place.type == "cuda" else tensor
        return pinned.to(self.place, non_blocking=True)

    def keep(self, key: Hashable, rows: Rows, images: int) -> Reader:
        if key not in self._kept:
            first = torch.as_tensor(rows(np.arange(1)))
            if (size := images * first.nbytes) > self._data_room:
                return self.reader(rows)
            kept = first.new_empty(images, *first.shape[1:], device=self.place)
            at_once = max(1, BYTES_IN_AN_UPLOAD // first.nbytes)
            for start in range(0, images, at_once):
                # This copy waits, so that lanes on other streams may read it.
                part = np.arange(start, min(start + at_once, images))
                kept[start : start + at_once].copy_(torch.as_tensor(rows(part)))
            self._kept[key] = kept
            self._data_room -= size
            self._shared_bytes += size

        def read(batches: Sequence[np.ndarray]) -> Iterator[torch.Tensor]:
            order = self.upload(np.concatenate(batches)).split([len(b) for b in batches])
            return (self._kept[key][batch] for batch in order)

        return read

    def new_lane(self) -> Lane:
        return GpuLane(self)

    def lanes_with_room(self) -> int:
        reserved = cuda.memory_reserved()
        room = min(cuda.mem_get_info()[0], self.memory - reserved) - SPARE_SHARE * self.memory
        return 1 + int(max(0, room) // max(1, reserved - self._shared_bytes))

    def synchronize(self) -> None:
        cuda.synchronize()

    def is_sound(self) -> bool:
        return not (self.capture_failed or has_failed())


class GpuLane(Lane):
    """A stream, a random state and a pool of memory for graphs."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu)
        self.gpu, self.stream, self.pool = gpu, cuda.Stream(), cuda.graph_pool_handle()
        self.random, self.cpu_random = gpu.generator.clone_state(), torch.get_rng_state()
        # A pool lives only while a graph holds it, and freeing a graph frees its stream's cuBLAS
        # workspace, which a later graph would still use. So all are kept until the pack ends.
        self.graphs: list[cuda.CUDAGraph] = []
        self._seconds = self._since = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        generator, self._since = self.gpu.generator, time.perf_counter()
        outer = generator.graphsafe_get_state()
        generator.graphsafe_set_state(self.random)
        torch.set_rng_state(self.cpu_random)
        try:
            with cuda.stream(self.stream):
                yield
        finally:
            self.cpu_random = torch.get_rng_state()
            self._seconds += time.perf_counter() - self._since
            generator.graphsafe_set_state(outer)

    def clock(self) -> float:
        """It runs during this lane's turns alone."""
        return self._seconds + time.perf_counter() - self._since

    def step(self, function: Callable[..., None], trainee: Trainee, kind: str) -> Replayed:
        return Replayed(function, trainee, kind, self)

    def catch_up(self) -> Steps[None]:
        done = cuda.Event()
        done.record()
        while not done.query():
            yield Pause.WAITING

    def aside(self, write: Callable[[], Done]) -> Steps[Done]:
        written = _writer().submit(write)
        while not written.done():
            yield Pause.WAITING
        return written.result()

    def reads_back(self, step: Callable[[], None]) -> bool:
        """Takes the step. One that waits for a value cannot be captured, and must not be tried."""
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            cuda.set_sync_debug_mode("warn")
            try:
                step()
            finally:
                cuda.set_sync_debug_mode("default")
        return any("called a synchronizing" in str(warning.message) for warning in seen)

    def capture(self, step: Callable[[], None], kind: str) -> Callable[[], None]:
        """Runs nothing. `torch.cuda.graph` would first wait for every lane."""
        graph, collecting = cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # freeing another graph now would spoil this one
        try:
            graph.capture_begin(self.pool)
            try:
                step()
            finally:
                graph.capture_end()
        except Exception as error:
            self.gpu.capture_failed = True  # it leaves the process's random state broken
            if not is_out_of_gpu_memory(error):
                self.gpu.eager[kind] = f"its step cannot be captured ({first_line(error)})"
            raise
        finally:
            if collecting:
                gc.enable()
        self.graphs.append(graph)
        return graph.replay

    def random_state(self) -> Any:
        return cuda.get_rng_state(), torch.get_rng_state()

    def set_random_state(self, state: Any) -> None:
        cuda.set_rng_state(state[0])
        torch.set_rng_state(state[1])
