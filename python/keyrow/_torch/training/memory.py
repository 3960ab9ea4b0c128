"""How much memory a model's dense layers take, worked out before any of it is allocated."""

from dataclasses import dataclass
from itertools import pairwise

import torch

from keyrow._base import _core
from keyrow._base.errors import Notice, UserError
from keyrow._learn.model import SCORING_BATCH
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.training_data import TrainingData
from keyrow._readers.logs.columns import Columns
from keyrow._runs.settings import DenseOptimizerName, ModelName, Settings

_FLOAT_BYTES = 4
_NOTICE_BYTES = 10**9


@dataclass(frozen=True)
class ModelSize:
    """In floats."""

    weights: int
    largest_layer: int
    activations: int  # Of one sample, in all layers.
    widest_activation: int
    remedy: str

    @staticmethod
    def of(settings: Settings, columns: Columns) -> "ModelSize":
        dim, ids, numbers = settings.dim, len(columns.sparse), len(columns.dense)
        width = (ids + (numbers > 0)) * dim
        is_dlrm = settings.model is ModelName.DLRM
        top_inputs = dim + (ids + 1) * ids // 2 if is_dlrm else width
        # Each layer's inputs and outputs, whether it has a bias, and how often it occurs.
        shapes = [*pairwise([top_inputs, *settings.top, 1])]
        shapes += pairwise([numbers, *settings.bottom, dim]) if numbers else ()
        layers = [(inputs, outputs, True, 1) for inputs, outputs in shapes]
        between = [ids * dim, top_inputs]
        if settings.model is ModelName.DCN:
            rank, times = settings.cross_rank, settings.cross_layers
            layers += [(width, rank, False, times), (rank or width, width, True, times)]
            between += [width * times]
        elif settings.model is ModelName.DEEPFM:
            between += [width]
        remedy = "Make --top, --bottom or --dim smaller"
        if settings.model is ModelName.DCN:
            remedy = "Make --top, --bottom, --dim, --cross-rank or --cross-layers smaller"
        elif is_dlrm and top_inputs > max([width, *settings.top, *settings.bottom]):
            remedy = f"DLRM multiplies all pairs of the {ids:,} id columns: use --model dcn, or "
            remedy += "--ignore some"
        return ModelSize(
            weights=sum(
                (inputs + bias) * outputs * times for inputs, outputs, bias, times in layers
            ),
            largest_layer=max(inputs * outputs for inputs, outputs, _, _ in layers),
            activations=sum(between) + sum(outputs * times for _, outputs, _, times in layers),
            widest_activation=max(max(layer[:2]) for layer in layers),
            remedy=remedy,
        )

    def scoring_floats(self, rows: int) -> int:
        """Beyond the weights. Without gradients, only a layer's input and output are held."""
        return rows * min(self.activations, 3 * self.widest_activation)


def check_training_memory(
    settings: Settings,
    data: TrainingData,
    device: torch.device,
    group: ProcessGroup,
    notice: Notice,
) -> None:
    """Refuses what cannot fit, and announces what takes gigabytes."""
    size, ranks = ModelSize.of(settings, data.columns), group.size
    moments = 2 if settings.dense_optimizer is DenseOptimizerName.ADAM else 0
    # The weights and their gradients; DDP's buckets; the copies of both in bfloat16.
    copies = 2 + moments + (ranks > 1) + settings.amp
    # A product, or the check before a save, may work on a copy of a layer.
    weights = copies * size.weights + size.largest_layer
    # Activations have gradients too.
    step = 2 * size.activations * -(-min(settings.batch_size, len(data.train)) // ranks)
    test = size.scoring_floats(min(SCORING_BATCH, -(-len(data.test) // ranks)))
    total, what = weights + max(step, test), f"training {size.weights:,} dense weights"
    remedy = "Lower --batch-size" if step > max(weights, test) else size.remedy
    with group.together("the memory"):
        require_floats(total, device, what, remedy)
    if total * _FLOAT_BYTES >= _NOTICE_BYTES:
        notice(f"Beside the tables, {what} takes about {_gigabytes(total)}.")


def require_floats(count: int, device: torch.device, what: str, remedy: str) -> None:
    """The engine knows what the machine, its container and the process's limits leave."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        if count * _FLOAT_BYTES <= torch.cuda.mem_get_info(device)[0] + cached:
            return
    else:
        try:
            return _core.require_memory(min(count * _FLOAT_BYTES, 2**62))
        except MemoryError:
            pass
    place = "this process can get" if device.type == "cpu" else f"{device} has free"
    raise UserError(
        f"{what} takes about {_gigabytes(count)}, which is more memory than {place}. {remedy}."
    )


def _gigabytes(floats: int) -> str:
    return f"{floats * _FLOAT_BYTES / 1e9:,.1f} GB"
