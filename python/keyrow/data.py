"""Sources of batches."""

from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.logs.columns import Columns
from keyrow._torch.data.batch import Batch
from keyrow._torch.data.click_log import ClickLog
from keyrow._torch.data.collator import PairwiseDataCollatorWithPadding
from keyrow._torch.data.factory import create_dataset_factory
from keyrow._torch.data.loaders import make_loaders
from keyrow._torch.data.parametric import ParametricDataset
from keyrow._torch.data.prefetch import prefetch
from keyrow._torch.data.random import RandomRecDataset
from keyrow._torch.data.sequences import MultiModalDataLoader, PromptDataLoader

__all__ = [
    "Batch",
    "ClickLog",
    "Columns",
    "FeatureSpec",
    "MultiModalDataLoader",
    "PairwiseDataCollatorWithPadding",
    "ParametricDataset",
    "PromptDataLoader",
    "RandomRecDataset",
    "create_dataset_factory",
    "make_loaders",
    "prefetch",
]
