"""Tables over several ranks."""

from keyrow.distributed._placement import device_mapping

__all__ = ["device_mapping"]
