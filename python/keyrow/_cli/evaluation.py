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
from keyrow._learn.model import SCORING_BATCH, Model, Predictor
from keyrow._learn.paired_runs import ScoredData, check_same_task, compare_runs
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.scoring import all_scores, reporting_overflow
from keyrow._learn.shared_scoring import on_all_ranks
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

    def sections(self, group: ProcessGroup) -> list[Section]:
        """The runs, the data and the groups are all checked before any scoring starts. All ranks
        score, and only the sections of rank 0 are complete."""
        model, record = open_model(self.run, self.place, notice, group)
        other = None
        if (against := self.against) is not None:
            check_same_task(self.run, record.columns, against, read_record(against).columns)
            other = against, *open_model(against, self.place, notice, group)
        with sharing_cores(), reporting_overflow(self.run):
            return list(self._sections(model, record, other, group))

    def _sections(
        self,
        model: Model,
        record: Record,
        other: tuple[Path, Model, Record] | None,
        group: ProcessGroup,
    ) -> Iterator[Section]:
        columns, split = self._open(record)
        groups = None
        if self.group_by is not None and group.rank == 0:
            groups = groups_of(self.data, split, self.group_by)
        if other is not None:
            other_columns, other_split = self._open(_without_weights(other[2]))
        unknown, buffer = UnknownIds(model, group), SampleBuffer(self.seed)
        predictor = on_all_ranks(model, group)
        batches = unknown.counted(split.batches(SCORING_BATCH))
        scores = _scores(
            self.run,
            predictor,
            buffer.filled_from(batches) if self.importance else batches,
            len(split),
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
            others = _scores(
                run,
                on_all_ranks(other_model, group),
                other_split.batches(SCORING_BATCH),
                len(other_split),
            )
            this = ScoredData(self.run, columns, split, scores)
            if group.rank == 0:
                that = ScoredData(run, other_columns, other_split, others)
                yield Against(run, compare_runs(this, that, groups))
        if self.importance:
            samples = buffer.emptied(columns.sparse)
            passes = len(columns.number_sources()) + len(columns.sparse)
            with RowProgress("Shuffling", passes * len(samples.places)) as bar:
                losses = importances(
                    predictor, columns, samples, scores, groups, self.seed, bar.advance
                )
            yield Importance(losses, len(samples.places), len(split))

    def _open(self, record: Record) -> tuple[Columns, DataSplit]:
        with as_user_error():
            columns = with_label(record.columns, self.read_options.label)
        return columns, open_scoring(
            self.data, columns, record.log_dense, self.read_options, True, notice
        )


def _scores(run: Path, model: Predictor, batches: Iterable[ArrayBatch], rows: int) -> Scores:
    with reporting_overflow(run), RowProgress("Testing", rows) as bar:
        scores = all_scores(model, batches, rows, bar.advance)
    check_finite(run, scores.outputs, 0)
    return scores


def _without_weights(record: Record) -> Record:
    conventions = replace(record.columns.conventions, weight=None)
    return replace(record, columns=replace(record.columns, conventions=conventions))
