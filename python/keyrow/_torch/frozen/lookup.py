"""The lookups of one frozen module."""

from collections.abc import Mapping, Sequence

import torch

from keyrow._torch.frozen.bags import BagIndex
from keyrow._torch.frozen.rows import FrozenRows, FrozenTable, take
from keyrow._torch.nn.batch import Layout
from keyrow._torch.table import Table


class FrozenTables(torch.nn.Module):
    """Copies of `tables`. `feature_tables` has the table of each feature, in the order of the
    output, and a lookup's `inputs` the position of each feature in the batch."""

    def __init__(self, tables: Mapping[str, Table], feature_tables: Sequence[Table]) -> None:
        super().__init__()
        kinds: dict[object, list[Table]] = {}
        for table in tables.values():
            kinds.setdefault((table.dim, table.config.dtype, table.device), []).append(table)
        self.groups = torch.nn.ModuleList()
        frozen, numbers = {}, {}
        for number, members in enumerate(kinds.values()):
            self.groups.append(group := FrozenRows(members))
            for position, table in enumerate(members):
                frozen[table], numbers[table] = FrozenTable(table.config, group, position), number
        self.tables = {name: frozen[table] for name, table in tables.items()}
        self._features = [frozen[table] for table in feature_tables]
        self._group_numbers = [numbers[table] for table in feature_tables]

    @property
    def device(self) -> torch.device:
        return self._features[0].device

    def pool(
        self, inputs: list[int], ids: torch.Tensor, layout: Layout, weights: torch.Tensor | None
    ) -> torch.Tensor:
        bags = BagIndex(ids, layout, self.device)
        columns: dict[int, torch.Tensor] = {}
        for features in self._searches(inputs):
            tables = {input: self._features[feature] for input, feature in features.items()}
            pooled = _pool(tables, bags, weights)
            for slot, input in enumerate(sorted(features)):
                columns[features[input]] = pooled[slot]
        return torch.cat([columns[feature] for feature in range(len(inputs))], 1)

    def read_rows(
        self,
        inputs: list[int],
        shapes: Sequence[tuple[int, int]],
        ids: torch.Tensor,
        layout: Layout,
    ) -> list[torch.Tensor]:
        if layout[0] is None:
            return [self._features[0].get(ids)]
        bags = BagIndex(ids, layout, self.device)
        outputs = []
        for table, input, (count, _) in zip(self._features, inputs, shapes, strict=True):
            places = torch.arange(count, device=self.device) + bags.offsets[input * bags.samples]
            outputs.append(table.get(take(bags.ids, places)))
        return outputs

    def _searches(self, inputs: list[int]) -> list[dict[int, int]]:
        """Divides the features among few searches, each of one group and with one feature at most
        for an input. A search maps its inputs to their features."""
        searches: dict[tuple[int, int], dict[int, int]] = {}
        for feature, (group, input) in enumerate(zip(self._group_numbers, inputs, strict=True)):
            repeat = 0
            while input in searches.setdefault((group, repeat), {}):
                repeat += 1
            searches[group, repeat][input] = feature
        return list(searches.values())


def _pool(
    tables: dict[int, FrozenTable], bags: BagIndex, weights: torch.Tensor | None
) -> torch.Tensor:
    """`[len(tables), samples, dim]`, for the tables of these inputs, in the order of the inputs."""
    inputs, every_input = sorted(tables), range(bags.inputs)
    first = tables[inputs[0]]
    by_input = [tables.get(input, first) for input in every_input]
    ids, targets, chosen = bags.ids, bags.bag_of_id, None

    def per_id(values: list[int]) -> torch.Tensor:
        is_uniform = all(value == values[0] for value in values)
        result = bags.per_id(values)
        return result if chosen is None or is_uniform else take(result, chosen)

    if len(inputs) < bags.inputs:
        chosen = bags.per_id([int(input in tables) for input in every_input]).nonzero()[:, 0]
        skipped = per_id(
            [input - inputs.index(input) if input in tables else 0 for input in every_input]
        )
        ids, targets = take(ids, chosen), take(targets, chosen) - skipped * bags.samples
        weights = None if weights is None else take(weights, chosen)

    rows = first.group.read(first.group.find(ids, per_id([table.position for table in by_input])))
    if weights is not None:
        rows = rows * weights.unsqueeze(1)
    counts = torch.ones_like(ids)
    paddings = [table.config.padding_idx for table in by_input]
    if any(padding is not None for padding in paddings):
        has_padding = per_id([int(padding is not None) for padding in paddings]) == 1
        is_padding = has_padding & (ids == per_id([padding or 0 for padding in paddings]))
        rows, counts = torch.where(is_padding.unsqueeze(1), 0.0, rows), (~is_padding).long()

    # Not `index_add`: ONNX Runtime's threads lose updates in the ScatterND that it becomes.
    total = len(inputs) * bags.samples
    sums = rows.new_zeros(total, first.dim).scatter_add(0, targets[:, None].expand_as(rows), rows)
    sums = sums.view(len(inputs), bags.samples, first.dim)
    means = [tables[input].config.pooling == "mean" for input in inputs]
    if not any(means):
        return sums
    sizes = ids.new_zeros(total).scatter_add(0, targets, counts).view(len(inputs), bags.samples, 1)
    is_mean = torch.tensor(means, device=ids.device).view(-1, 1, 1)
    return sums / torch.where(is_mean, sizes.float().clamp(min=1), 1.0)
