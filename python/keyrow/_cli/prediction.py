"""`keyrow predict`: scores all rows, and writes the scores in their order."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from keyrow._api.runs import open_model
from keyrow._base.errors import as_user_error
from keyrow._cli.progress import RowProgress, notice
from keyrow._learn.cores import sharing_cores
from keyrow._learn.model import SCORING_BATCH
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.scoring import reporting_overflow
from keyrow._learn.shared_scoring import on_all_ranks
from keyrow._learn.unknown_ids import UnknownIds, describe_unknown
from keyrow._readers.options import ReadOptions
from keyrow._readers.sample_columns import gaps_of, kept_columns
from keyrow._readers.scoring_data import open_scoring
from keyrow._readers.splits import DataSplit
from keyrow._runs.metrics import Scores, predictions
from keyrow._runs.score_files import ScoreWriter, check_finite, check_output, formula_notice
from keyrow._runs.settings import Place


@dataclass(frozen=True)
class Prediction:
    run: Path
    data: list[Path]
    read_options: ReadOptions
    place: Place
    output: Path
    keep: tuple[str, ...]

    def write(self, group: ProcessGroup) -> dict[str, object] | None:
        """Only rank 0 writes, and returns what `--json` prints."""
        if group.rank == 0:
            with as_user_error():
                check_output(self.output, self.run, self.data)
        model, record = open_model(self.run, self.place, notice, group)
        with sharing_cores(), reporting_overflow(self.run):
            split = open_scoring(
                self.data, record.columns, record.log_dense, self.read_options, False, notice
            )
            unknown = UnknownIds(model, group)
            scores = on_all_ranks(model, group).predict(
                unknown.counted(split.batches(SCORING_BATCH))
            )
            writer = None
            if group.rank == 0:
                writer = self._write(split, scores, record.columns.is_regression)
            for _ in scores:  # The other ranks only score.
                pass
        notice(describe_unknown(shares := unknown.shares()))
        if writer is None:
            return None
        if writer.formulas:
            notice(formula_notice(writer.formulas))
        skipped = len(gaps_of(split))
        empty = f", and {skipped:,} empty ones for the skipped lines" * (skipped > 0)
        notice(f"Wrote {writer.scores:,} scores{empty}.")
        return {"rows": writer.scores + skipped, "skipped": skipped, "unknown": shares}

    def _write(
        self, split: DataSplit, batches: Iterator[Scores], is_regression: bool
    ) -> ScoreWriter:
        kept = kept_columns(self.data, split, self.keep) if self.keep else None
        writer = ScoreWriter("prediction" if is_regression else "probability", gaps_of(split), kept)
        with as_user_error(), writer.opened(self.output), RowProgress("Scoring", len(split)) as bar:
            for scores in batches:
                check_finite(self.run, scores.outputs, writer.scores)
                writer.write(predictions(scores.outputs, is_regression))
                bar.advance(len(scores.outputs))
        return writer
