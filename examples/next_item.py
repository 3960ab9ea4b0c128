"""A sequence model that predicts the next item. Its output weights are its input embeddings."""

import torch

import keyrow as kr

ITEMS, DIM = 500, 32


def histories(count: int) -> tuple[kr.KeyedJaggedTensor, torch.Tensor]:
    """Runs of 2 to 8 items, each 7 places after the one before, and the item that comes next."""
    lengths = torch.randint(2, 9, (count,))
    walks = (torch.randint(ITEMS, (count, 1)) + 7 * torch.arange(9)) % ITEMS
    ids = walks * 0x2545F4914F6CDD1D  # Stands in for the 64-bit ids of a real log.
    seen = ids[torch.arange(9) < lengths[:, None]]
    return kr.KeyedJaggedTensor(["item"], seen, lengths=lengths), ids[torch.arange(count), lengths]


class NextItem(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.items = kr.nn.EmbeddingCollection(
            [kr.TableConfig("item", DIM, init=kr.Normal(0, 0.3))]
        )
        self.reader = torch.nn.GRU(DIM, DIM, batch_first=True)

    def forward(self, history: kr.KeyedJaggedTensor, candidates: torch.Tensor) -> torch.Tensor:
        """Scores each candidate for each history."""
        rows = self.items(history)["item"]
        states, _ = self.reader(rows.to_padded_dense())
        last = states[torch.arange(len(states)), rows.lengths() - 1]
        # The same table gives the output weights. One step sums the gradients of both uses.
        one_bag = kr.KeyedJaggedTensor(
            ["item"], candidates, lengths=torch.tensor([len(candidates)])
        )
        scores: torch.Tensor = last @ self.items(one_bag, insert=False)["item"].values().T
        return scores


def main() -> float:
    torch.manual_seed(0)
    model = NextItem()
    optimizer = kr.optim.Combined(
        kr.optim.AdamW(model, lr=0.03), torch.optim.AdamW(model.parameters(), lr=0.01)
    )
    for _ in range(200):
        history, following = histories(128)
        candidates, targets = following.unique(return_inverse=True)
        torch.nn.functional.cross_entropy(model(history, candidates), targets).backward()
        kr.clip_grad_norm_(model, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    history, following = histories(1000)
    every_item = model.items.tables["item"].keys()
    best = every_item[model.eval()(history, every_item).argmax(1)]
    hits = float((best == following).float().mean())
    print(f"{hits:.0%} of the next items are predicted.")
    return hits


if __name__ == "__main__":
    main()
