"""What a training run is asked to do."""

import dataclasses
import math
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keyrow._base.errors import Notice, UserError
from keyrow._readers.options import FRAME, PairColumns, ReadOptions

if TYPE_CHECKING:  # The command's help needs no pyarrow.
    from keyrow._readers.logs.sources import Source


class ModelName(str, Enum):
    AUTO = "auto"  # Only as a flag's value. A run has one of the others.
    COUNTNET = "countnet"
    DLRM = "dlrm"
    DCN = "dcn"
    DEEPFM = "deepfm"
    GRAPHRANK = "graphrank"


class OptimizerName(str, Enum):
    ADAMW = "adamw"
    ADAM = "adam"
    ADAGRAD = "adagrad"
    ROWWISE_ADAGRAD = "rowwise-adagrad"
    SGD = "sgd"
    FTRL = "ftrl"


class DenseOptimizerName(str, Enum):
    ADAM = "adam"
    SGD = "sgd"


class Placement(str, Enum):
    ROWS = "rows"
    TABLES = "tables"


class RowType(str, Enum):
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"


class Eviction(str, Enum):
    LRU = "lru"
    LFU = "lfu"


DEFAULT_LR = {
    OptimizerName.ADAMW: 0.01,
    OptimizerName.ADAM: 0.01,
    OptimizerName.ADAGRAD: 0.05,
    OptimizerName.ROWWISE_ADAGRAD: 0.05,
    OptimizerName.SGD: 10.0,
    OptimizerName.FTRL: 10.0,
}
# DeepFM's rows reach the logit through no layer that could damp them.
DEEPFM_LR_DIVISOR = 4
DEFAULT_DENSE_LR = {DenseOptimizerName.ADAM: 0.002, DenseOptimizerName.SGD: 0.1}
MIN_AMP_BATCH = 1024  # Below it, conversions to bfloat16 cost more than they gain.

# A resumed run may change these, and a run that starts from another does not take them over.
DURATION = ("epochs", "eval_every", "target_auc")
SCHEDULE = ("warmup_steps", "decay_start", "decay_steps", "decay_power")
RANK_TIMEOUT = 1800  # Seconds that a rank waits for another, by default.
TORCH_SETTINGS = ("bottom", "top", "cross_layers", "cross_rank", "amp")  # Countnet has none.


@dataclass(frozen=True)
class Settings:
    """What decides a run's result, and is saved with it. Each has the flag of its name. The
    defaults are the PyTorch models'; for countnet, the size of the data chooses some."""

    model: ModelName = ModelName.DLRM
    dim: int = 16
    bottom: tuple[int, ...] = (64,)
    top: tuple[int, ...] = (256, 64)
    cross_layers: int = 2
    cross_rank: int = 64
    row_dtype: RowType = RowType.FLOAT32
    min_count: int = 1
    max_rows: int | None = None
    eviction: Eviction = Eviction.LRU
    ttl_steps: int | None = None
    optimizer: OptimizerName = OptimizerName.ROWWISE_ADAGRAD
    lr: float | None = None
    dense_optimizer: DenseOptimizerName = DenseOptimizerName.ADAM
    dense_lr: float | None = None
    warmup_steps: int = 0
    decay_start: int = 0
    decay_steps: int = 0
    decay_power: float = 2.0
    amp: bool = False
    batch_size: int = 256
    epochs: int = 1  # 0 stands for as many as help, which only the native models choose.
    shuffle_buffer: int = 0
    seed: int = 0
    eval_every: int | None = None
    target_auc: float | None = None
    no_test: bool = False

    @property
    def table_lr(self) -> float:
        if self.lr is not None:
            return self.lr
        divisor = DEEPFM_LR_DIVISOR if self.model is ModelName.DEEPFM else 1
        return DEFAULT_LR[self.optimizer] / divisor

    @property
    def layer_lr(self) -> float:
        return DEFAULT_DENSE_LR[self.dense_optimizer] if self.dense_lr is None else self.dense_lr

    def lr_factor(self, step: int) -> float:
        """The learning rate's multiplier at `step`, from 1: linear warm-up, later polynomial
        decay."""
        if step <= self.warmup_steps:
            return step / self.warmup_steps
        start = max(self.decay_start, self.warmup_steps)
        if self.decay_steps == 0 or step <= start:
            return 1.0
        left = 1 - (step - start) / self.decay_steps
        return float(left**self.decay_power) if left > 0 else 0.0

    def check(self) -> None:
        """Raises for invalid values that the flags' types do not already rule out."""
        if not 0 <= self.layer_lr <= 1000:
            raise UserError(f"--dense-lr: {self.layer_lr} must lie in [0, 1000]")
        if not 0 < self.decay_power <= 100:
            raise UserError(f"--decay-power: {self.decay_power} must lie in (0, 100]")
        if self.target_auc is not None and not 0 < self.target_auc <= 1:
            raise UserError(f"--target-auc: {self.target_auc} must lie in (0, 1]")
        if self.lr is not None and not 0 <= self.lr < math.inf:
            raise UserError(f"--lr: {self.lr} must be finite and not negative")
        for name in ("eval_every", "target_auc") if self.no_test else ():
            if getattr(self, name) is not None:
                raise UserError(f"{flag_of(name)}: it needs test rows, and --no-test leaves none")
        if self.decay_start and not self.decay_steps:
            raise UserError("--decay-start: there is no decay without --decay-steps")
        if 0 < self.decay_start < self.warmup_steps:
            raise UserError("--decay-start: the decay cannot start before --warmup-steps end")

    def to_json(self) -> dict[str, Any]:
        values = dataclasses.asdict(self) | {"lr": self.table_lr, "dense_lr": self.layer_lr}
        return {name: v.value if isinstance(v, Enum) else v for name, v in values.items()}

    def updated(self, values: dict[str, Any]) -> "Settings":
        """A copy with these values, from flags or JSON. Changing the optimizer or the model also
        brings its default learning rate."""
        changes: dict[str, Any] = {}
        for name, value in values.items():
            kind = type(getattr(Settings, name))
            changes[name] = kind(value) if issubclass(kind, Enum | tuple) else value
        for cause, rate in (("optimizer", "lr"), ("model", "lr"), ("dense_optimizer", "dense_lr")):
            if changes.get(cause, getattr(self, cause)) != getattr(self, cause):
                changes.setdefault(rate, None)
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Place:
    """Where a model runs."""

    device: str = "cpu"
    tables_on_cpu: bool = False


@dataclass(frozen=True)
class Job:
    """One `keyrow train` command. `flags` holds the settings that it names."""

    data: "Source"
    test: "Source"  # An empty list if there are no rows just for testing.
    read_options: ReadOptions
    flags: dict[str, Any]
    place: Place
    out: Path | None
    save_every: int | None
    resume: bool
    init_from: Path | None
    drop_features: bool
    placement: Placement | None
    rank_timeout: float
    model_note: str | None = None  # Tells the user which model `auto` took, and why.
    report_leak: Notice | None = None  # Without it, a column that gives the label away is an error.
    expects_more_rows: bool = False  # If so, these may all have the same label.
    pair_columns: PairColumns = dataclasses.field(default_factory=PairColumns)  # For retrieval.
    k: int | None = None

    @property
    def data_name(self) -> Path:
        """What messages call the data."""
        return self.data[0] if isinstance(self.data, list) else FRAME


def flag_of(name: str) -> str:
    return "-k" if name == "k" else "--" + name.replace("_", "-")
