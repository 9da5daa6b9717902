"""Trains several fits side by side on one device. One thread gives each lane a step in turn."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple

from orchestrator.errors import is_out_of_gpu_memory
from orchestrator.training.devices import Device, Done, Lane, Pause, Steps

# While every lane waits, spinning would only slow the threads that write their files.
IDLE_SECONDS = 2e-4


class Finished(NamedTuple, Generic[Done]):
    number: int
    value: Done


class Raised(NamedTuple):
    numbers: list[int]  # one, unless the device has failed and any that were on it may be at fault
    error: Exception
    lanes: int  # that held memory
    is_fatal: bool = False


def side_by_side(
    device: Device,
    fits: Sequence[Callable[[Lane], Steps[Done]]],
    most_lanes: int,
    interval: float = math.inf,
) -> Iterator[Finished[Done] | Raised | None]:
    """The first fit runs alone until it shows how much memory a lane takes.

    No further fit starts once memory has run out, and all end if the device fails. It yields
    None at the first step after each `interval` of seconds.
    """
    waiting, free = deque(enumerate(fits)), list[Lane]()
    busy: deque[tuple[int, Lane, Steps[Done]]] = deque()
    lanes, idle_turns, alarm = 0, 0, time.monotonic() + interval
    while waiting or busy:
        if waiting and len(busy) < max(1, lanes):
            (number, start), lane = waiting.popleft(), free.pop() if free else device.new_lane()
            lane.is_first = device.is_gpu and not lanes
            busy.append((number, lane, start(lane)))
        number, lane, steps = turn = busy.popleft()
        try:
            with lane.turn():
                pause = next(steps)
        except StopIteration as end:
            lanes = lanes or min(most_lanes, device.lanes_with_room())
            free.append(lane)
            yield Finished(number, end.value)
        except Exception as error:
            free.append(lane)
            held = len(busy) + len(free)
            if not device.is_sound():
                yield Raised([number, *(other for other, *_ in busy)], error, held, is_fatal=True)
                return
            if is_out_of_gpu_memory(error):
                waiting.clear()
            yield Raised([number], error, held)
        else:
            busy.append(turn)
            if time.monotonic() > alarm:
                alarm = time.monotonic() + interval
                yield None
            if pause is Pause.SETTLED:
                lanes = lanes or min(most_lanes, device.lanes_with_room())
            idle_turns = idle_turns + 1 if pause is Pause.WAITING else 0
            if idle_turns >= len(busy):
                idle_turns = 0
                time.sleep(IDLE_SECONDS)
