"""Sources of batches."""

from keyrow.data._batch import Batch
from keyrow.data._binary.dataset import ParametricDataset
from keyrow.data._binary.spec import FeatureSpec
from keyrow.data._collator import PairwiseDataCollatorWithPadding
from keyrow.data._factory import create_dataset_factory
from keyrow.data._loaders import make_loaders
from keyrow.data._logs.click_log import ClickLog
from keyrow.data._logs.columns import Columns
from keyrow.data._prefetch import prefetch
from keyrow.data._random import RandomRecDataset
from keyrow.data._sequences import MultiModalDataLoader, PromptDataLoader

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
