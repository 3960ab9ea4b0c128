"""Which parts of another run's PyTorch model a new one can take over."""

from pathlib import Path
from typing import Any

from keyrow._learn.model import Loaded
from keyrow._readers.logs.names import normalized
from keyrow._runs.record import Record
from keyrow._torch.checkpoint.calls import load_without_warning
from keyrow._torch.optim.combined import Combined
from keyrow._torch.training.objective import LABEL_SCALE


def load_what_fits(
    path: Path, parent: Record, record: Record, network: Any, optimizer: Combined
) -> Loaded:
    """A layer of the saved shape still starts afresh if its inputs now mean something else."""
    stale, old, new = [], parent.columns, record.columns
    if [*map(normalized, old.dense)] != [
        *map(normalized, new.dense)
    ] and network.bottom is not None:
        stale.append(network.bottom[0])
    if parent.settings.model != record.settings.model:
        stale += [network.top, network.output]
    if [*map(normalized, old.sparse)] != [*map(normalized, new.sparse)]:
        stale += [(network.top or [network.output])[0], *getattr(network, "cross", ())]
    # A regression keeps its parent's scale, unless it now predicts another column.
    scales = []
    if new.is_regression and normalized(old.label or "") != normalized(new.label or ""):
        stale.append(network.output)
        scales.append(network.get_buffer(LABEL_SCALE))
    tensors = [*scales, *(p for layer in stale for p in layer.parameters())]
    first_values = {tensor: tensor.detach().clone() for tensor in tensors}
    result = load_without_warning(path, network, optimizer, strict=False)
    for parameter, values in first_values.items():
        parameter.detach().copy_(values)
        optimizer.optimizers[1].state.pop(parameter, None)
    fresh = {
        name.rpartition(".")[0]
        for name, parameter in network.named_parameters()
        if parameter in first_values or name in result.missing
    }
    return Loaded(result.excess_rows, sorted(fresh))
