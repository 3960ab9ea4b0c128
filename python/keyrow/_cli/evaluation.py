"""`keyrow eval`: its passes over the data, each with its progress."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from keyrow._api.runs import open_model
from keyrow._base.errors import as_user_error
from keyrow._cli.eval_report import Against, Importance, Overall, Section, WithinGroups
from keyrow._cli.progress import RowProgress, notice
from keyrow._learn.cores import sharing_cores
from keyrow._learn.importance import SampleBuffer, importances
from keyrow._learn.model import SCORING_BATCH, Model
from keyrow._learn.paired_runs import ScoredData, check_same_task, compare_runs
from keyrow._learn.scoring import all_scores, reporting_overflow
from keyrow._learn.unknown_ids import UnknownIds, describe_unknown
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.command_logs import with_label
from keyrow._readers.logs.columns import Columns
from keyrow._readers.options import ReadOptions
from keyrow._readers.sample_columns import groups_of
from keyrow._readers.scoring_data import open_scoring
from keyrow._readers.splits import DataSplit
from keyrow._runs.group_metrics import group_quality
from keyrow._runs.metrics import Scores, quality_of
from keyrow._runs.record import Record, read_record
from keyrow._runs.score_files import check_finite
from keyrow._runs.settings import Place


@dataclass(frozen=True)
class Evaluation:
    run: Path
    data: list[Path]
    read_options: ReadOptions
    place: Place
    group_by: str | None
    importance: bool
    against: Path | None
    seed: int

    def sections(self) -> list[Section]:
        """The runs, the data and the groups are all checked before any scoring starts."""
        model, record = open_model(self.run, self.place, notice)
        other = None
        if (against := self.against) is not None:
            check_same_task(self.run, record.columns, against, read_record(against).columns)
            other = against, *open_model(against, self.place, notice)
        with sharing_cores(), reporting_overflow(self.run):
            return list(self._sections(model, record, other))

    def _sections(
        self, model: Model, record: Record, other: tuple[Path, Model, Record] | None
    ) -> Iterator[Section]:
        columns, split = self._open(record)
        groups = None if self.group_by is None else groups_of(self.data, split, self.group_by)
        if other is not None:
            other_columns, other_split = self._open(_without_weights(other[2]))
        unknown, buffer = UnknownIds(model), SampleBuffer(self.seed)
        batches = unknown.counted(split.batches(SCORING_BATCH))
        scores = _scores(
            self.run, model, buffer.filled_from(batches) if self.importance else batches, len(split)
        )
        notice(describe_unknown(shares := unknown.shares()))
        yield Overall(quality_of(scores, columns.is_regression), len(split), shares)
        if self.group_by is not None and groups is not None:
            if ungrouped := int((groups < 0).sum()):
                notice(f"Rows that are in no group, since their cell is empty: {ungrouped:,}.")
            quality = group_quality(scores, groups, columns.is_regression)
            yield WithinGroups(
                self.group_by, quality, int(groups.max()) + 1, scores.weights is not None
            )
        if other is not None:
            run, other_model, _ = other
            others = _scores(run, other_model, other_split.batches(SCORING_BATCH), len(other_split))
            this = ScoredData(self.run, columns, split, scores)
            yield Against(
                run, compare_runs(this, ScoredData(run, other_columns, other_split, others), groups)
            )
        if self.importance:
            samples = buffer.emptied(columns.sparse)
            passes = len(columns.number_sources()) + len(columns.sparse)
            with RowProgress("Shuffling", passes * len(samples.places)) as bar:
                losses = importances(
                    model, columns, samples, scores, groups, self.seed, bar.advance
                )
            yield Importance(losses, len(samples.places), len(split))

    def _open(self, record: Record) -> tuple[Columns, DataSplit]:
        with as_user_error():
            columns = with_label(record.columns, self.read_options.label)
        return columns, open_scoring(
            self.data, columns, record.log_dense, self.read_options, True, notice
        )


def _scores(run: Path, model: Model, batches: Iterable[ArrayBatch], rows: int) -> Scores:
    with reporting_overflow(run), RowProgress("Testing", rows) as bar:
        scores = all_scores(model, batches, rows, bar.advance)
    check_finite(run, scores.outputs, 0)
    return scores


def _without_weights(record: Record) -> Record:
    conventions = replace(record.columns.conventions, weight=None)
    return replace(record, columns=replace(record.columns, conventions=conventions))
