"""One small model on a Keyrow table and on torch's dense one, to be trained alike and compared."""

import torch
from torch.testing import assert_close

import keyrow as kr
from helpers import dense_rows, fill, spread

ROWS, DIM = 10, 4


class Model(torch.nn.Module):
    def __init__(self, sparse):
        super().__init__()
        torch.manual_seed(1)
        self.sparse = sparse
        self.top = torch.nn.Linear(DIM, 1)
        self.bag = torch.nn.EmbeddingBag(ROWS, DIM)
        if sparse:
            weight, self.bag = self.bag.weight, kr.nn.EmbeddingBag(DIM)
            fill(self.bag.table, weight)

    def forward(self, rows):
        pooled = self.bag(spread(rows) if self.sparse else rows)
        return (self.top(pooled.tanh()).float() - 1).square().mean()

    def sgd(self, lr=0.5):
        dense = torch.optim.SGD(self.parameters(), lr=lr)
        return kr.optim.Combined(kr.optim.SGD(self, lr=lr), dense) if self.sparse else dense

    def weights(self):
        rows = dense_rows(self.bag.table, ROWS) if self.sparse else self.bag.weight
        return torch.cat([rows.flatten(), self.top.weight[0], self.top.bias]).detach()


def batches(count=6):
    return torch.randint(ROWS, (count, 5, 3), generator=torch.Generator().manual_seed(2))


def assert_trains_like_torch(train, **tolerance):
    """`train(model)` may return something, which must agree too."""
    ours, theirs = Model(sparse=True), Model(sparse=False)
    start = theirs.weights()
    assert_close(train(ours), train(theirs), **tolerance)
    assert_close(ours.weights(), theirs.weights(), **tolerance)
    assert (ours.weights() - start)[: ROWS * DIM].abs().max() > 1e-3
