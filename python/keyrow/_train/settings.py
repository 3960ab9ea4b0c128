"""What a training run is asked to do. Importing this does not import torch."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path


class ModelName(str, Enum):
    DLRM = "dlrm"


class OptimizerName(str, Enum):
    ADAMW = "adamw"
    ADAM = "adam"
    ADAGRAD = "adagrad"
    ROWWISE_ADAGRAD = "rowwise-adagrad"
    SGD = "sgd"
    FTRL = "ftrl"


DEFAULT_LR = {
    OptimizerName.ADAMW: 0.003,
    OptimizerName.ADAM: 0.003,
    OptimizerName.ADAGRAD: 0.02,
    OptimizerName.ROWWISE_ADAGRAD: 0.02,
    OptimizerName.SGD: 10.0,
    OptimizerName.FTRL: 10.0,
}


@dataclass(frozen=True)
class Settings:
    data: list[Path]
    test: list[Path]
    dim: int = 16
    optimizer: OptimizerName = OptimizerName.ADAMW
    lr: float | None = None
    dense_lr: float = 0.002
    batch_size: int = 256
    epochs: int = 1
    seed: int = 0
    device: str = "cpu"
    tables_on_cpu: bool = False
