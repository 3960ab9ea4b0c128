"""Makes the command start and end sooner. On a small log, that is most of its time."""

import atexit
import gc
import importlib
import os

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000  # Imports make many objects, and no garbage.


def quick_start() -> None:
    """It holds for the whole process, so it is for the program and not for the library."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Python would search all objects for garbage as it exits.


def import_numpy() -> None:
    """Without the threads of its BLAS, which Keyrow does not use. They would spin for a tenth of a
    second on the cores that the engine needs."""
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        try:
            importlib.import_module("numpy")
        finally:
            del os.environ[_BLAS_THREADS]
