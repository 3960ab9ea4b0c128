"""A retrieval model's recall and NDCG, beside popularity's."""

from dataclasses import dataclass

from keyrow._base import _core

FIGURES = ("recall", "ndcg", "popular_recall", "popular_ndcg")


@dataclass(frozen=True)
class RetrievalQuality:
    k: int
    users: int
    pairs: int
    model: _core.RankingQuality
    popular: _core.RankingQuality

    @staticmethod
    def of(ranker: _core.Ranker, test: _core.Interactions, k: int) -> "RetrievalQuality":
        model, popular = (
            ranker.evaluate(test, _core.RankOptions(k, method=method))
            for method in (_core.Method.MODEL, _core.Method.POPULARITY)
        )
        return RetrievalQuality(k, test.user_count, len(test), model, popular)

    @property
    def figures(self) -> dict[str, float]:
        values = self.model.recall, self.model.ndcg, self.popular.recall, self.popular.ndcg
        return dict(zip(FIGURES, values, strict=True))

    def remarks(self) -> list[str]:
        remarks = []
        if unknown := self.model.unknown_users:
            remarks.append(
                f"Test users who are not in the training rows, and got the most popular items: "
                f"{unknown:,} of {self.users:,}."
            )
        if unreachable := self.model.unreachable_pairs:
            remarks.append(
                "Test pairs that count as misses, since their item is new or the user has it "
                f"already: {unreachable:,} of {self.pairs:,}."
            )
        return remarks

    def __str__(self) -> str:
        def shown(quality: _core.RankingQuality) -> str:
            return f"recall@{self.k} {quality.recall:.4f}, NDCG@{self.k} {quality.ndcg:.4f}"

        return f"{shown(self.model)}; the most popular items give {shown(self.popular)}"

    @property
    def verdict(self) -> str | None:
        if self.model.recall > self.popular.recall:
            return None
        return "The model does not beat popularity on these rows."
