"""What a retrieval run keeps in its record."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from keyrow._base.errors import UserError
from keyrow._readers.logs.columns import Columns
from keyrow._readers.options import PairColumns
from keyrow._runs.record import Progress, Record
from keyrow._runs.settings import ModelName, Settings

DEFAULT_K = 20


@dataclass(frozen=True)
class Recipe:
    columns: PairColumns
    types: dict[str, str]  # Of the users' and the items' ids.
    has_dates: bool
    k: int
    tuned_pairs: int  # How many the model had when its weights were fitted.
    date_orders: list[int] | None = None  # As in `Pairs`.

    @staticmethod
    def of(record: Record, run: Path | None = None) -> "Recipe":
        if record.settings.model is not ModelName.GRAPHRANK:
            raise UserError(
                f"{run}: is a run of {record.settings.model.value}, which scores rows and cannot "
                "recommend. Train one with --task retrieval"
            )
        recipe = Recipe(**record.recipe)
        return replace(recipe, columns=PairColumns(**record.recipe["columns"]))

    @property
    def id_columns(self) -> PairColumns:
        """What a test reads."""
        return PairColumns(self.columns.user, self.columns.item)

    def record(self, settings: Settings, data: dict[str, int], progress: Progress) -> Record:
        ids = Columns(None, sparse=(self.columns.user or "", self.columns.item or ""))
        return Record(settings, ids, data, progress, False, asdict(self))
