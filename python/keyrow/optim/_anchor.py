"""The tensor that stands for a table in an optimizer's groups."""

import torch

from keyrow._table import Table


class Anchor(torch.Tensor):
    table: Table

    @staticmethod
    def of(table: Table) -> "Anchor":
        anchor = torch.Tensor._make_subclass(Anchor, torch.zeros(1, device="cpu"), True)
        anchor.table = table
        return anchor
