"""The batch of NumPy arrays that every reader yields and every model takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt


@dataclass(frozen=True)
class ArrayBatch:
    """Ids are feature-major: all bags of the first feature, then all of the second."""

    features: Sequence[str]
    keys: npt.NDArray[np.int64]  # [ids]
    lengths: npt.NDArray[np.int32]  # [features, samples]
    labels: npt.NDArray[np.float32]  # [samples]
    dense: npt.NDArray[np.float32] | None  # [samples, numerical features], if there are any
    weights: npt.NDArray[np.float32] | None = None  # [samples], if a column holds them

    def id_counts(self) -> list[int]:
        """The number of ids of each feature."""
        counts: list[int] = self.lengths.sum(1).tolist()
        return counts

    def keys_by_feature(self) -> dict[str, npt.NDArray[np.int64]]:
        pieces = np.split(self.keys, np.cumsum(self.id_counts(), dtype=np.int64))[:-1]
        return dict(zip(self.features, pieces, strict=True))

    def with_features(self, names: Sequence[str]) -> "ArrayBatch":
        """The same samples with the ids of these features only, in this order."""
        if list(names) == list(self.features):
            return self
        keys, places = self.keys_by_feature(), {name: i for i, name in enumerate(self.features)}
        return replace(
            self,
            features=names,
            keys=np.concatenate([self.keys[:0], *(keys[name] for name in names)]),
            lengths=self.lengths[[places[name] for name in names]],
        )

    def with_samples(self, samples: slice) -> "ArrayBatch":
        """A contiguous slice of the samples, with all features."""
        lengths = np.ascontiguousarray(self.lengths[:, samples])
        totals = self.lengths.sum(1)
        starts = totals.cumsum() - totals + self.lengths[:, : samples.start].sum(1)
        ranges = zip(starts.tolist(), (starts + lengths.sum(1)).tolist(), strict=True)
        return ArrayBatch(
            self.features,
            np.concatenate([self.keys[:0], *(self.keys[start:stop] for start, stop in ranges)]),
            lengths,
            self.labels[samples],
            None if self.dense is None else self.dense[samples],
            None if self.weights is None else self.weights[samples],
        )
