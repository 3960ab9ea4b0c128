"""Which bag and which input each id of a batch belongs to."""

import torch

from keyrow._base import _core
from keyrow._torch.eager import is_plain_eager
from keyrow._torch.frozen.rows import as_int64, take
from keyrow._torch.nn.batch import LENGTHS, Layout


class BagIndex:
    """No shape here depends on a tensor's values, and the work is linear in ids and bags. ONNX's
    `repeat_interleave` is quadratic, and its `embedding_bag` a loop."""

    def __init__(self, ids: torch.Tensor, layout: Layout, device: torch.device) -> None:
        _, _, self.inputs, self.samples, _ = layout
        self.ids = as_int64("lookup", "ids", ids, device)
        count = ids.shape[0]
        # Where each bag starts, then the number of ids.
        self.offsets = _offsets(layout, count, device)
        marks = self.ids.new_zeros(count + 1)
        marks = marks.scatter_add(0, self.offsets, torch.ones_like(self.offsets))
        self.bag_of_id = marks.cumsum(0).narrow(0, 0, count) - 1

    def per_bag(self, per_input: list[int]) -> torch.Tensor:
        values = torch.tensor(per_input, dtype=torch.int64, device=self.ids.device)
        return values.unsqueeze(1).expand(self.inputs, self.samples).reshape(-1)

    def per_id(self, per_input: list[int]) -> torch.Tensor:
        """Each id's value, or a single one if all inputs have the same."""
        if all(value == per_input[0] for value in per_input):
            return torch.tensor(per_input[:1], dtype=torch.int64, device=self.ids.device)
        return take(self.per_bag(per_input), self.bag_of_id)


def _offsets(layout: Layout, count: int, device: torch.device) -> torch.Tensor:
    bags, form, _, samples, _ = layout
    if bags is None:
        return torch.arange(samples + 1, device=device) * (count // samples if samples else 0)
    name = "lengths" if form is LENGTHS else "offsets"
    bags = as_int64("lookup", name, bags, device)
    zero, total = bags.new_zeros(1), bags.new_full((1,), count)
    if form is LENGTHS:
        bags = torch.cat([zero, bags.cumsum(0)])
    elif form is _core.BagFormat.STARTS:
        bags = torch.cat([bags, total])
    faults = torch.cat([bags[:1] != 0, bags[-1:] != total, bags < torch.cat([zero, bags])[:-1]])
    if is_plain_eager() and faults.any():
        raise ValueError(f"[lookup] the {name} do not divide the {count} ids into bags")
    # ONNX has no assertion. An index out of range is the one error that every runtime raises, so
    # bags that do not cover the ids lead to one, and not to a wrong score.
    return bags + take(zero, faults.long().sum(0, keepdim=True))
