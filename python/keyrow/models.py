"""Click models on Keyrow tables. Each maps a `kr.Batch` to one logit per sample."""

from keyrow._torch.models.dcn import DCN
from keyrow._torch.models.deepfm import DeepFM
from keyrow._torch.models.dlrm import DLRM

__all__ = ["DCN", "DLRM", "DeepFM"]
