"""A two-tower retrieval model in PyTorch, tested beside recommending the most popular items.

Usage: python examples/two_tower.py [RATINGS], where RATINGS has lines of
`user::item::rating::time`, as MovieTweetings and MovieLens do. Without it, pairs are generated.

Three things make it beat popularity:

- The user's tower reads the user's other items. An id of its own would learn little from few rows.
- The negatives are the other items of the batch, and so are drawn by their popularity.
- The softmax therefore learns how much likelier an item is for this user than for anyone, and
  ranking adds the log of the item's popularity back.
"""

import sys

import numpy as np
import torch
from torch.nn.functional import cross_entropy, normalize

import keyrow as kr

DIM, TEMPERATURE, HISTORY, BATCH, EPOCHS, K = 32, 0.3, 16, 512, 4, 20


def generated_pairs() -> tuple[torch.Tensor, torch.Tensor]:
    """Users and items, oldest first. Some items are popular, and each suits one of 20 tastes."""
    users = torch.randint(3000, (40_000,))
    tastes = torch.where(torch.rand(len(users)) < 0.6, users, torch.randint_like(users, 20)) % 20
    items = (100 * torch.rand(len(users)) ** 3).long() * 20 + tastes
    return users, items * 0x2545F4914F6CDD1D  # Any 64-bit ids will do.


def read_pairs(path: str) -> tuple[torch.Tensor, torch.Tensor]:
    rows = np.loadtxt(path, np.int64, delimiter=":", usecols=(0, 2, 6))
    users, items, _ = torch.from_numpy(rows[rows[:, 2].argsort(kind="stable")]).T
    return users, items


class TwoTowers(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.history = kr.nn.EmbeddingBag(DIM, mode="mean")
        self.items = kr.nn.Embedding(DIM)

    def user(self, items: torch.Tensor, offsets: torch.Tensor | None = None) -> torch.Tensor:
        return normalize(self.history(items, offsets)) / TEMPERATURE

    def item(self, ids: torch.Tensor) -> torch.Tensor:
        return normalize(self.items(ids))


def train(histories: list[list[int]]) -> TwoTowers:
    model = TwoTowers()
    optimizer = kr.optim.RowwiseAdagrad(model, lr=0.01)
    items = torch.tensor([item for history in histories for item in history])
    sizes = torch.tensor(list(map(len, histories)))
    first, size = (
        (sizes.cumsum(0) - sizes).repeat_interleave(sizes),
        sizes.repeat_interleave(sizes),
    )
    targets = (size > 1).nonzero()[:, 0]
    for _ in range(EPOCHS):
        for rows in targets[torch.randperm(len(targets))].split(BATCH):
            at, start, count = rows[:, None], first[rows, None], size[rows, None]
            steps = 1 + (torch.rand(len(rows), HISTORY) * (count - 1)).long()
            others = items[start + (at - start + steps) % count]  # Never the target itself.
            scores = model.user(others) @ model.item(items[rows]).T
            cross_entropy(scores, torch.arange(len(rows))).backward()
            optimizer.step()
            optimizer.zero_grad()
    return model.eval()


@torch.no_grad()
def recalls(model: TwoTowers, seen: list[list[int]], wanted: list[list[int]]) -> list[float]:
    """Of the model, and of popularity alone."""
    catalog, counts = torch.tensor([i for items in seen for i in items]).unique(return_counts=True)
    popularity, vectors, sums = counts.log(), model.item(catalog), torch.zeros(2)
    tested = [(old, new) for old, new in zip(seen, wanted, strict=True) if new]
    for old, new in tested:
        history = torch.tensor([old])
        scores = torch.stack([vectors @ model.user(history)[0] + popularity, popularity])
        scores[:, torch.searchsorted(catalog, history[0])] = -torch.inf
        sums += torch.isin(catalog[scores.topk(K).indices], torch.tensor(new)).sum(1) / len(new)
    return (sums / len(tested)).tolist()


def main(path: str | None = None) -> tuple[float, float]:
    torch.manual_seed(0)
    users, items = generated_pairs() if path is None else read_pairs(path)
    by_user: dict[int, dict[int, None]] = {}
    for user, item in zip(users.tolist(), items.tolist(), strict=True):
        by_user.setdefault(user, {})[item] = None
    histories = list(map(list, by_user.values()))
    seen = [history[: len(history) - len(history) // 5] for history in histories]
    wanted = [history[len(history) - len(history) // 5 :] for history in histories]

    ours, popular = recalls(train(seen), seen, wanted)
    print(f"Recall@{K} on each user's last fifth: {ours:.3f}, and by popularity {popular:.3f}.")
    return ours, popular


if __name__ == "__main__":
    main(*sys.argv[1:2])
