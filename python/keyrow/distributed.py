"""Tables over several ranks."""

from keyrow._torch.distributed.placement import device_mapping
from keyrow._torch.distributed.prefetch import prefetch
from keyrow._torch.distributed.shard import shard

__all__ = ["device_mapping", "prefetch", "shard"]
