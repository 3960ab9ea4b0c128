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


@public("keyrow.data")
class PairwiseDataCollatorWithPadding:
    """Gives int64 `input_ids`, `attention_mask` and `labels`: all chosen rows, all rejected ones,
    and that `repeat` times. The tokenizer needs only `pad_token_id` and `padding_side`."""

    def __init__(
        self,
        tokenizer: Any,
        *,
        padding: bool | str = True,
        pad_to_multiple_of: int | None = None,
        label_pad_token_id: int = -100,
        return_tensors: str = "pt",
    ) -> None:
        if getattr(tokenizer, "pad_token_id", None) is None:
            raise ValueError(f"[{_NAME}] it needs a tokenizer that has a pad_token_id")
        if padding not in (True, False, "longest", "do_not_pad"):
            raise ValueError(
                f"[{_NAME}] padding = {padding!r} must be True, False, 'longest' or 'do_not_pad'"
            )
        if return_tensors not in ("pt", "np"):
            raise ValueError(f"[{_NAME}] return_tensors = {return_tensors!r} must be 'pt' or 'np'")
        self.tokenizer, self.padding, self.return_tensors = tokenizer, padding, return_tensors
        self.pad_to_multiple_of = (
            None
            if pad_to_multiple_of is None
            else count(_NAME, "pad_to_multiple_of", pad_to_multiple_of, least=1)
        )
        self.label_pad_token_id = integer(_NAME, "label_pad_token_id", label_pad_token_id)

    def __call__(self, features: Sequence[Mapping[str, Any]], repeat: int = 2) -> dict[str, Any]:
        repeat = count(_NAME, "repeat", repeat, least=1)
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
        for field, own in rows.items():
            for i in (i for i, row in enumerate(own) if len(row) != lengths[i]):
                kind, sample = ("chosen", "rejected")[i // len(features)], i % len(features)
                raise ValueError(
                    f"[{_NAME}] sample {sample} has {len(own[i])} {kind}_{field} for {lengths[i]} "
                    f"{kind}_input_ids"
                )
        width, ends, result = self._width(lengths), list(accumulate(lengths)), {}
        for field, filler in fillers.items():
            padded = empty((len(lengths) * repeat, width), torch.int64)
            try:
                _core.pad(rows[field], ends, filler, side == "left", capsule(padded))
            except (TypeError, OverflowError) as error:
                raise TypeError(f"[{_NAME}] {field} must be sequences of int64: {error}") from None
            result[field] = padded if self.return_tensors == "pt" else padded.numpy()
        return result

    def _width(self, lengths: list[int]) -> int:
        longest = max(lengths, default=0)
        if self.padding in (True, "longest"):
            return longest + -longest % (self.pad_to_multiple_of or 1)
        if min(lengths, default=0) != longest:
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
