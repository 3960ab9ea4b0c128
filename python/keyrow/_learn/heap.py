"""Keeps malloc from returning a step's tensors to the kernel, only to fault them in again."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # Of glibc's malloc.h.


def keep_freed_memory() -> None:
    """Tunes malloc for the whole process, so it is for commands and not for the library."""
    if (set_option := getattr(ctypes.CDLL(None), "mallopt", None)) is not None:
        set_option(_MMAP_THRESHOLD, 32 << 20)  # The maximum that glibc accepts.
        set_option(_TRIM_THRESHOLD, 512 << 20)
