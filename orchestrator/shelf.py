"""Arrays that would outgrow memory together. Beyond a limit they wait in a temporary file."""

import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial

import numpy as np

MOST_BYTES_IN_MEMORY = 10**8
MOST_VALUES_AT_ONCE = 8 * 10**6

Shelved = Callable[[], np.ndarray]


def at_once(values_each: int) -> int:
    """How many arrays of this size to work on together."""
    return max(1, MOST_VALUES_AT_ONCE // max(1, values_each))


class Shelf:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        self._lock, self._end = threading.Lock(), 0
        weakref.finalize(self, self._file.close)

    def put(self, array: np.ndarray) -> Shelved:
        """Returns the function that fetches it."""
        with self._lock:
            start, self._end = self._end, self._end + array.nbytes
            self._file.seek(start)
            self._file.write(array.tobytes())
        return partial(self._fetch, start, array.nbytes, array.dtype, array.shape)

    def _fetch(self, start: int, size: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        with self._lock:
            self._file.seek(start)
            return np.frombuffer(self._file.read(size), dtype).reshape(shape)
