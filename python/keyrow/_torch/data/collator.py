"""Pads preference pairs."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch

from keyrow._base import _core
from keyrow._base.arguments import count, integer
from keyrow._base.public import public
from keyrow._torch.tensors import capsule, empty

_NAME = "PairwiseDataCollatorWithPadding"
_NO_LIMIT = 10**20  # A tokenizer without a limit has a `model_max_length` above this.


@public("keyrow.data")
class TokenBatch(dict[str, Any]):
    """A dict that, like the `BatchEncoding` of transformers, has its items as attributes too."""

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "TokenBatch":
        """Moves the tensors in place, and returns this batch."""
        device = torch.device(device)
        for name, value in self.items():
            if isinstance(value, torch.Tensor):
                self[name] = value.to(device, non_blocking=non_blocking)
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the batch has no {name!r}, only {list(self)}")
        return self[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenBatch, (dict(self),)  # A form that torch.load's default unpickler can read.


torch.serialization.add_safe_globals([TokenBatch])


@public("keyrow.data")
class PairwiseDataCollatorWithPadding:
    """Gives int64 `input_ids`, `attention_mask` and `labels`: all chosen rows, all rejected ones,
    and that `repeat` times. The tokenizer needs only `pad_token_id` and `padding_side`.

    Args:
        model: If it has `prepare_decoder_input_ids_from_labels`, a batch gets `decoder_input_ids`.
        max_length: The length that `padding="max_length"` pads to; by default the tokenizer's
            `model_max_length`. No row is ever truncated.
    """

    def __init__(
        self,
        tokenizer: Any,
        model: Any = None,
        padding: bool | str = True,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        label_pad_token_id: int = -100,
        return_tensors: str = "pt",
    ) -> None:
        if getattr(tokenizer, "pad_token_id", None) is None:
            raise ValueError(f"[{_NAME}] it needs a tokenizer that has a pad_token_id")
        if padding not in (True, False, "longest", "max_length", "do_not_pad"):
            raise ValueError(
                f"[{_NAME}] padding = {padding!r} must be True, False, 'longest', 'max_length' or "
                "'do_not_pad'"
            )
        if return_tensors not in ("pt", "np"):
            raise ValueError(f"[{_NAME}] return_tensors = {return_tensors!r} must be 'pt' or 'np'")
        self.tokenizer, self.padding, self.return_tensors = tokenizer, padding, return_tensors
        self.pad_to_multiple_of = (
            None
            if pad_to_multiple_of is None
            else count(_NAME, "pad_to_multiple_of", pad_to_multiple_of, minimum=1)
        )
        self.label_pad_token_id = integer(_NAME, "label_pad_token_id", label_pad_token_id)
        self.model = model
        self.max_length = (
            None if max_length is None else count(_NAME, "max_length", max_length, minimum=1)
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"model": None, "max_length": None} | state)  # Old pickles lack these.

    def __call__(self, features: Sequence[Mapping[str, Any]], repeat: int = 2) -> TokenBatch:
        repeat = count(_NAME, "repeat", repeat, minimum=1)
        if (side := self.tokenizer.padding_side) not in ("left", "right"):
            raise ValueError(
                f"[{_NAME}] the tokenizer's padding_side is {side!r}, not 'left' or 'right'"
            )
        fillers = {
            "input_ids": self.tokenizer.pad_token_id,
            "attention_mask": 0,
            "labels": self.label_pad_token_id,
        }
        rows = {field: _rows(features, field) for field in fillers}
        lengths = list(map(len, rows["input_ids"]))
        for field, field_rows in rows.items():
            for i in (i for i, row in enumerate(field_rows) if len(row) != lengths[i]):
                kind, sample = ("chosen", "rejected")[i // len(features)], i % len(features)
                raise ValueError(
                    f"[{_NAME}] sample {sample} has {len(field_rows[i])} {kind}_{field} for "
                    f"{lengths[i]} {kind}_input_ids"
                )
        width, ends, result = self._width(lengths), list(accumulate(lengths)), TokenBatch()
        for field, filler in fillers.items():
            padded = empty((len(lengths) * repeat, width), torch.int64)
            try:
                _core.pad(rows[field], ends, filler, side == "left", capsule(padded))
            except (TypeError, OverflowError) as error:
                raise TypeError(f"[{_NAME}] {field} must be sequences of int64: {error}") from None
            result[field] = padded if self.return_tensors == "pt" else padded.numpy()
        if prepare := getattr(self.model, "prepare_decoder_input_ids_from_labels", None):
            result["decoder_input_ids"] = prepare(labels=result["labels"])
        return result

    def _width(self, lengths: list[int]) -> int:
        longest = max(lengths, default=0)
        if self.padding in (True, "longest"):
            return longest + -longest % (self.pad_to_multiple_of or 1)
        is_ragged = min(lengths, default=0) != longest
        if self.padding == "max_length":
            width = self.max_length or getattr(self.tokenizer, "model_max_length", _NO_LIMIT)
            if width >= _NO_LIMIT:
                raise ValueError(f"[{_NAME}] padding = 'max_length' needs a max_length")
            width += -width % (self.pad_to_multiple_of or 1)
            if longest > width and is_ragged:
                raise ValueError(
                    f"[{_NAME}] a row has {longest} tokens, and rows are padded to {width}; "
                    "truncate it, or raise max_length"
                )
            return max(int(width), longest)
        if is_ragged:
            raise ValueError(f"[{_NAME}] without padding, all rows must have one length")
        return longest


def _rows(features: Sequence[Mapping[str, Any]], field: str) -> list[list[Any]]:
    rows = []
    for name in (f"chosen_{field}", f"rejected_{field}"):
        for number, sample in enumerate(features):
            if name not in sample:
                raise KeyError(f"[{_NAME}] sample {number} has no {name!r}, only {list(sample)}")
            row = sample[name]
            rows.append(
                row if type(row) is list else row.tolist() if hasattr(row, "tolist") else list(row)
            )
    return rows
