"""A two-tower retrieval model, trained with sampled negatives."""

import torch

import keyrow as kr

TASTES, USERS, ITEMS, DIM = 20, 2000, 1000, 16


def raw_ids(numbers: torch.Tensor) -> torch.Tensor:
    """Stands in for the 64-bit ids of a real log."""
    return numbers * 0x2545F4914F6CDD1D


def clicks(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Users and items, by number. A user clicks the items of their own taste."""
    users = torch.randint(USERS, (count,))
    return users, torch.randint(ITEMS // TASTES, (count,)) * TASTES + users % TASTES


class TwoTowers(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users = kr.nn.Embedding(DIM)
        self.items = kr.nn.Embedding(DIM)
        self.user_tower = torch.nn.Linear(DIM, DIM)
        self.item_tower = torch.nn.Linear(DIM, DIM)

    def user(self, ids: torch.Tensor) -> torch.Tensor:
        vectors: torch.Tensor = self.user_tower(self.users(ids))
        return vectors

    def item(self, ids: torch.Tensor, insert: bool = True) -> torch.Tensor:
        vectors: torch.Tensor = self.item_tower(self.items(ids, insert=insert))
        return vectors


def main() -> float:
    torch.manual_seed(0)
    model = TwoTowers()
    optimizer = kr.optim.Combined(
        kr.optim.AdamW(model, lr=0.03), torch.optim.AdamW(model.parameters(), lr=0.003)
    )
    for _ in range(400):
        users, items = clicks(256)
        query = model.user(raw_ids(users))
        positive = (query * model.item(raw_ids(items))).sum(1, keepdim=True)
        # A negative gets a gradient if it has a row, but being sampled does not earn it one.
        negatives = model.item(raw_ids(torch.randint(ITEMS, (64,))), insert=False)
        scores = torch.cat([positive, query @ negatives.T], 1)
        (-scores.log_softmax(1)[:, 0].mean()).backward()
        optimizer.step()
        optimizer.zero_grad()

    model.eval()
    users = torch.arange(USERS)
    best = (model.user(raw_ids(users)) @ model.item(raw_ids(torch.arange(ITEMS))).T).argmax(1)
    hits = (best % TASTES == users % TASTES).float().mean().item()
    print(f"{hits:.0%} of the users get a first item of their own taste.")
    return hits


if __name__ == "__main__":
    main()
