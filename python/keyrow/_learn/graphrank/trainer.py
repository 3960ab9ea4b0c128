"""Trains a retrieval model in the shared loop, and tests it."""

from keyrow._base import _core
from keyrow._base.errors import Notice
from keyrow._learn.graphrank.learner import GraphRankLearner
from keyrow._learn.graphrank.quality import RetrievalQuality
from keyrow._learn.loop import Advance, TrainingLoop
from keyrow._learn.process_group import ProcessGroup
from keyrow._runs.directory import RunDirectory


class RetrievalTrainer(TrainingLoop):
    """Its calls come in the order that they have here. A checkpoint always has the state of the
    last epoch too, so resuming goes on from before the held-out pairs were learnt."""

    def __init__(
        self,
        learner: GraphRankLearner,
        test: _core.Interactions,
        is_held_out: bool,
        run: RunDirectory | None,
        save_every: int | None,
    ) -> None:
        record = learner.model.record
        super().__init__(record, learner, learner.rows, run, save_every, ProcessGroup())
        self.model, self.test_rows = learner.model, len(test)
        self._learner, self._test, self._is_held_out = learner, test, is_held_out
        self._log_every = None if run is None else 1

    def fit(self, advance: Advance, notice: Notice) -> None:
        self._take_steps(self._learner, advance, notice)
        self._save_if_signalled()
        self._learner.finish()
        self._save_if_signalled()

    def evaluate(self) -> RetrievalQuality | None:
        if self.test_rows == 0:
            return None
        quality = RetrievalQuality.of(self.model.native.ranker(), self._test, self.model.recipe.k)
        self._log(**quality.figures)
        return quality

    def store(self) -> None:
        """Saves the run, with any held-out pairs learnt, so that it knows all that users have."""
        if self.run is not None and self._is_held_out and self.test_rows:
            self._learner.learn(self._test)
            self._progress.has_learnt_held_out = True
        self._learner.lacks_pairs = False
        self._save([], last=True)

    def _save_if_signalled(self) -> None:
        self._synchronize(0)
        if self._signal:
            self._save([], last=False)
        self._stop_if_signalled()
