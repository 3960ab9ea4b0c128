"""The order and pooling of a module's outputs, on which the layers after it depend."""

from itertools import groupby
from typing import Any

from keyrow._base.escaping import shortened
from keyrow._checkpoint.outputs import Output, first_difference, outputs_of
from keyrow._torch.nn.module import TableModule

# Entries that every table has, in the order of a state dict that nobody has rearranged.
_ENTRY_ORDER = ["keys", "rows", "inserts"]
_METADATA_KEY = "keyrow_outputs"


class PoolingModule(TableModule):
    """Its pooled features lie side by side in one tensor. A state dict lists them in its metadata,
    where they add no entry."""

    _is_weighted = False

    def _outputs(self) -> list[Output]:
        return [
            output
            for table in self._tables.values()
            for output in outputs_of(table.config, self._is_weighted)
        ]

    def _output_records(self) -> list[dict[str, Any]]:
        return [output._asdict() for output in self._outputs()]

    def _output_difference(self, records: list[dict[str, Any]]) -> str | None:
        return first_difference(records, self._outputs(), self._tables)

    def _order_difference(self, saved_tables: list[str]) -> str | None:
        """Like `_output_difference`, for a state that has only the order of the tables."""
        saved = [name for name in saved_tables if name in self._tables]
        for old, new in zip(saved, filter(set(saved).__contains__, self._tables), strict=True):
            if old != new:
                return f"table '{shortened(old)}' was saved where this has '{shortened(new)}'"
        return None

    def _saved_order(self, state_dict: dict[str, Any], prefix: str) -> list[str]:
        """The order of the tables, if their entries still stand as they were written: each table's
        together, and in their own order. A dict that was sorted or shuffled, as by safetensors,
        has none."""
        names = {prefix + self._state_prefix(table): table.name for table in self._tables.values()}
        order = []
        for start, keys in groupby(state_dict, lambda key: key[: key.rfind(".") + 1]):
            if start in names:
                entries = [key.removeprefix(start) for key in keys]
                if [entry for entry in entries if entry in _ENTRY_ORDER] != _ENTRY_ORDER:
                    return []
                order.append(names[start])
        return order

    def _state_metadata(self) -> dict[str, Any]:
        return {_METADATA_KEY: self._output_records()}

    def _mismatches(self, state_dict: dict[str, Any], prefix: str, metadata: Any) -> list[str]:
        if _METADATA_KEY in metadata:
            difference = self._output_difference(metadata[_METADATA_KEY])
        else:
            difference = self._order_difference(self._saved_order(state_dict, prefix))
        return [] if difference is None else [f"outputs:{prefix[:-1]} ({difference})"]
