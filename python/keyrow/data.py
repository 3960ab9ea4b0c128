"""Sources of batches."""

from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.logs.columns import Columns
from keyrow._torch.data.batch import Batch
from keyrow._torch.data.click_log import ClickLog
from keyrow._torch.data.collator import PairwiseDataCollatorWithPadding, TokenBatch
from keyrow._torch.data.dlrm_batch import DLRMBatch, collate_split_tensors
from keyrow._torch.data.dlrm_factories import (
    DatasetFactory,
    ParametricDatasetFactory,
    SyntheticGpuDatasetFactory,
    create_dataset_factory,
)
from keyrow._torch.data.loaders import make_loaders
from keyrow._torch.data.parametric import ParametricDataset
from keyrow._torch.data.prefetch import prefetch
from keyrow._torch.data.random import RandomRecDataset
from keyrow._torch.data.samplers import RandomDistributedSampler
from keyrow._torch.data.sequences import MultiModalDataLoader, PromptDataLoader
from keyrow._torch.data.synthetic import SyntheticDataset

__all__ = [
    "Batch",
    "ClickLog",
    "Columns",
    "DLRMBatch",
    "DatasetFactory",
    "FeatureSpec",
    "MultiModalDataLoader",
    "PairwiseDataCollatorWithPadding",
    "ParametricDataset",
    "ParametricDatasetFactory",
    "PromptDataLoader",
    "RandomDistributedSampler",
    "RandomRecDataset",
    "SyntheticDataset",
    "SyntheticGpuDatasetFactory",
    "TokenBatch",
    "collate_split_tensors",
    "create_dataset_factory",
    "make_loaders",
    "prefetch",
]
