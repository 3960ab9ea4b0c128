"""Puts every table of this process on a GPU or the harness, for pytest's --engine."""

import importlib.util
import sys


def use_engine(engine):
    """It must come before anything loads Keyrow's own module. Tensors stay on the CPU."""
    import keyrow._base

    if engine != "cuda":
        spec = importlib.util.spec_from_file_location("keyrow._base._core", engine)
        keyrow._base._core = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(keyrow._base._core)
    from keyrow._base import _core
    from keyrow._torch import devices

    devices.native = lambda device: _core.Device.cuda(0)
