"""One feature's bags."""

from collections.abc import Sequence

import torch

from keyrow._base.arguments import integer
from keyrow._base.public import public
from keyrow._torch.internals.pytree import register_tree
from keyrow._torch.jagged.bags import Bags, join


@public("keyrow")
class JaggedTensor(Bags):
    """Bags of unequal length, stored end to end along the first dimension of `values`."""

    @staticmethod
    def from_dense(
        values: Sequence[torch.Tensor], weights: Sequence[torch.Tensor] | None = None
    ) -> "JaggedTensor":
        """From one tensor per bag."""
        lengths = [len(bag) for bag in values]
        if weights is not None and [len(bag) for bag in weights] != lengths:
            raise ValueError("[JaggedTensor] each bag must have as many weights as values")
        joined = join(values, torch.int64)
        return JaggedTensor(
            joined,
            None if weights is None else join(weights, torch.float32),
            torch.tensor(lengths, dtype=torch.int32, device=joined.device),
        )

    def to_dense(self) -> list[torch.Tensor]:
        """One tensor per bag."""
        self._check()
        return list(self._values.split(self.lengths().tolist())) if self._bag_count() else []

    def to_padded_dense(
        self, desired_length: int | None = None, padding_value: float = 0.0
    ) -> torch.Tensor:
        """One row per bag, cut or padded to `desired_length`; by default that of the longest."""
        self._check()
        lengths, values = self.lengths(), self._values
        if desired_length is None:
            desired_length = int(lengths.max()) if len(lengths) else 0
        if integer("to_padded_dense", "desired_length", desired_length) < 0:
            raise ValueError(f"[to_padded_dense] desired_length = {desired_length} is negative")
        places = torch.arange(desired_length, device=values.device)
        index = torch.where(
            places < lengths[:, None], self.offsets()[:-1, None] + places, values.shape[0]
        )
        source = torch.cat([values, values.new_full((1, *values.shape[1:]), padding_value)])
        return source.index_select(0, index.flatten()).view(*index.shape, *values.shape[1:])

    def __repr__(self) -> str:
        return f"JaggedTensor(bags={self._bag_count()}, values={list(self._values.shape)})"


register_tree(
    JaggedTensor,
    lambda bags: (bags._leaves(), None),
    lambda leaves, _: JaggedTensor._from_leaves(leaves),
)
