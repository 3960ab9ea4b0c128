"""Makes the PyTorch models for the training loop."""

import re
from contextlib import AbstractContextManager

import torch

from keyrow._base.errors import Notice, UserError
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.training_data import TrainingData
from keyrow._runs.record import Record
from keyrow._runs.settings import Place, Placement
from keyrow._torch import devices
from keyrow._torch.training.learner import TorchLearner
from keyrow._torch.training.memory import check_training_memory
from keyrow._torch.training.model import TorchModel
from keyrow._torch.training.process_group import joined_group


class TorchBackend:
    """Implements `Backend`."""

    def __init__(self, place: Place) -> None:
        self._device, self._tables_on_cpu = _dense_device(place), place.tables_on_cpu

    def process_group(self, timeout: float) -> AbstractContextManager[ProcessGroup]:
        return joined_group(self._device, timeout)

    def has_bfloat16(self) -> bool:
        if self._device.type == "cuda":
            return torch.cuda.get_device_capability(self._device) >= (8, 0)
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    def model(self, record: Record) -> TorchModel:
        return TorchModel(record, self._device, self._tables_on_cpu)

    def learner(
        self,
        record: Record,
        data: TrainingData,
        placement: Placement,
        group: ProcessGroup,
        notice: Notice,
    ) -> TorchLearner:
        check_training_memory(record.settings, data, self._device, group, notice)
        return TorchLearner(record, self._device, self._tables_on_cpu, data, placement, group)


def _dense_device(place: Place) -> torch.device:
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", place.device):
        raise UserError(f"--device: {place.device!r} must be cpu, cuda or cuda:N")
    device = torch.device(place.device)
    try:
        if not place.tables_on_cpu:
            return devices.resolve(device)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"--device: {str(error).removeprefix('[device] ')}") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"--device: torch sees no {device}")
    return device
