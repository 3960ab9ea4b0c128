"""Tables over several ranks."""

from keyrow.distributed._placement import device_mapping
from keyrow.distributed._shard import shard

__all__ = ["device_mapping", "shard"]
