"""Makes the PyTorch models for the training loop."""

import re
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import torch

from keyrow._base.errors import Notice, UserError
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.training_data import TrainingData
from keyrow._runs.record import Record
from keyrow._runs.settings import MIN_AMP_BATCH, Job, Place, Placement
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

    def warm_start_point(self, run: Path, parent: Record, data: TrainingData) -> Path:
        return run

    def plan(
        self, record: Record, job: Job, data: TrainingData, parent: Record | None, notice: Notice
    ) -> Record:
        is_open = parent is None and "amp" not in job.flags
        if is_open and record.settings.batch_size >= MIN_AMP_BATCH and self.has_bfloat16():
            notice("The dense layers train in bfloat16; --no-amp keeps them in float32.")
            return replace(record, settings=replace(record.settings, amp=True))
        return record

    def model(self, record: Record, group: ProcessGroup) -> TorchModel:
        model = TorchModel(record, self._device, self._tables_on_cpu)
        if group.size > 1:
            model.shard_for_scoring(group)
        return model

    def learner(
        self, record: Record, job: Job, data: TrainingData, group: ProcessGroup, notice: Notice
    ) -> TorchLearner:
        if not data.columns.sparse:
            raise UserError(f"{job.data[0]}: no column holds ids; name some with --sparse")
        if record.settings.amp and not self.has_bfloat16():
            notice("This processor lacks bfloat16, so a run with --amp is slow on it.")
        placement = job.placement or Placement.ROWS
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
