"""Tunes how a process reclaims memory."""

import atexit
import ctypes
import gc
import platform
from functools import cache


@cache
def keep_freed_memory() -> None:
    """By default glibc hands each large array back to the kernel, and faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, megabytes in ((trim_threshold, 1024), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes * 2**20)


@cache
def collect_garbage_rarely() -> None:
    """Searching all that PyTorch's import creates costs a second then, and another at exit."""
    gc.set_threshold(20_000, 10, 100)
    atexit.register(gc.freeze)
