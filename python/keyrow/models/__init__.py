"""Click models on Keyrow tables. Each maps a `kr.Batch` to one logit per sample."""

from keyrow.models._dcn import DCN
from keyrow.models._deepfm import DeepFM
from keyrow.models._dlrm import DLRM

__all__ = ["DCN", "DLRM", "DeepFM"]
